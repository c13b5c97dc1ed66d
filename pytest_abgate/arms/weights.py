"""Where an arm's weights come from: a staged folder, or one download that both arms share."""

import asyncio
import fnmatch
import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

from pytest_abgate.arms.kind import own_program
from pytest_abgate.arms.logs import explained, fatal_line
from pytest_abgate.host.server import Server, describe_exit
from pytest_abgate.legs.schema import Arm

# Other formats of the same weights, which some repositories carry and vLLM never reads.
_UNUSED = ("original/*", "metal/*", "onnx/*", "*.gguf", "*.h5", "*.msgpack", "*.onnx", "*.ot", "*.tflite")
_DONE = "weights are in "


def staged(arm: Arm) -> Path | None:
    folders = [arm.model_cache / arm.model] if arm.model_cache else []
    folders.append(Path(os.path.expanduser(arm.model)).absolute())
    return next((folder for folder in folders if folder.is_dir()), None)


def cached(model: str) -> Path | None:
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(model, local_files_only=True, ignore_patterns=list(_UNUSED)))
    except (OSError, ValueError):
        return None


def cached_tokenizer(model: str) -> Path | None:
    """The hub cache's folder of this model, if it has a tokenizer. The weights need not be there."""
    import huggingface_hub

    try:
        found = huggingface_hub.try_to_load_from_cache(model, "tokenizer.json")
    except ValueError:
        return None
    return Path(found).parent if isinstance(found, str) else None


def problem(arm: Arm) -> str | None:
    """Why the weights cannot be had, asking the hub only for a list of files."""
    if staged(arm):
        return None
    import huggingface_hub

    where = f"not staged at {arm.model_cache / arm.model}" if arm.model_cache else "not a folder"
    try:
        files = huggingface_hub.model_info(arm.model, files_metadata=True, timeout=10).siblings or []
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        if cached(arm.model):
            return None
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        return f"{arm.model} is {where}, and the hub did not give it ({reason}). Stage it, or check HF_TOKEN."
    size = sum(file.size or 0 for file in files if not any(fnmatch.fnmatch(file.rfilename, each) for each in _UNUSED))
    cache = Path(huggingface_hub.constants.HF_HUB_CACHE)
    blobs = cache / f"models--{arm.model.replace('/', '--')}" / "blobs"
    missing = size - sum(blob.stat().st_size for blob in blobs.glob("*"))
    free = shutil.disk_usage(next(folder for folder in (cache, *cache.parents) if folder.exists())).free
    if missing > free:
        return (
            f"{arm.model} is {where}; it needs {missing / 1e9:.0f} GB in {cache}, which has {free / 1e9:.0f} GB free. "
            "Set HF_HOME to a larger disk."
        )
    return None


async def download(model: str, environment: dict[str, str], log: Path, secrets: Collection[str]) -> Path:
    """In a supervised process, since a thread could not be stopped by Ctrl-C."""
    server = await Server.start(own_program("arms.weights", model), environment, log, grace=1, secrets=secrets)
    try:
        ending = await asyncio.shield(server.ended)
    finally:
        await server.stop()
    if ending != describe_exit(0):
        line = fatal_line(log)
        raise explained(f"the download of {model} {ending}: {line} (log: {log})", line)
    return Path(log.read_text(errors="replace").rpartition(_DONE)[2].splitlines()[0])


if __name__ == "__main__":
    from huggingface_hub import snapshot_download

    print(f"\n{_DONE}{snapshot_download(sys.argv[1], ignore_patterns=list(_UNUSED))}")
