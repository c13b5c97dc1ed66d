"""Keeps Ray from starting."""

import importlib.machinery
import os
import sys
from typing import Any, NoReturn

NEEDS_RAY = "needs Ray, which listens beyond loopback and calls out. Start that Gym yourself, and name it in agents."


class NoRay:
    """An import hook that makes `ray.init` an error, without paying for Ray's import where nobody wants it."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name) if name == "ray" else None
        if spec:
            load = spec.loader.exec_module

            def load_and_disarm(ray: Any) -> None:
                load(ray)
                ray.init = sys.modules.get("ray._private.worker", ray).init = _refuse_ray  # type: ignore[union-attr]

            spec.loader.exec_module = load_and_disarm
        return spec


def _refuse_ray(*arguments: Any, **options: Any) -> NoReturn:
    raise RuntimeError(f"{os.environ.get('NEMO_GYM_CONFIG_PATH', 'this environment')} {NEEDS_RAY}")
