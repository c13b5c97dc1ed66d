"""Hands frontends harmony's vocabulary. They would download it, and some SMG releases do so whatever the model."""

import os
import shutil
from pathlib import Path

from pytest_abgate.arms.kind import Place
from pytest_abgate.host.places import cache_dir
from pytest_abgate.scripted import o200k


def from_the_model(place: Place) -> dict[str, str]:
    """The variable that names a scripted model's own copy, if it has one."""
    has_vocabulary = place.scripted and Path(place.source, o200k.FILE).exists()
    return {o200k.FOLDER_VARIABLE: place.source} if has_vocabulary else {}


def from_anywhere(place: Place) -> dict[str, str]:
    """The variable that names any copy on this machine. It is left alone where the user has set it."""
    if own := from_the_model(place):
        return own
    if o200k.FOLDER_VARIABLE in os.environ or (source := o200k.find()) is None:
        return {}
    folder = cache_dir() / "harmony"
    if not (folder / o200k.FILE).exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft = folder / f"draft-{os.getpid()}"
            shutil.copyfile(source, draft)
            draft.replace(folder / o200k.FILE)
        except OSError:
            return {}  # Most releases of SMG start without it, so a cache that cannot be written stops no run.
    return {o200k.FOLDER_VARIABLE: str(folder)}
