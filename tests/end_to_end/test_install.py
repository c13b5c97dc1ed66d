"""The package as users get it, away from this checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.support.site import BIN, ROOT

pytestmark = pytest.mark.slow


def uv(*arguments):
    subprocess.run([BIN / "uv", "-q", *arguments], check=True)


def wheel(folder):
    # By way of the source distribution, as a release is built.
    uv("build", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl")).as_uri()


def git_url(folder):
    shutil.copytree(ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "abgate-runs", "__pycache__"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "All"]):
        subprocess.run(["git", "-C", folder, *command], check=True)
    return f"git+{folder.as_uri()}"


def installed(site, source):
    """Install the package, write the starter legs into an empty folder, and return the environment's pytest."""
    venv = site.outside / "venv"
    uv("venv", "--python", sys.executable, venv)
    requirement = f"pytest-abgate[demo] @ {source(site.outside / 'source')}"
    uv("pip", "install", "--python", venv, "--constraint", ROOT / "requirements/dev.txt", requirement)
    (site.path / "pytest.ini").unlink()

    assert site.start(venv / "bin/abgate", "init").finish().code == 0
    assert list(venv.glob("lib/*/site-packages/pytest_abgate/py.typed"))
    packages = {path.name for path in venv.glob("lib/*/site-packages/*")}
    assert packages.isdisjoint({"bs4", "hypothesis", "submitit", "transformers"})
    return venv / "bin/pytest"


def test_the_demo_works_from_a_wheel_and_each_missing_extra_is_named(site):
    program = installed(site, wheel)
    result = site.start(program, "--leg", "demo", "-k", "retail", "-rx").finish()

    assert result.code == 0
    assert "XFAIL legs.toml::demo::verdict - regression" in result.output
    for extra, command in {"explore": ("explore", "demo"), "slurm": ("sweep", "demo", "--slurm")}.items():
        refused = site.start(program.with_name("abgate"), *command).finish()
        assert (refused.code, refused.output.count("\n")) == (4, 1)
        assert f'pip install "pytest-abgate[{extra}]"' in refused.output


def test_conformance_works_from_a_git_url(site):
    options = ("--leg=demo", "--leg-set=suite=conformance", "--leg-set=domains=shapes", "-k", "one-call-whole")

    counts = site.start(installed(site, git_url), *options).finish().counts

    assert counts.keys() == {"passed", "deselected"}
    assert counts["passed"] == 2
