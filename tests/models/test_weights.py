"""Finding a model's weights on disk, and downloading them."""

import asyncio
import os

import pytest
from huggingface_hub import constants

from pytest_abgate.errors import RunError
from pytest_abgate.legs.schema import Arm
from pytest_abgate.models import weights
from tests.support.hub import SHARDED, cache


@pytest.fixture
def arm(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "usual"))
    return Arm(kind="vllm", name="vllm", model="a/b", model_cache=tmp_path / "models")


@pytest.mark.parametrize("place", ["models/hub", "usual"])
def test_weights_in_a_hub_cache_are_found_with_no_network(arm, tmp_path, place):
    snapshot = cache(tmp_path / place, "a/b", SHARDED)

    assert (weights.on_disk(arm), weights.tokenizer_folder(arm), weights.problem(arm)) == (snapshot, snapshot, None)


def test_half_a_download_is_not_taken_for_the_weights(arm, tmp_path):
    (cache(tmp_path / "models/hub", "a/b", SHARDED) / "2.safetensors").unlink()

    assert weights.on_disk(arm) is None
    assert "the hub did not give it" in weights.problem(arm)


@pytest.mark.parametrize(
    ("files", "problem"),
    [((), "has no config.json"), (("config.json", "model.safetensors.index.json"), "lacks 2 weight files")],
)
def test_a_staged_folder_that_holds_no_whole_model_is_refused(arm, tmp_path, files, problem):
    (tmp_path / "models/a/b").mkdir(parents=True)
    for name in files:
        (tmp_path / "models/a/b" / name).write_bytes(SHARDED[name])

    assert problem in weights.problem(arm)


@pytest.fixture
def download(arm, hub, tmp_path):
    hub.files = SHARDED
    environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "0"}

    def fetch(*engine_args):
        asked = arm.model_copy(update={"engine_args": engine_args})
        return asyncio.run(weights.download(asked, environment, tmp_path / "log", ())).folder

    return fetch


@pytest.mark.slow
def test_a_download_needs_no_listing_is_tried_three_times_and_goes_under_model_cache(arm, hub, download, tmp_path):
    hub.lists_files, hub.refusals = False, 2
    folder = download()

    assert {file.name: file.read_bytes() for file in folder.iterdir()} == SHARDED
    assert folder.is_relative_to(tmp_path / "models/hub")
    assert weights.on_disk(arm) == folder


@pytest.mark.slow
def test_a_download_that_fails_three_times_quotes_the_error(hub, download):
    hub.refusals = 3

    with pytest.raises(RunError, match=r"the download of a/b exited with code 1: .*404"):
        download()


def test_what_training_left_in_a_repository_is_not_downloaded(hub, download):
    leftovers = ("checkpoint-500/model.safetensors", "runs/1/events", "train_results.json", "optimizer.pt")
    hub.files = SHARDED | dict.fromkeys(leftovers, b"large")

    assert {file.name for file in download().iterdir()} == set(SHARDED)


def test_a_cached_model_follows_the_hub_unless_a_revision_is_named(hub, download):
    first = download()
    hub.tags["v1"], fetched = hub.commit, len(hub.downloads)
    assert (download(), len(hub.downloads)) == (first, fetched)

    hub.push("d" * 40, SHARDED | {"2.safetensors": b"new"})
    newest = download()
    assert (weights.commit_of(newest), (newest / "2.safetensors").read_bytes()) == ("d" * 40, b"new")
    assert download("--revision", "v1") == download(f"--revision={first.name}") == first

    hub.files = {}
    assert download() == newest


def test_a_revision_of_a_plain_folder_is_refused(tmp_path):
    arm = Arm(kind="vllm", name="vllm", model=str(tmp_path), engine_args="--revision v1")

    assert "has no revisions" in weights.problem(arm)
