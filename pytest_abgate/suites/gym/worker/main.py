"""The entry point of Gym's worker. `describe` reads its job from stdin, and `serve` from the environment."""

import importlib
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any


def _sibling(name: str) -> Any:
    """Import a module of this folder, as part of a package of its own, since pytest_abgate is not installed here."""
    if "abgate_gym" not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location("abgate_gym", Path(__file__).with_name("__init__.py"))
        sys.modules["abgate_gym"] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"abgate_gym.{name}")


if __name__ == "__main__":
    sys.meta_path.insert(0, _sibling("no_ray").NoRay())
    if sys.argv[1] == "serve":
        _sibling("serve").serve(json.loads(os.environ.pop("ABGATE_GYM")))
    # Gym and the benchmarks' scripts print, so the answer gets a descriptor of its own.
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        json.dump(_sibling("describe").describe(json.load(sys.stdin)), answer)
