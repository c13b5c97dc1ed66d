"""What suites need to know of a harness that lives in an environment of its own."""

import hashlib
import importlib.metadata
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from pytest_abgate.arms.environment import expand
from pytest_abgate.errors import InputError, RunError
from pytest_abgate.legs.schema import Leg


def python_of(venv: Path | None) -> Path:
    return venv / "bin" / "python" if venv else Path(sys.executable)


def version_in(venv: Path | None, package: str, remedy: str) -> str:
    """Read a package's version without starting the environment's Python. Raises `InputError` if it is absent."""
    if venv and not python_of(venv).exists():
        raise InputError(f"harness_venv {venv} has no bin/python. {remedy}")
    folders = [str(path) for path in venv.glob("lib*/python*/*-packages")] if venv else sys.path
    for installed in importlib.metadata.distributions(name=package, path=folders):
        return installed.version
    where = f"harness_venv {venv}" if venv else "this Python environment"
    raise InputError(f"{package} is not installed in {where}. {remedy}")


def environment_for(leg: Leg, inherited: Mapping[str, str]) -> dict[str, str]:
    """Build a harness's environment variables: the inherited ones, then ours, then the leg's `harness_env`."""
    # The harnesses open their own UTF-8 files in the locale's encoding.
    ours = {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "PYTHONUTF8": "1"}
    try:
        return {**inherited, **ours, **expand(leg.harness_env)}
    except RunError as error:
        raise InputError(f"harness_{error}") from None


def code_refusal(name: str, sign: str) -> str:
    """The message that refuses a task whose harness may run what the model writes. `sign` says why we think so."""
    return (
        f"{name} may run the model's text as code on this host, since {sign}. "
        "To allow that, set allow_code_execution = true, and run the leg in a container that holds no keys."
    )


def fingerprint(root: Path, files: Iterable[Path]) -> str:
    """Hash the files' contents and their paths under `root`."""
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(f"{path.relative_to(root)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:12]
