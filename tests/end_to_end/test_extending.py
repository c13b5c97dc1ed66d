"""The manual's own suite, kind and fault check, which its conftest.py registers by importing their hooks."""

import shlex
import shutil

import pytest

from tests.support.site import ROOT


@pytest.fixture(autouse=True)
def _example(site):
    shutil.copytree(ROOT / "examples" / "extending", site.path, dirs_exist_ok=True)


def test_the_suite_scores_and_the_fault_check_names_the_cause(site):
    result = site.pytest("--leg", "sums", "--leg-dir=run")

    assert (result.code, site.summary["verdict"]["state"]) == (0, "regression")
    assert site.summary["overall"]["pass1"]["baseline"] == 1
    assert {each["cause"] for each in site.summary["lost"]} == {"apology"}


def test_abgate_sees_the_kind_and_the_core_gives_it_its_gpus(site):
    output = site.abgate("legs", "sums-llama", "--set", "candidate.gpus=[3]").output
    (command,) = (line for line in output.splitlines() if "llama-server" in line)

    assert "CUDA_VISIBLE_DEVICES=3" in shlex.split(command)
