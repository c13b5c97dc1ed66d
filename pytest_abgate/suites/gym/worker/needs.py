"""Reads from an environment's sources what it lacks here. Even importing a server may download things."""

import ast
import functools
import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .environment import MODEL_CODE, Environment, find
from .no_ray import NEEDS_RAY

_FILES = {
    "wordle": (["data/guesses.txt"], "{python} {folder}/generate_data.py"),
    "indian_banking": (
        ["data/db.json", "data/kb.json"],
        "hf download NPCI/nemo-gym-indian-banking db.json kb.json --repo-type dataset --local-dir {folder}/data",
    ),
    "gdp_pdf": (["data/test_media/documents"], "gym eval prepare --benchmark gdp_pdf"),
}
"""The servers of nemo-gym 0.7 that open files which it does not ship, each with the command that gets them."""
_LATE_IMPORTS = {"assaybench": "assaybench", "interactive_browser": "playwright", "labbench2_vlm": "fitz"}
"""The servers of nemo-gym 0.7 that always need a module, but import it inside a function."""
_FILE = re.compile(r"(resources_servers|responses_api_agents|benchmarks|environments|data)/\S+\.(jsonl?|txt|csv|db|h5)")
_DECLARES_RAY = re.compile(r"^\s+ray_enabled\b.*=\s*(True|False)\b", re.MULTILINE)
_UNSEEDED = re.compile(r"\brandom\.(Random\(\)|(choices?|shuffle|sample|randint|random|uniform)\()")


def lacks(environment: Environment) -> Iterator[str]:
    """Yield a sentence for each thing that the environment's servers lack, with its remedy."""
    for name, (_, implementation, settings) in environment.servers.items():
        folder, entrypoint = environment.folder(name), environment.entrypoint(name)
        if not entrypoint.is_file():
            yield f"{name} has no {entrypoint}. Install a Gym that ships it."
            continue
        sources, absent = _imports_of(entrypoint, folder)
        absent = absent | _absent_late_imports(implementation, settings)
        # Gym starts Ray for a server that declares nothing. The import hook stops one that starts Ray by itself.
        declared = _DECLARES_RAY.findall(sources[entrypoint]) or _DECLARES_RAY.findall("".join(sources.values()))
        if set(declared) != {"False"}:
            yield f"{name} {NEEDS_RAY}"
        elif absent:
            yield f"{name} lacks the module(s) {', '.join(sorted(absent))}. Run `{_install_command(folder, absent)}`."
        files, command = _FILES.get(implementation, ([], ""))
        if missing := [str(folder / file) for file in files if not (folder / file).exists()]:
            yield f"{name} lacks {' and '.join(missing)}. Run `{command.format(python=sys.executable, folder=folder)}`."
        for key, value in settings.items():
            if isinstance(value, str) and _FILE.fullmatch(value) and not _exists(value, folder):
                yield f"{name} lacks its {key}, {value}. Get it as {folder}/README.md says, or set it in gym_config."


def signs_of_running_code(environment: Environment) -> Iterator[str]:
    """Say why a server may run the model's text as code. A `setup_` module only installs what its server needs."""
    for name in environment.servers:
        if not (entrypoint := environment.entrypoint(name)).is_file():
            continue
        sources, _ = _imports_of(entrypoint, environment.folder(name), late_too=True)
        for file, source in sources.items():
            if not file.name.startswith("setup_") and (runner := MODEL_CODE["code_runner_in"](source)):
                yield f"{file} uses {runner}"


def draws_unseeded(environment: Environment) -> bool:
    """Whether the server that poses the tasks draws random numbers without a seed."""
    owner = environment.owner(environment.agent)
    source = environment.entrypoint(owner).read_text()
    return bool(_UNSEEDED.search(source)) and "random.seed(" not in source


def uses_a_sandbox(environment: Environment) -> bool:
    """Whether a server runs things in containers, or through a service, which the user has to provide."""
    settings = [each for _, _, each in environment.servers.values()]
    return any(value and re.search("sandbox|container", key) for each in settings for key, value in each.items())


def _absent_late_imports(implementation: str, settings: dict[str, Any]) -> set[str]:
    """OpenEnv's server imports the class that its `env_class` names."""
    modules = [_LATE_IMPORTS.get(implementation), str(settings.get("env_class", "")).partition(".")[0]]
    return {module for module in modules if module and not importlib.util.find_spec(module)}


def _exists(path: str, folder: Path) -> bool:
    return find(path).exists() or (folder / path).exists()


def _install_command(folder: Path, absent: set[str]) -> str:
    """The command that installs a server's requirements, other than the checkout of Gym that their file names."""
    file = folder / "requirements.txt"
    if not file.exists():
        return f"uv pip install --python {sys.executable} {' '.join(sorted(absent))}"
    return f"grep -v nemo.gym {file} | uv pip install --python {sys.executable} -r -"


@functools.cache
def _imports_of(entrypoint: Path, folder: Path, *, late_too: bool = False) -> tuple[dict[Path, str], set[str]]:
    """Follow the imports through Gym's own folders. Return the sources, and the absent modules.

    Imports within functions and conditions count only with `late_too`.
    """
    import nemo_gym

    own_roots = [entrypoint.parent, folder, *nemo_gym.component_search_roots()]
    sources: dict[Path, str] = {}
    absent = set()
    waiting = [entrypoint]
    while waiting:
        if (file := waiting.pop()) in sources:
            continue
        sources[file] = file.read_text()
        for module, level in _imported_in(sources[file], late_too=late_too):
            roots = [file.parents[level - 1]] if level else own_roots
            top = module.partition(".")[0]
            if not level and top not in ("resources_servers", "responses_api_agents", "benchmarks", "environments"):
                if importlib.util.find_spec(top):
                    continue
                if not any((root / top).is_dir() or (root / f"{top}.py").exists() for root in roots):
                    absent.add(top)
            waiting += _files_of(module, roots)
    return sources, absent


def _imported_in(source: str, *, late_too: bool) -> Iterator[tuple[str, int]]:
    module = ast.parse(source)
    for statement in ast.walk(module) if late_too else module.body:
        if isinstance(statement, ast.Import):
            yield from ((each.name, 0) for each in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            prefix = f"{statement.module}." if statement.module else ""
            yield from ((prefix + each.name, statement.level) for each in statement.names)


def _files_of(module: str, roots: list[Path]) -> list[Path]:
    """The files that importing this name runs: each package on the way, and the module."""
    parts = module.split(".")
    stems = [root.joinpath(*parts[:length]) for root in roots for length in range(1, len(parts) + 1)]
    return [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()]
