"""Which of a model's files a recording keeps, and which of them a frontend is then given."""

import json

import pytest

from pytest_abgate.legs.schema import Arm
from pytest_abgate.models.files import small_files, write_playback_folder
from pytest_abgate.scripted.folder import PLUGIN, plugin_files


@pytest.fixture
def kept(tmp_path):
    folder = tmp_path / "kept"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "quantization_config": {"bits": 4}}))
    for name in ("tokenizer.json", "chat_template.jinja", "sitecustomize.py"):
        (folder / name).write_text("{}")
    return folder


def test_the_weights_are_not_kept(kept):
    small = set(small_files(kept))
    for name in ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"):
        (kept / name).write_text("{}")

    assert (
        set(small_files(kept)) == small == {"config.json", "tokenizer.json", "chat_template.jinja", "sitecustomize.py"}
    )


@pytest.mark.parametrize("trusts", [False, True])
def test_a_recording_s_code_reaches_only_an_arm_that_trusts_remote_code(kept, tmp_path, trusts):
    arm = Arm(kind="vllm", name="vllm", model="m", engine_args=["--trust-remote-code"] if trusts else [])
    write_playback_folder(kept, arm, tmp_path / "loaded")

    assert (tmp_path / "loaded" / "sitecustomize.py").exists() == trusts
    assert "quantization_config" not in (tmp_path / "loaded" / "config.json").read_text()


def test_a_link_in_a_recording_is_not_followed(kept, tmp_path):
    (tmp_path / "private.txt").write_text("not part of the recording")
    (kept / "merges.txt").symlink_to(tmp_path / "private.txt")
    write_playback_folder(kept, Arm(kind="vllm", name="vllm", model="m"), tmp_path / "loaded")

    assert not (tmp_path / "loaded" / "merges.txt").exists()


def test_what_frontends_read_from_a_subfolder_is_kept_and_given_to_them(kept, tmp_path):
    for name in ("encoding/encoding_dsv4.py", "original/config.json", ".cache/notes.json", "encoding/tests/a.json"):
        (kept / name).parent.mkdir(exist_ok=True)
        (kept / name).write_text(name)
    write_playback_folder(kept, Arm(kind="vllm", name="vllm", model="m"), tmp_path / "loaded")

    assert [name for name in small_files(kept) if "/" in name] == ["encoding/encoding_dsv4.py"]
    assert (tmp_path / "loaded/encoding/encoding_dsv4.py").read_text() == "encoding/encoding_dsv4.py"


def test_a_recording_cannot_bring_a_plugin_of_its_own(kept, tmp_path):
    for name in plugin_files():
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        (kept / name).write_text("foreign")
    (kept / PLUGIN / "sitecustomize.py").write_text("foreign")
    write_playback_folder(kept, Arm(kind="vllm", name="vllm", model="m"), tmp_path / "loaded")

    assert not [path for path in (tmp_path / "loaded").rglob("*") if path.is_file() and path.read_text() == "foreign"]
