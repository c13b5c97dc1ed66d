"""A domain's name, and its config as Gym's own parser resolves it, with our model servers in place."""

import functools
import re
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
MODELS, AGENTS, RESOURCES = "responses_api_models", "responses_api_agents", "resources_servers"
TAP = "http://127.0.0.1:1/"
"""Where Gym's model servers think that their endpoint is. Each request is redirected to its episode's channel."""
MODEL_CODE = runpy.run_path(str(Path(__file__).parents[2] / "model_code.py"))

_DECLARES_A_BENCHMARK = re.compile(r"\btype: *[\"']?benchmark\b")


class RefusedError(Exception):
    """A domain cannot be run. The message is written for the user."""


class NoAgentError(RefusedError):
    """A config has no agent, and so is no whole environment."""


def find(relative: str | Path) -> Path:
    """Resolve a path as Gym does, under the user's folders or Gym's own."""
    import nemo_gym

    return Path(nemo_gym._resolve_under_cwd_or_install(relative))


class Environment:
    """One agent, and the servers that it depends on."""

    def __init__(self, domain: str, overrides: Json) -> None:
        from omegaconf import OmegaConf

        self.domain = domain
        self._config = _parsed(domain, overrides)
        self.written: Json = OmegaConf.to_container(self._config)
        """The configuration with each `${...}` left as written, so that it holds no key from the environment."""
        self._instances: dict[str, Any] = {
            name: (kind, *next(iter(table[kind].items())))
            for name, table in self.written.items()
            for kind in (MODELS, AGENTS, RESOURCES)
            if isinstance(table, dict) and isinstance(table.get(kind), dict) and table[kind]
        }
        agents = [name for name, (kind, _, _) in self._instances.items() if kind == AGENTS]
        if not agents:
            raise NoAgentError(f"{domain} has no agent. Name a config that has one; `abgate domains` lists them.")
        self.agent = max(agents, key=lambda name: (self._has(name, "benchmark"), bool(self.datasets(name))))
        self.parties: set[str] = set()
        self.servers: dict[str, tuple[str, str, Json]] = {}
        self._include(self.agent)

    def owner(self, agent: str) -> str:
        """Name the server whose schema the agent's rows follow."""
        name = (self._instances[agent][2].get("resources_server") or {}).get("name")
        return str(name) if name in self._instances else agent

    def datasets(self, agent: str) -> list[Json]:
        return list(
            self._instances[agent][2].get("datasets") or self._instances[self.owner(agent)][2].get("datasets") or ()
        )

    def _has(self, agent: str, purpose: str) -> bool:
        return any(each.get("type") == purpose for each in self.datasets(agent))

    def _include(self, name: str) -> None:
        """Add a server and all that it refers to, and point its references to models at our model servers."""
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
            if kind == AGENTS and field == "model_server":
                party = "agent"
            else:
                party = "user" if re.search("user|simulat|customer", field) else "judge"
            reference["name"] = f"abgate_{party}"
            self.parties.add(party)

    def folder(self, name: str) -> Path:
        kind, implementation, settings = self.servers[name]
        entrypoint = str(settings["entrypoint"])
        return find(Path(kind, implementation, entrypoint)).parents[entrypoint.count("/")]

    def entrypoint(self, name: str) -> Path:
        return self.folder(name) / str(self.servers[name][2]["entrypoint"])


def _references(value: Any, field: str = "") -> Iterator[tuple[str, Json]]:
    """Yield each reference to another server in a server's settings, with the field that holds it."""
    if isinstance(value, dict) and value.get("type") in (MODELS, AGENTS, RESOURCES) and "name" in value:
        yield field, value
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _references(each, str(key))
    elif isinstance(value, list):
        for each in value:
            yield from _references(each, field)


def _parsed(domain: str, overrides: Json) -> Any:
    from nemo_gym.global_config import GlobalConfigDictParser, GlobalConfigDictParserConfig
    from omegaconf import OmegaConf

    class Parser(GlobalConfigDictParser):  # type: ignore[misc]
        """Gym's parser without its checks of model servers, all of which we replace."""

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

    policy = {"policy_base_url": TAP, "policy_api_key": "none", "policy_model_name": "policy"}
    model = {"policy_model": {MODELS: {"vllm_model": {"entrypoint": "app.py"}}}}
    given = OmegaConf.create({**policy, **model, **overrides, "config_paths": [str(config_files()[domain])]})
    options = {"skip_load_from_cli": True, "skip_load_from_dotenv": True, "offline": True}
    return Parser().parse(GlobalConfigDictParserConfig(initial_global_config_dict=given, **options))


@functools.cache
def config_files() -> dict[str, Path]:
    """Find Gym's configs, by domain name. Benchmarks win over environments, and the user's folder over Gym's.

    A server's config can always be named as `server/config`, and an environment as `environments/name`.
    """
    import nemo_gym

    found: dict[str, Path] = {}
    for root in nemo_gym.component_search_roots():
        for name, path in (*_benchmarks(root / "benchmarks"), *_servers(root), *_environments(root)):
            found.setdefault(name, path)
    # A folder that has no config of its own name still names its only one.
    for folder in {name.partition("/")[0] for name in found} - found.keys():
        if len(paths := {path for name, path in found.items() if name.startswith(f"{folder}/")}) == 1:
            found[folder] = paths.pop()
    return found


def shortest_names() -> list[str]:
    """One name for each config."""
    by_path = {path: name for name, path in sorted(config_files().items(), key=lambda item: -len(item[0]))}
    return sorted(by_path.values())


def _benchmarks(folder: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.glob("**/*.yaml")):
        relative = path.relative_to(folder).with_suffix("")
        if path.name == "config.yaml":
            yield from ((str(name), path) for name in (relative.parent, relative))
        elif path.name != "manifest.yaml" and len(_DECLARES_A_BENCHMARK.findall(path.read_text())) == 1:
            yield str(relative), path
            if path.stem == relative.parts[0]:
                yield path.stem, path


def _servers(root: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(root.glob("resources_servers/*/configs/*.yaml")):
        server = path.parents[1].name
        yield f"{server}/{path.stem}", path
        if path.stem == server:
            yield server, path


def _environments(root: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(root.glob("environments/**/config*.yaml")):
        relative = path.relative_to(root / "environments").with_suffix("")
        name = relative.parent if path.stem == "config" else relative
        yield from ((f"{prefix}{name}", path) for prefix in ("", "environments/"))
