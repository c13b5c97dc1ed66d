"""Finds programs and the packages behind them, without paying for their start-up."""

import functools
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path


def search_path(venv: Path | None) -> str:
    """Our own environment comes last, so that `.venv/bin/pytest` finds `.venv/bin/smg` without being activated."""
    folders = [os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)]
    return os.pathsep.join([str(venv / "bin"), *folders] if venv else folders)


def find(name: str, venv: Path | None) -> Path | None:
    found = shutil.which(name, path=search_path(venv))
    return Path(os.path.abspath(found)) if found else None


def distribution(program: Path, name: str) -> importlib.metadata.Distribution | None:
    """The package that installed a script into an environment's `bin`."""
    prefix = program.resolve().parent.parent
    folders = [str(path) for path in prefix.glob("lib*/python*/*-packages")]
    return next(iter(importlib.metadata.distributions(name=name, path=folders)), None)


def ask(program: Path, *arguments: str) -> str | None:
    """What a quick, harmless command prints, or None if it fails or takes long."""
    try:
        answer = subprocess.run(
            [program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return answer.stdout if answer.returncode == 0 else None


@functools.cache
def version(program: Path, package: str) -> str | None:
    """From the package's metadata where there is any: `vllm --version` takes many seconds."""
    if installed := distribution(program, package):
        return installed.version
    found = re.search(r"\d+\.\d+[\w.+-]*", ask(program, "--version") or "")
    return found[0] if found else None
