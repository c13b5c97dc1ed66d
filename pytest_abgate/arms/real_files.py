"""Finds the real model's tokenizer, chat template and configs: on disk, or else on the hub."""

import functools
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.arms import hub, weights
from pytest_abgate.arms.model_files import is_small_file
from pytest_abgate.files import write_atomically
from pytest_abgate.host.places import cache_dir
from pytest_abgate.legs.schema import Arm
from pytest_abgate.records import slug

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_FRESH_SECONDS = 3600
"""How long fetched files are used before the hub is asked again. Every command and every pytest worker needs them."""


class RealFiles(NamedTuple):
    """The folder of a model's small files, or else why the hub did not give them."""

    folder: Path | None = None
    problem: str | None = None


def real_files(arm: Arm) -> RealFiles:
    if arm.script.tokenizer == "generated":
        return RealFiles()
    if folder := weights.tokenizer_folder(arm):
        return RealFiles(folder)
    if not _HUB_ID.fullmatch(arm.model):
        return RealFiles()
    return _fetched(arm.model, weights.revision_of(arm), cache_dir() / "hub")


@functools.cache
def _fetched(model: str, revision: str | None, cache: Path) -> RealFiles:
    """Fetch the small files. They get a cache of their own, where no run could take them for a whole model."""
    note = cache / "fetched" / slug(f"{model}@{revision or ''}")
    earlier = cache / note.read_text(encoding="utf-8") if note.exists() else None
    if earlier and not earlier.is_dir():
        earlier = None
    if weights.is_offline(os.environ) or (earlier and time.time() - note.stat().st_mtime < _FRESH_SECONDS):
        return RealFiles(earlier)
    try:
        sizes = hub.list_files(model, revision)
        folder = hub.fetch(model, [name for name in sizes if is_small_file(name, sizes[name])], str(cache), revision)
        write_atomically(note, str(folder.relative_to(cache)).encode())
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        return RealFiles(earlier, None if earlier else f"the hub did not give {model} ({hub.first_line(error)})")
    return RealFiles(folder)
