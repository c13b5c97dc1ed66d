"""Finds the real model's tokenizer, chat template and configs: on disk, or else on the hub."""

import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.arms import hub, weights
from pytest_abgate.arms.model_files import is_small_file
from pytest_abgate.host.places import cache_dir
from pytest_abgate.legs.schema import Arm

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_WHOLE = ".abgate-whole"
"""The file that marks a fetched folder as complete."""


class RealFiles(NamedTuple):
    """The folder of a model's small files, or else why the hub did not give them."""

    folder: Path | None = None
    problem: str | None = None


def real_files(arm: Arm) -> RealFiles:
    if arm.script.tokenizer == "generated":
        return RealFiles()
    if folder := weights.tokenizer_folder(arm):
        return RealFiles(folder)
    return _fetched(arm.model, cache_dir() / "hub") if _HUB_ID.fullmatch(arm.model) else RealFiles()


@functools.cache
def _fetched(model: str, cache: Path) -> RealFiles:
    """Fetch the small files once. They get a cache of their own, where no run could take them for a whole model."""
    if whole := next(cache.glob(f"models--{model.replace('/', '--')}/snapshots/*/{_WHOLE}"), None):
        return RealFiles(whole.parent)
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "on", "yes"):
        return RealFiles()
    try:
        sizes = hub.list_files(model)
        names = [name for name, size in sizes.items() if "/" not in name and is_small_file(name, size)]
        folder = hub.fetch(model, names, str(cache))
        (folder / _WHOLE).touch()
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        return RealFiles(problem=f"the hub did not give {model} ({hub.first_line(error)})")
    return RealFiles(folder)
