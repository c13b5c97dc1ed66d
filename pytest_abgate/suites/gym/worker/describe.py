"""Finds, prepares and checks a domain's rows."""

import fcntl
import importlib.metadata
import json
import runpy
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .environment import Environment, Json, NoAgentError, RefusedError, find
from .names import config_files, shortest_names
from .needs import draws_unseeded, lacks, signs_of_running_code, uses_a_sandbox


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
        if problems := list(lacks(environment)):
            raise RefusedError(" ".join(problems))
        if "agent" not in environment.parties:
            raise RefusedError(
                f"{environment.agent} has no model_server, so it would not call the arms. Set one in gym_config."
            )
    runs_code = None if job["attached"] else next(signs_of_running_code(environment), None)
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
        "repeats": not draws_unseeded(environment),
        "uses_a_sandbox": uses_a_sandbox(environment),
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
