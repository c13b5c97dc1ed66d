"""Describes and serves Gym's environments, in Gym's own interpreter. It is run by path, and imports nothing of ours.

Everything that reaches into nemo-gym 0.7 is here. `describe` answers an order on stdin; `serve` takes its own from
the environment.
"""

import base64
import contextvars
import fcntl
import gc
import importlib.machinery
import importlib.metadata
import json
import os
import re
import runpy
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

Json = dict[str, Any]
MODELS, AGENTS, RESOURCES = "responses_api_models", "responses_api_agents", "resources_servers"
_HEADER = "x-abgate-episode"
_TAP = "http://127.0.0.1:1/"
"""Where Gym's model servers think that their endpoint is. Each request is sent on to its own episode's line."""
_RAY = "needs Ray, which listens beyond loopback and calls out. Start that Gym yourself, and name it in agents."
_episode: contextvars.ContextVar[str | None] = contextvars.ContextVar("episode", default=None)


class RefusedError(Exception):
    """Its message is for the user."""


class _NoRay:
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
    raise RuntimeError(f"{os.environ.get('NEMO_GYM_CONFIG_PATH', 'this environment')} {_RAY}")


def _find(relative: str | Path) -> Path:
    import nemo_gym

    return Path(nemo_gym._resolve_under_cwd_or_install(relative))


class Environment:
    """One agent, and the servers that it depends on."""

    def __init__(self, domain: str, overrides: Json) -> None:
        from omegaconf import OmegaConf

        self.domain = domain
        self._config = _parsed(domain, overrides)
        self.written: Json = OmegaConf.to_container(self._config)
        """With `${...}` left as it is, so that it holds no key from the environment."""
        self._instances: dict[str, Any] = {
            name: (kind, *next(iter(table[kind].items())))
            for name, table in self.written.items()
            for kind in (MODELS, AGENTS, RESOURCES)
            if isinstance(table, dict) and isinstance(table.get(kind), dict) and table[kind]
        }
        agents = [name for name, (kind, _, _) in self._instances.items() if kind == AGENTS]
        if not agents:
            raise RefusedError(f"{domain} has no agent. Name a config that has one.")
        self.agent = max(agents, key=lambda name: (self._has(name, "benchmark"), bool(self.datasets(name))))
        self.parties: set[str] = set()
        self.servers: dict[str, tuple[str, str, Json]] = {}
        self._include(self.agent)

    def owner(self, agent: str) -> str:
        """The server whose schema the agent's rows follow."""
        name = (self._instances[agent][2].get("resources_server") or {}).get("name")
        return str(name) if name in self._instances else agent

    def datasets(self, agent: str) -> list[Json]:
        return list(
            self._instances[agent][2].get("datasets") or self._instances[self.owner(agent)][2].get("datasets") or ()
        )

    def _has(self, agent: str, purpose: str) -> bool:
        return any(each.get("type") == purpose for each in self.datasets(agent))

    def _include(self, name: str) -> None:
        from omegaconf import OmegaConf

        if name in self.servers:
            return
        if name not in self._instances:
            raise RefusedError(f'{self.domain} refers to a server "{name}", which it lacks. Add it in gym_config.')
        kind, implementation, _ = self._instances[name]
        settings = OmegaConf.to_container(
            self._config[name][kind][implementation], resolve=True, throw_on_missing=False
        )
        self.servers[name] = (kind, implementation, settings)
        for field, reference in _references(settings):
            if reference["type"] != MODELS:
                self._include(reference["name"])
                continue
            # Also where Gym has the policy judge itself, which would give each arm a judge of its own.
            simulates = re.search("user|simulat|customer", field)
            party = "agent" if kind == AGENTS and field == "model_server" else "user" if simulates else "judge"
            reference["name"] = f"abgate_{party}"
            self.parties.add(party)

    def folder(self, name: str) -> Path:
        kind, implementation, settings = self.servers[name]
        entrypoint = str(settings["entrypoint"])
        return _find(Path(kind, implementation, entrypoint)).parents[entrypoint.count("/")]

    def require_no_ray(self) -> None:
        """A server that inherits its declaration is stopped by the import hook instead."""
        for name, (_, _, settings) in self.servers.items():
            source = (self.folder(name) / settings["entrypoint"]).read_text()
            if re.search(r"^\s+ray_enabled\b.*=\s*True\b", source, re.MULTILINE):
                raise RefusedError(f"{name} {_RAY}")


def _references(value: Any, field: str = "") -> Iterator[tuple[str, Json]]:
    if isinstance(value, dict) and value.get("type") in (MODELS, AGENTS, RESOURCES) and "name" in value:
        yield field, value
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _references(each, str(key))
    elif isinstance(value, list):
        for each in value:
            yield from _references(each, field)


def _config_files() -> dict[str, Path]:
    """By the name that a leg gives. Benchmarks win over environments, and the user's folder over Gym's."""
    import nemo_gym

    found: dict[str, Path] = {}
    for root in nemo_gym.component_search_roots():
        for path in root.glob("benchmarks/**/config.yaml"):
            found.setdefault(str(path.parent.relative_to(root / "benchmarks")), path)
        for path in root.glob(f"{RESOURCES}/*/configs/*.yaml"):
            server = path.parents[1].name
            found.setdefault(server if path.stem == server else f"{server}/{path.stem}", path)
        for path in root.glob("environments/*/config.yaml"):
            found.setdefault(path.parent.name, path)
    return found


def _parsed(domain: str, overrides: Json) -> Any:
    from nemo_gym.global_config import GlobalConfigDictParser, GlobalConfigDictParserConfig
    from omegaconf import OmegaConf

    class Parser(GlobalConfigDictParser):  # type: ignore[misc]
        """Without the checks of model servers, all of which we replace."""

        def validate_and_populate_defaults(self, *arguments: Any, **options: Any) -> list[int]:
            return []

        def raise_on_missing_values(self, config: Any) -> None:
            pass

        def filter_for_server_instance_configs(self, config: Any) -> list[Any]:
            return []

        def detect_and_report_almost_servers(self, config: Any) -> list[Any]:
            return []

        def raise_on_unsupported_model_pairings(self, config: Any) -> None:
            pass

    policy = {"policy_base_url": _TAP, "policy_api_key": "none", "policy_model_name": "policy"}
    model = {"policy_model": {MODELS: {"vllm_model": {"entrypoint": "app.py"}}}}
    given = OmegaConf.create({**policy, **model, **overrides, "config_paths": [str(_config_files()[domain])]})
    options = {"skip_load_from_cli": True, "skip_load_from_dotenv": True, "offline": True}
    return Parser().parse(GlobalConfigDictParserConfig(initial_global_config_dict=given, **options))


def _prepared(environment: Environment, dataset: Json, cache: Path) -> Path:
    """Runs a benchmark's own script once. It writes beside itself, so it runs from a copy."""
    script = _find(dataset["prepare_script"])
    target = cache / Path(dataset["jsonl_fpath"]).relative_to(Path(dataset["jsonl_fpath"]).anchor)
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
                    ) from None
                shutil.copyfile(made, Path(draft, "rows"))
                Path(draft, "rows").replace(target)
    return target


def _own_dataset(environment: Environment, cache: Path) -> tuple[Json, Path]:
    for purpose in ("benchmark", "validation", "example"):
        for dataset in (each for each in environment.datasets(environment.agent) if each.get("type") == purpose):
            if (path := _find(dataset["jsonl_fpath"])).exists():
                return dataset, path
            if dataset.get("prepare_script"):
                return dataset, _prepared(environment, dataset, cache)
    raise RefusedError(f"Gym ships no data for {environment.domain}. Name a JSONL file in data.")


def _checked(environment: Environment, dataset: Json, source: str, lines: list[tuple[int, Json]]) -> Iterator[Json]:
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
                Request.model_validate(row[place])
        except KeyError as error:
            raise RefusedError(f"{source}: line {number}: {error.args[0]}. Mend that row.") from None
        except pydantic.ValidationError as error:
            problem = max(error.errors(), key=lambda each: len(each["loc"]))
            field = ".".join(filter(None, [place, *(str(part) for part in problem["loc"] if str(part).isidentifier())]))
            raise RefusedError(f"{source}: line {number}: {field}: {problem['msg']}. Mend that row.") from None
        yield row


def _describe(domain: str, order: Json) -> Json:
    environment = Environment(domain, order["config"])
    if not order["attached"]:
        environment.require_no_ray()
        if "agent" not in environment.parties:
            raise RefusedError(
                f"{environment.agent} has no model_server, so it would not call the arms. Set one in gym_config."
            )
    if given := order["data"].get(domain):
        benchmarks = (each for each in environment.datasets(environment.agent) if each.get("type") == "benchmark")
        dataset, source, lines = {**next(benchmarks, {}), "type": "given"}, given["source"], given["lines"]
    else:
        dataset, path = _own_dataset(environment, Path(order["cache"], importlib.metadata.version("nemo-gym")))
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
        "code": [str(environment.folder(name)) for name in environment.servers],
    }


def describe(order: Json) -> Json:
    if unknown := next((domain for domain in order["domains"] if domain not in _config_files()), None):
        return {"unknown": unknown, "known": sorted(_config_files())}
    try:
        domains = {domain: _describe(domain, order) for domain in order["domains"]}
    except RefusedError as error:
        return {"refused": str(error)}
    return {"version": importlib.metadata.version("nemo-gym"), "domains": domains}


def _name_episodes() -> None:
    """Makes every request between Gym's servers carry its episode, and sends the models' calls to that one's line."""
    import uvicorn
    from nemo_gym import openai_utils, server_utils
    from nemo_gym.base_responses_api_agent import SimpleResponsesAPIAgent
    from nemo_gym.rollout_correlation import current_rollout_id

    run, send, ask_model = uvicorn.run, server_utils._request_with_retries, openai_utils.request

    def run_naming(app: Any, **options: Any) -> None:
        async def named(scope: Json, receive: Any, respond: Any) -> None:
            _episode.set(dict(scope.get("headers", ())).get(_HEADER.encode(), b"").decode() or None)
            await app(scope, receive, respond)

        run(named, **options)

    async def send_named(method: str, url: str, **options: Any) -> Any:
        if (episode := _episode.get()) and str(url).startswith("http://127.0.0.1:"):
            options["headers"] = {**(options.get("headers") or {}), _HEADER: episode}
        return await send(method, url, **options)

    async def ask_tap(*, url: str, **options: Any) -> Any:
        if url.startswith(_TAP):
            # An agent that hands its model's address to another program names the episode in that address.
            if not (episode := _episode.get() or current_rollout_id()):
                raise RuntimeError("a model was called outside any rollout, so the call belongs to no episode")
            line, models = json.loads(base64.urlsafe_b64decode(episode + "=="))
            url = f"{line}/{url.removeprefix(_TAP)}"
            options["json"]["model"] = models[url.removeprefix(line).split("/")[1]]
        return await ask_model(url=url, **options)

    uvicorn.run, server_utils._request_with_retries, openai_utils.request = run_naming, send_named, ask_tap
    SimpleResponsesAPIAgent._capture_correlation_enabled = lambda self: True


def _deployment(environment: Environment, ports: list[int], order: Json) -> Json:
    """Gym's whole configuration. The agent has the first port."""
    limits = environment.servers[environment.agent][2]
    if order["max_steps_given"] or not limits.get("max_steps"):
        limits["max_steps"] = order["max_steps"]
    policy = {"sampling_overrides": order["sampling"], **environment.written["policy_model"][MODELS]["vllm_model"]}
    for party in environment.parties:
        # By default Gym sends earlier reasoning under two names at once, which SMG 1.13 refuses.
        usual = {
            "return_token_id_information": False,
            "uses_reasoning_parser": True,
            "reasoning_field": "reasoning_content",
        }
        address = {"entrypoint": "app.py", "base_url": f"{_TAP}{party}/v1", "api_key": "none", "model": party}
        own = policy if party == "agent" else {}
        environment.servers[f"abgate_{party}"] = (MODELS, "vllm_model", usual | own | address)
    config = {name: value for name, value in environment.written.items() if not isinstance(value, dict)}
    config |= {"dry_run": False, "head_server": {"host": "127.0.0.1", "port": 1}}
    for (name, (kind, implementation, own)), port in zip(environment.servers.items(), ports, strict=True):
        # More workers would be new interpreters, without our changes.
        config[name] = {kind: {implementation: {**own, "host": "127.0.0.1", "port": port, "num_workers": None}}}
    return config


def _become(environment: Environment, name: str, config: Json) -> NoReturn:
    try:
        os.environ.update(NEMO_GYM_CONFIG_DICT=json.dumps(config), NEMO_GYM_CONFIG_PATH=name)
        from nemo_gym.global_config import get_global_config_dict

        get_global_config_dict()
        script = environment.folder(name) / environment.servers[name][2]["entrypoint"]
        os.chdir(environment.folder(name))
        sys.path.insert(0, str(script.parent))
        runpy.run_path(str(script), run_name="__main__")
    except BaseException:
        traceback.print_exc()
    sys.stderr.flush()
    os._exit(1)


def serve(order: Json) -> NoReturn:
    """Imports once and forks for each server, which costs a fifth of a process each. It ends when any of them does."""
    _name_episodes()
    importlib.import_module(f"{MODELS}.vllm_model.app")
    importlib.import_module("nemo_gym.base_resources_server")
    gc.freeze()
    children = {}
    for domain, ports in order["ports"].items():
        environment = Environment(domain, order["config"])
        config = _deployment(environment, ports, order)
        for name in environment.servers:
            children[os.fork() or _become(environment, name, config)] = name
    pid, status = os.wait()
    print(f"{children[pid]} ended with {os.waitstatus_to_exitcode(status)}", flush=True)
    os._exit(1)


if __name__ == "__main__":
    sys.meta_path.insert(0, _NoRay())
    if sys.argv[1] == "serve":
        serve(json.loads(os.environ.pop("ABGATE_GYM")))
    # Gym and the benchmarks' scripts print, so the answer gets a descriptor of its own.
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        json.dump(describe(json.load(sys.stdin)), answer)
