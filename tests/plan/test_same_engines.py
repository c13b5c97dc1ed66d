"""Equivalent frontends show parity only in front of equal engines. These are the ways in which engines differ."""

import subprocess
import sys

import pytest

from pytest_abgate.plan.manifest import cross_check_rules
from tests.support.setups import starter


def install(venv, program, code="pass", others=()):
    """Write an environment in which `program` 1.0.1 is installed with this code."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    for name in (f"{program}-1.0.1", *others):
        (packages / f"{name}.dist-info").mkdir(parents=True)
        (packages / f"{name}.dist-info/METADATA").write_text("Name: {}\nVersion: {}\n".format(*name.split("-")))
    (packages / program).mkdir()
    (packages / program / "__init__.py").write_text(code)
    (venv / "bin" / program).write_text(f"#!{venv / 'bin/python'}\nfrom {program} import main\nsys.exit(main())\n")
    (venv / "bin" / program).chmod(0o755)
    return venv


def difference(venv, *overrides):
    arms = ("baseline.kind=sglang", "candidate.kind=sglang", f"venv={venv}")
    plan = starter("qwen3.6", *arms, *overrides)
    return cross_check_rules(plan, plan.tasks.pairs, judged=True).engines_differ


@pytest.mark.parametrize("key", ["env.NCCL_ALGO=Tree", "ep=2", "dp_attention=true", "max_model_len=4096"])
def test_every_key_that_reaches_the_engine_counts(tmp_path, key):
    venv = install(tmp_path, "sglang")

    assert difference(venv, f"baseline.{key}", f"candidate.{key}") is None
    assert difference(venv, f"candidate.{key}") == f"their {key.split('=')[0].split('.')[0]} differs"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"code": "patched = True"}, "their engines are different builds of sglang 1.0.1"),
        ({"others": ["flashinfer-0.7"]}, "their engines' environments differ, as in flashinfer-0.7"),
    ],
)
def test_the_build_counts_and_its_place_does_not(tmp_path, changes, expected):
    first, second = install(tmp_path / "a", "sglang"), install(tmp_path / "b", "sglang", **changes)

    assert difference(first, f"candidate.venv={second}") == expected
