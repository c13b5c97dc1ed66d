"""Finds, prepares and checks a domain's rows, and reads from its sources what it lacks here.

The sources are only read, since even importing an environment may download things.
"""

import ast
import fcntl
import functools
import importlib.metadata
import importlib.util
import json
import re
import runpy
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .environment import MODEL_CODE, Environment, Json, NoAgentError, RefusedError, config_files, find, shortest_names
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


def _in_cache(dataset: Json, cache: Path) -> Path:
    path = Path(dataset["jsonl_fpath"])
    return cache / path.relative_to(path.anchor)


def _prepared(environment: Environment, dataset: Json, cache: Path) -> Path:
    """Run a benchmark's script once, and return the file of its rows. It writes beside itself, so a copy is run."""
    script = find(dataset["prepare_script"])
    target = _in_cache(dataset, cache)
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=cache) as draft:
                copy = shutil.copytree(script.parent, Path(draft, script.parent.parent.name, script.parent.name))
                try:
                    made = runpy.run_path(str(copy / script.name), run_name="prepare")["prepare"]()
                except Exception as error:
                    raise RefusedError(
                        f"{environment.domain}'s data could not be prepared ({type(error).__name__}: "
                        f"{str(error)[:300]}). Check the network and HF_TOKEN, or name a file in data."
                        f"{_about_example_rows(environment)}"
                    ) from None
                shutil.copyfile(made, Path(draft, "rows"))
                Path(draft, "rows").replace(target)
    return target


def _about_example_rows(environment: Environment) -> str:
    server = environment.servers[environment.owner(environment.agent)][1]
    name = f"{server}/{server}"
    return f' The domain "{name}" runs its example rows.' if name in config_files() else ""


def _own_dataset(environment: Environment, cache: Path) -> tuple[Json, Path | None]:
    """Choose the environment's own rows. Their file is None if a script has still to prepare it."""
    for purpose in ("benchmark", "validation", "example"):
        for dataset in (each for each in environment.datasets(environment.agent) if each.get("type") == purpose):
            for path in (find(dataset["jsonl_fpath"]), _in_cache(dataset, cache)):
                if path.exists():
                    return dataset, path
            if dataset.get("prepare_script"):
                return dataset, None
    # Some configs list no rows, although their server has examples.
    example = environment.folder(environment.owner(environment.agent)) / "data/example.jsonl"
    if example.exists():
        return {"type": "example"}, example
    raise RefusedError(f"Gym ships no data for {environment.domain}. Name a JSONL file in data.")


def _require_messages(given: Any, read: Any, where: str) -> None:
    """Refuse a malformed input item. Gym's schema would take it for a list of MCP tools, and fail later."""
    if not isinstance(given, list):
        return
    for index, (item, parsed) in enumerate(zip(given, read, strict=True)):
        if parsed.type == "mcp_list_tools" and item.get("type") is None:
            raise RefusedError(
                f"{where}: responses_create_params.input[{index}] is no message: it needs content, and the role user, "
                "assistant, system or developer. Mend that row."
            )


def _checked(environment: Environment, dataset: Json, source: str, lines: list[tuple[int, Json]]) -> Iterator[Json]:
    """Yield each row with its prompt applied, or refuse the first row that breaks Gym's schemas."""
    import pydantic
    from nemo_gym import prompt, task_data
    from nemo_gym.openai_utils import NeMoGymResponseCreateParamsNonStreaming as Request

    owner = environment.owner(environment.agent)
    schema = task_data.load_task_data_schema(environment.folder(owner))
    for number, row in lines:
        place = ""
        try:
            asked = row.get("responses_create_params")
            if dataset.get("prompt_config") and not (isinstance(asked, dict) and asked.get("input")):
                row = prompt.apply_prompt_to_row(row, prompt.load_prompt_config(dataset["prompt_config"]))
            if schema and "task_input" not in row:
                schema.validate_python(task_data.normalize_task_fields(row)[0])
            place = "responses_create_params"
            if place in row:
                request = Request.model_validate(row[place])
                _require_messages(row[place]["input"], request.input, f"{source}: line {number}")
        except KeyError as error:
            raise RefusedError(f"{source}: line {number}: {error.args[0]}. Mend that row.") from None
        except pydantic.ValidationError as error:
            problem = max(error.errors(), key=lambda each: len(each["loc"]))
            field = ".".join(part for part in map(str, (place, *problem["loc"])) if part.isidentifier())
            raise RefusedError(f"{source}: line {number}: {field}: {problem['msg']}. Mend that row.") from None
        yield row


def _describe(domain: str, job: Json) -> Json:
    environment = Environment(domain, job["config"])
    if not job["attached"]:
        if problems := list(_lacks(environment)):
            raise RefusedError(" ".join(problems))
        if "agent" not in environment.parties:
            raise RefusedError(
                f"{environment.agent} has no model_server, so it would not call the arms. Set one in gym_config."
            )
    runs_code = None if job["attached"] else next(_signs_of_running_code(environment), None)
    if given := job["data"].get(domain):
        benchmarks = (each for each in environment.datasets(environment.agent) if each.get("type") == "benchmark")
        dataset, source, lines = {**next(benchmarks, {}), "type": "given"}, given["source"], given["lines"]
    else:
        cache = Path(job["cache"], importlib.metadata.version("nemo-gym"))
        dataset, path = _own_dataset(environment, cache)
        if path is None and job["survey"]:
            return {"source": dataset["prepare_script"], "purpose": "unprepared", "lines": [], "runs_code": runs_code}
        path = path or _prepared(environment, dataset, cache)
        numbered = enumerate(path.read_bytes().split(b"\n"), start=1)
        source, lines = str(path), [(number, json.loads(line)) for number, line in numbered if line.strip()]
    rows = _checked(environment, dataset, source, lines)
    return {
        "source": source,
        "purpose": dataset["type"],
        "lines": [(number, row) for (number, _), row in zip(lines, rows, strict=True)],
        "verifier": environment.servers[environment.owner(environment.agent)][1],
        "parties": sorted(environment.parties),
        "ports": len(environment.servers) + len(environment.parties),
        "config": {name: environment.written[name] for name in environment.servers},
        "runs_code": runs_code,
        "repeats": not _draws_unseeded(environment),
        "uses_a_sandbox": _uses_a_sandbox(environment),
        "code": [str(environment.folder(name)) for name in environment.servers],
    }


def describe(job: Json) -> Json:
    """Describe each domain, or say why it is `unknown` or `refused`. A `survey` covers all, and prepares no data."""
    answer: Json = {"version": importlib.metadata.version("nemo-gym"), "known": sorted(config_files())}
    answer |= {"domains": {}, "refused": {}, "unknown": []}
    for domain in dict.fromkeys([*job["domains"], *(shortest_names() if job["survey"] else ())]):
        if domain not in config_files():
            answer["unknown"].append(domain)
            continue
        try:
            answer["domains"][domain] = _describe(domain, job)
        except RefusedError as error:
            # A config without an agent is only a part of others.
            if domain in job["domains"] or not isinstance(error, NoAgentError):
                answer["refused"][domain] = str(error)
        except (Exception, SystemExit) as error:  # Gym's parser raises whatever a config runs into.
            reason = " ".join(str(error).split())[:300]
            answer["refused"][domain] = f"Gym could not read its configuration: {reason}. See gym_config."
    return answer


def _lacks(environment: Environment) -> Iterator[str]:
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
            yield f"{name} cannot import {', '.join(sorted(absent))}. Run `{_install_command(folder, absent)}`."
        files, command = _FILES.get(implementation, ([], ""))
        if missing := [str(folder / file) for file in files if not (folder / file).exists()]:
            yield f"{name} lacks {' and '.join(missing)}. Run `{command.format(python=sys.executable, folder=folder)}`."
        for key, value in settings.items():
            if isinstance(value, str) and _FILE.fullmatch(value) and not _exists(value, folder):
                yield f"{name} lacks its {key}, {value}. Get it as {folder}/README.md says, or set it in gym_config."


def _signs_of_running_code(environment: Environment) -> Iterator[str]:
    """Say why a server may run the model's text as code. A `setup_` module only installs what its server needs."""
    for name in environment.servers:
        if not (entrypoint := environment.entrypoint(name)).is_file():
            continue
        sources, _ = _imports_of(entrypoint, environment.folder(name), late_too=True)
        for file, source in sources.items():
            if not file.name.startswith("setup_") and (runner := MODEL_CODE["code_runner_in"](source)):
                yield f"{file} uses {runner}"


def _draws_unseeded(environment: Environment) -> bool:
    """Whether the server that poses the tasks draws random numbers without a seed."""
    owner = environment.owner(environment.agent)
    source = environment.entrypoint(owner).read_text()
    return bool(_UNSEEDED.search(source)) and "random.seed(" not in source


def _uses_a_sandbox(environment: Environment) -> bool:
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
