"""Imports the conftest.py beside a legs file as pytest would, so that `abgate` sees the same hooks."""

import importlib
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType

from pytest_abgate.errors import InputError

_NAMES_A_HOOK = re.compile(rb"pytest_abgate_\w")
_MAY_IMPORT_A_HOOK = re.compile(rb"import\s+\*|pytest_plugins")


def conftest_plugins(conftest: Path) -> list[ModuleType]:
    """Import the conftest.py and the modules in its `pytest_plugins`. A file that cannot hold a hook is skipped."""
    text = conftest.read_bytes() if conftest.is_file() else b""
    names_a_hook = _NAMES_A_HOOK.search(text)
    if not names_a_hook and not _MAY_IMPORT_A_HOOK.search(text):
        return []
    try:
        module = _imported(conftest)
        plugins = getattr(module, "pytest_plugins", ())
        names = plugins.split(",") if isinstance(plugins, str) else plugins
        # pytest's own plugins, such as pytester, are not modules by these names.
        return [module, *(importlib.import_module(name) for name in names if importlib.util.find_spec(name))]
    except Exception as error:
        if names_a_hook:
            raise InputError(f"{conftest} failed to load: {type(error).__name__}: {error}") from error
        # It may belong to the repository's other tests, whose packages a job that only lists legs does not install.
        return []


def _imported(conftest: Path) -> ModuleType:
    """Import the conftest.py with its folder, or the folder above its package, first on the path."""
    root = next(folder for folder in conftest.parents if not (folder / "__init__.py").exists())
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    if root != conftest.parent:
        return importlib.import_module(".".join(conftest.relative_to(root).with_suffix("").parts))
    # pytest may have given the name `conftest` to another folder's file.
    spec = importlib.util.spec_from_file_location("abgate_conftest", conftest)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
