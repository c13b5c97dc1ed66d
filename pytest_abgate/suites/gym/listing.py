"""The keys of a gym leg, and what the Gym of its `harness_venv` says about its domains, without starting a server."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, JsonValue, model_validator

from pytest_abgate.errors import InputError, refuse_misspelt, suggest
from pytest_abgate.files import read_objects
from pytest_abgate.host.environment import inherited
from pytest_abgate.host.places import cache_dir
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import ROLES, Party, Record, Role
from pytest_abgate.store.secrets import written_key
from pytest_abgate.suites.harness import code_refusal, environment_for, python_of, version_in

_REMEDY = "Set harness_venv to an environment with nemo-gym 0.7, which needs Python 3.13.14 or later."


class GymLeg(Leg):
    """A leg with the keys of the gym suite."""

    only_locate = ("data", "agents", "gym_root")
    domains: v.Words = ("mcqa",)
    data: dict[str, v.Location] = {}
    agents: dict[str, dict[Role, v.Origin]] = {}
    gym_root: v.Location = Field(".", validate_default=True)
    gym_config: dict[str, JsonValue] = {}

    @model_validator(mode="before")
    @classmethod
    def _by_domain(cls, table: dict[str, Any]) -> dict[str, Any]:
        """File `data` and `agents` under the domain, where a leg with one domain has not named it again."""
        domains = v.commas(table.get("domains", cls.model_fields["domains"].default))
        if not isinstance(domains, list | tuple) or len(domains) != 1:
            return table
        data, agents = table.get("data"), table.get("agents")
        short = {
            "data": isinstance(data, str | Path),
            "agents": isinstance(agents, dict) and agents.keys() & set(ROLES),
        }
        return table | {key: {str(domains[0]).strip(): table[key]} for key, is_short in short.items() if is_short}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if place := written_key(self.gym_config):
            raise ValueError(f'gym_config.{place} holds a key. Write "${{oc.env:NAME}}", and pass NAME in harness_env')
        refuse_misspelt("data", self.data, self.domains)
        if not self.agents:
            return self
        for domain in self.domains:
            for role, arm in self.arms.items():
                if role not in self.agents.get(domain, {}):
                    raise ValueError(f"agents.{domain}.{role} is missing. Give each arm's agent its URL")
                if not getattr(arm, "url", None):
                    raise ValueError(f"with agents, your Gym calls the {role} by itself, so that arm needs a url")
        return self


class Domain(Record):
    """One Gym environment: its rows, and what its servers need."""

    source: str
    purpose: str = "given"
    """Where the rows come from: `given` by the leg, or Gym's own `benchmark`, `validation` or `example` data.

    In a survey it may also be `unprepared`.
    """
    lines: list[tuple[int, Any]]
    """The line number and the content of each row, with any prompt applied."""
    verifier: str = ""
    parties: tuple[Party, ...] = ("agent",)
    ports: int = 0
    """The number of servers that the environment has."""
    config: Any = None
    code: tuple[Path, ...] = ()
    uses_a_sandbox: bool = False
    runs_code: str | None = None
    """Why we think that its servers may run the model's text as code, if we do."""
    repeats: bool = True
    """Whether the same row poses the same task each time."""


class Listing(NamedTuple):
    """The version of Gym, and the leg's domains by name."""

    version: str
    domains: dict[str, Domain]
    refused: Mapping[str, str] = {}
    """Why each other domain cannot run, with the remedy."""


def worker_command(leg: GymLeg, action: str) -> tuple[str, ...]:
    """Build the command that runs our worker in Gym's interpreter. `action` is `describe` or `serve`."""
    return (str(python_of(leg.harness_venv)), "-P", str(Path(__file__).with_name("worker") / "main.py"), action)


def worker_environment(leg: GymLeg, environment: Mapping[str, str]) -> dict[str, str]:
    roots = filter(None, (str(leg.gym_root), environment.get("NEMO_GYM_EXTRA_ROOTS")))
    # Gym would otherwise keep the hub's files in the working folder.
    hub = environment.get("HF_HOME") or str(cache_dir().with_name("huggingface"))
    caches = {"HF_HOME": hub, "HF_DATASETS_CACHE": f"{hub}/datasets"}
    quiet = {"NEMO_GYM_OTEL_ENABLED": "0", "RAY_ENABLE_AUTO_CONNECT": "0"}
    return environment_for(leg, {**caches, **environment, **quiet, "NEMO_GYM_EXTRA_ROOTS": os.pathsep.join(roots)})


def listing(leg: GymLeg, *, survey: bool = False) -> Listing:
    """Describe the leg's domains, or in a `survey` all that Gym has."""
    given = {name: leg.data[name] for name in leg.domains if name in leg.data}
    data = {name: Domain(source=str(path), lines=read_objects(path)) for name, path in given.items()}
    if leg.agents and not leg.harness_venv:
        if absent := next((name for name in leg.domains if name not in data), None):
            raise InputError(f"data.{absent} is missing. Name its rows, or set harness_venv to use those of Gym.")
        return Listing("unknown", data)
    version = version_in(leg.harness_venv, "nemo-gym", _REMEDY)
    if not version.startswith("0.7."):
        raise InputError(f"harness_venv has nemo-gym {version}. {_REMEDY}")
    job = {
        "domains": leg.domains,
        "data": {name: {"source": each.source, "lines": each.lines} for name, each in data.items()},
        "config": leg.gym_config,
        "survey": survey,
        "attached": bool(leg.agents),
        "cache": str(cache_dir() / "gym"),
    }
    environment = worker_environment(leg, inherited(()))
    done = subprocess.run(
        worker_command(leg, "describe"), input=json.dumps(job).encode(), env=environment, capture_output=True
    )
    if done.returncode:
        said = [line for line in done.stderr.decode(errors="replace").splitlines() if line[:1].strip()]
        raise InputError(f"Gym could not read its configuration: {said[-1] if said else 'no reason'}. See gym_config.")
    answer = json.loads(done.stdout)
    refused = answer["refused"] | {name: _unknown(name, answer["known"]) for name in answer["unknown"]}
    domains = {}
    for name, described in answer["domains"].items():
        domain = Domain(**described)
        if domain.runs_code and not leg.allow_code_execution:
            refused[name] = code_refusal("it", domain.runs_code)
        else:
            domains[name] = domain
    return Listing(answer["version"], domains, refused)


def _unknown(name: str, known: Sequence[str]) -> str:
    if configs := [each for each in known if each.startswith(f"{name}/")]:
        return f"it has several configs. Choose one of {', '.join(configs)}."
    return f'domain "{name}" is unknown to Gym. {suggest(name, known, "`abgate domains` lists its names.")}'
