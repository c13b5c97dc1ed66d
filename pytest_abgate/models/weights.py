"""Where an arm's weights come from: a staged folder, a hub cache, or one download that both arms share."""

import asyncio
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.errors import counted
from pytest_abgate.host.flags import value_in
from pytest_abgate.host.logs import explained, fatal_line
from pytest_abgate.host.programs import own_program
from pytest_abgate.host.server import Server, describe_exit
from pytest_abgate.legs.schema import Arm
from pytest_abgate.models import hub

_COMMIT = re.compile("[0-9a-f]{40}")
_PARTIAL_REVISIONS = ("--tokenizer-revision", "--code-revision")


class Fetched(NamedTuple):
    """The folder of an arm's weights, and what the user should know of it."""

    folder: Path
    notice: str | None = None


def revision_of(arm: Arm) -> str | None:
    """The branch, tag or commit that `engine_args` names. An engine is given a folder, so it would ignore the flag."""
    return value_in(arm.engine_args, "--revision") or None


def commit_of(folder: Path) -> str | None:
    """The hub's commit that a folder holds, or None if it is no snapshot in a hub cache."""
    return folder.name if folder.parent.name == "snapshots" and _COMMIT.fullmatch(folder.name) else None


def at_commit(arm: Arm, commit: str) -> Arm:
    """The same arm, with this commit as its revision."""
    return arm.model_copy(update={"engine_args": (*arm.engine_args, "--revision", commit)})


def staged(arm: Arm) -> Path | None:
    """The folder `<model_cache>/<model>`, or else `model` itself, if either is a folder.

    The first does not say which revision it holds, so an arm that names one does without it.
    """
    folders = [arm.model_cache / arm.model] if arm.model_cache and not revision_of(arm) else []
    folders.append(Path(os.path.expanduser(arm.model)).absolute())
    return next((folder for folder in folders if folder.is_dir()), None)


def on_disk(arm: Arm) -> Path | None:
    """The folder that holds the arm's weights already, though the hub may have newer ones."""
    return staged(arm) or next(filter(_is_whole, _snapshots(arm, *hub.CONFIGS)), None)


def tokenizer_folder(arm: Arm) -> Path | None:
    """The folder that holds the model's tokenizer. The weights need not be there."""
    return staged(arm) or next(_snapshots(arm, "tokenizer.json", "tiktoken.model"), None)


def _snapshots(arm: Arm, *files: str) -> Iterator[Path]:
    """The model's folders that hold one of these files, first in `<model_cache>/hub` and then in the usual cache."""
    import huggingface_hub

    caches = [arm.model_cache / "hub", None] if arm.model_cache else [None]
    for cache in caches:
        for file in files:
            try:
                found = huggingface_hub.try_to_load_from_cache(arm.model, file, cache, revision_of(arm))
            except (OSError, ValueError):
                continue
            if isinstance(found, str):
                yield Path(found).parent


def _missing_shards(folder: Path) -> list[str]:
    """The weight files that the folder's index names, and that an interrupted download or copy left out."""
    try:
        shards = set(json.loads((folder / hub.INDEX).read_bytes())["weight_map"].values())
    except (OSError, ValueError, LookupError, TypeError):
        return []
    return sorted(name for name in shards if not (folder / name).exists())


def _is_whole(snapshot: Path) -> bool:
    """Whether a cached folder has weights, and every weight file that its index names."""
    has_weights = any(file.suffix in hub.WEIGHT_SUFFIXES and file.exists() for file in snapshot.iterdir())
    return has_weights and not _missing_shards(snapshot)


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def _download_cache(arm: Arm) -> Path | None:
    """Where a download goes: `<model_cache>/hub`, or None for the usual cache where we cannot write to that."""
    if arm.model_cache and os.access(_nearest_existing(arm.model_cache / "hub"), os.W_OK):
        return arm.model_cache / "hub"
    return None


def problem(arm: Arm) -> str | None:
    """Say why the arm's weights cannot be had, or return None if they can. Nothing is downloaded to find that out."""
    if revision_of(arm) and staged(arm):
        return f"{arm.model} is a folder, which has no revisions. Take --revision out of engine_args."
    for name in _PARTIAL_REVISIONS:
        if value_in(arm.engine_args, name) not in (None, revision_of(arm)):
            return f"{name} would have no effect on the one folder that the engine is given. Use --revision."
    if folder := on_disk(arm):
        if not any((folder / name).is_file() for name in hub.CONFIGS):
            return f"{folder} has no config.json, so it holds no model. Stage {arm.model} there, or remove the folder."
        if missing := _missing_shards(folder):
            return (
                f"{folder} lacks {counted(len(missing), 'weight file')}, such as {missing[0]}. Stage {arm.model} again."
            )
        return None
    where = f"not staged at {arm.model_cache / arm.model} or in its hub cache" if arm.model_cache else "not a folder"
    try:
        size = sum(hub.list_files(arm.model, revision_of(arm)).values())
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        if _without_the_hub(arm):
            return None
        reason = hub.first_line(error)
        return f"{arm.model} is {where}, and the hub did not give it ({reason}). Stage it, or check HF_TOKEN."
    cache = _download_cache(arm) or hub.usual_cache()
    blobs = cache / f"models--{arm.model.replace('/', '--')}" / "blobs"
    needed = size - sum(blob.stat().st_size for blob in blobs.glob("*"))
    free = shutil.disk_usage(_nearest_existing(cache)).free
    if needed > free:
        return (
            f"{arm.model} is {where}; it needs {needed / 1e9:.0f} GB in {cache}, which has {free / 1e9:.0f} GB free. "
            "Set model_cache to a larger disk."
        )
    return None


def _without_the_hub(arm: Arm) -> Path | None:
    """A cached folder that is not known to lack anything. An engine can start from it with dummy weights."""
    return next((folder for folder in _snapshots(arm, *hub.CONFIGS) if not _missing_shards(folder)), None)


def is_offline(environment: Mapping[str, str]) -> bool:
    return environment.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "on", "yes")


async def download(arm: Arm, environment: dict[str, str], log: Path, secrets: Collection[str]) -> Fetched:
    """Fetch the arm's model, or bring a cached one up to date. That runs in a process, which Ctrl-C can stop."""
    cached, revision = on_disk(arm), revision_of(arm) or ""
    if cached and (staged(arm) or _COMMIT.fullmatch(revision) or is_offline(environment)):
        return Fetched(cached)
    argv = own_program("models.hub", arm.model, revision, str(_download_cache(arm) or ""), str(cached or ""))
    server = await Server.start(argv, environment, log, grace=1, secrets=secrets)
    try:
        ending = await asyncio.shield(server.ended)
    finally:
        await server.stop()
    if ending == describe_exit(0):
        return Fetched(Path(log.read_text(errors="replace").rpartition(hub.DONE)[2].splitlines()[0]))
    if ending == describe_exit(hub.UNREACHABLE) and (folder := cached or _without_the_hub(arm)):
        return Fetched(
            folder, f"the hub did not answer, so the cached commit {folder.name[:12]} of {arm.model} is used"
        )
    line = fatal_line(log)
    raise explained(f"the download of {arm.model} {ending}: {line} (log: {log})", line, uses=["model_cache"])
