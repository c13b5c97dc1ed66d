"""Downloads a model from the Hugging Face hub. It runs as a program, whose arguments are those of `main`.

It fetches file by file, because some mirrors serve a model's files but not the listing that `snapshot_download` needs.
"""

import fnmatch
import json
import sys
import time
import traceback
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CONFIGS = ("config.json", "params.json")
"""The names of a model's configuration file, of which each model has one. The second is Mistral's."""
INDEX = "model.safetensors.index.json"
WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")
DONE = "weights are in "
"""The last line of a good download says this, and then names the folder."""
UNREACHABLE = 3
"""The exit code where the hub did not even say which files the model has."""

_TRIES = 3
_PAUSE_SECONDS = 2
_OTHER_FORMATS = ("original/*", "metal/*", "onnx/*", "*.gguf", "*.h5", "*.msgpack", "*.onnx", "*.ot", "*.tflite")
_LEFT_BY_TRAINING = (
    "checkpoint-*/*",
    "runs/*",
    "*_results.json",
    "optimizer.*",
    "scheduler.pt",
    "rng_state*.pth",
    "trainer_state.json",
    "training_args.bin",
)
_UNUSED = (".gitattributes", *_OTHER_FORMATS, *_LEFT_BY_TRAINING)
"""The files that some repositories carry, and that no engine of ours reads. They can be larger than the model."""
_USUAL_FILES = (
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "hf_quant_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "tiktoken.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    "model.safetensors",
    INDEX,
)


def usual_cache() -> Path:
    """The folder in which the hub's client caches models by default."""
    import huggingface_hub

    return Path(huggingface_hub.constants.HF_HUB_CACHE)


def list_files(model: str, revision: str | None = None) -> dict[str, int]:
    """List the model's files with their sizes. If the hub gives no listing, ask it for each usual file name."""
    import huggingface_hub
    from huggingface_hub.errors import HfHubHTTPError

    def size_of(name: str) -> int:
        url = huggingface_hub.hf_hub_url(model, name, revision=revision)
        return huggingface_hub.get_hf_file_metadata(url).size or 0

    try:
        listed = huggingface_hub.model_info(model, revision=revision, files_metadata=True, timeout=10).siblings or []
    except HfHubHTTPError:
        listed = []
    if listed:
        used = [file for file in listed if not any(fnmatch.fnmatch(file.rfilename, each) for each in _UNUSED)]
        return {file.rfilename: file.size or 0 for file in used}
    sizes = {CONFIGS[0]: size_of(CONFIGS[0])}
    for name in _USUAL_FILES:
        try:
            sizes[name] = size_of(name)
        except HfHubHTTPError as error:
            if error.response.status_code not in (403, 404):
                raise
    return sizes


def fetch(model: str, names: Collection[str], cache: str | None, revision: str | None = None) -> Path:
    """Download these files, all from one commit, and return the folder that holds them."""
    import huggingface_hub

    first = min(names, key=lambda name: name not in CONFIGS)
    folder = Path(huggingface_hub.hf_hub_download(model, first, cache_dir=cache, revision=revision).removesuffix(first))

    def fetch_one(name: str) -> object:
        return huggingface_hub.hf_hub_download(model, name, cache_dir=cache, revision=folder.name)

    # The weights come last, so a folder that has them all is whole.
    weights = {name for name in names if name.endswith(WEIGHT_SUFFIXES)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch_one, set(names) - weights - {first}))
        if INDEX in names:
            weights |= set(json.loads((folder / INDEX).read_bytes())["weight_map"].values())
        list(pool.map(fetch_one, weights))
    return folder


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def _commit_of(model: str, revision: str | None, config: str) -> str | None:
    """The commit that the hub now has for a revision, or None if it does not say. `config` is one of its files."""
    import huggingface_hub

    url = huggingface_hub.hf_hub_url(model, config, revision=revision)
    try:
        return huggingface_hub.get_hf_file_metadata(url, timeout=10).commit_hash
    except Exception:  # The hub's client raises its HTTP library's errors as well as its own.
        traceback.print_exc()
        return None


def main(model: str, revision: str, cache: str, cached: str) -> int:
    """Try the download up to three times, and return the exit code. Each try keeps the files already fetched.

    `cached` is a whole snapshot on disk, which is used if it is still the hub's. All but `model` may be empty.
    """
    if cached:
        config = next(name for name in CONFIGS if Path(cached, name).exists())
        if (commit := _commit_of(model, revision or None, config)) is None:
            return UNREACHABLE
        if commit == Path(cached).name:
            print(f"\n{DONE}{cached}")
            return 0
    names: Collection[str] = ()
    for attempt in range(_TRIES):
        time.sleep(_PAUSE_SECONDS * attempt**2)
        try:
            names = names or list_files(model, revision or None)
            print(f"\n{DONE}{fetch(model, names, cache or None, revision or None)}")
        except Exception:  # The hub's client raises its HTTP library's errors as well as its own.
            traceback.print_exc()
        else:
            return 0
    return 1 if names else UNREACHABLE


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
