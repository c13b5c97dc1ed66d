"""The Switchyard router, 0.3: hosted from its wheel, built from a checkout, or attached by URL, and its own counts."""

import copy
import hashlib
import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import JsonValue, ValidationInfo, field_validator, model_validator

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.host.places import cached_file
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.host.programs import own_program
from pytest_abgate.legs import values as v
from pytest_abgate.legs.file import ROUTES_FILE, merge, read_toml
from pytest_abgate.legs.schema import Arm
from pytest_abgate.records import ModelCounts, Routing
from pytest_abgate.stacks.kind import Kind, Launch, Place, RouterReading, Step, local_url
from pytest_abgate.stacks.scripting import script_environment
from pytest_abgate.store.secrets import written_key

_QUIET = {"OTEL_SDK_DISABLED": "true", "RUST_LOG": "warn"}


class SwitchyardArm(Arm):
    """The keys of a `switchyard` arm. Its `route` is the model that requests name."""

    route: v.Word
    routes: dict[str, JsonValue] | None = None
    url: v.Url | None = None
    checkout: v.Location | None = None
    gateway_command: v.Arguments = ()

    @model_validator(mode="before")
    @classmethod
    def _route_is_the_model(cls, table: dict[str, Any]) -> dict[str, Any]:
        return {**table, "model": table.get("route") or "unknown"}

    @field_validator("routes", mode="before")
    @classmethod
    def _read(cls, routes: Any, info: ValidationInfo) -> Any:
        if isinstance(routes, str):
            routes = {ROUTES_FILE: routes}
        if isinstance(routes, dict) and isinstance(file := routes.get(ROUTES_FILE), str):
            changes = {key: value for key, value in routes.items() if key != ROUTES_FILE}
            try:
                routes = merge(read_toml(Path(v.located(file, info)), file), changes)
            except InputError as error:
                raise ValueError(f"names {str(error).rstrip('.')}") from None
        if place := written_key(routes):
            raise ValueError(f"would write the key in {place} into the run's folder. Use its api_key_env")
        return routes

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(map(bool, (self.url, self.checkout, self.gateway_command))) > 1:
            raise ValueError("has more than one of url, checkout and gateway_command. Keep one")
        if not self.url and self.routes is None:
            raise ValueError("needs routes, a file or a table, or the url of a running proxy")
        known = [str(route.get("id")) for route in _tables(self.routes, "routes").values()]
        if self.routes is not None and self.route not in known:
            raise ValueError(f'has no route with the id "{self.route}". {suggest(self.route, known)}')
        return self

    @property
    def gpus_needed(self) -> int:
        return 0

    @property
    def upstream_keys(self) -> list[str]:
        """The names of the variables that hold the keys of the providers that the routes call."""
        clients = _tables(self.routes, "llm_clients").values()
        return [str(client["api_key_env"]) for client in clients if "api_key_env" in client]

    @property
    def key_variables(self) -> set[str]:
        return super().key_variables | set(self.upstream_keys)

    @property
    def exclusive(self) -> str | None:
        """The URL of an attached proxy. Its stats cover all its clients, so two arms cannot use it at once."""
        return self.url and self.url.replace("//localhost", f"//{LOOPBACK}")


def _tables(routes: Any, section: str) -> dict[str, dict[str, Any]]:
    """The tables in one section of the routes, by name. Anything of another shape is left for Switchyard to refuse."""
    tables = routes.get(section) if isinstance(routes, dict) else None
    if not isinstance(tables, dict):
        return {}
    return {name: each for name, each in tables.items() if isinstance(each, dict)}


class Switchyard(Kind[SwitchyardArm]):
    """The kind that starts the Switchyard router or attaches to it, and reads the router's counts."""

    name = "switchyard"
    keys = SwitchyardArm
    hosted = True
    token_api = None
    stats_paths = ("/v1/stats", "/metrics")

    def can_be_scripted(self, arm: SwitchyardArm) -> bool:
        return not arm.url

    def launch(self, arm: SwitchyardArm, place: Place) -> Launch:
        if arm.url:
            return Launch(arm.url)
        routes, port, steps = copy.deepcopy(arm.routes or {}), place.new_port(), []
        keys = {name: f"${{{name}}}" for name in arm.upstream_keys}
        if place.scripted:
            models_port, keys = place.new_port(), {}
            argv = own_program("scripted.server", "--port", str(models_port))
            steps.append(Step("scripted", argv, models_port, script_environment(arm, place)))
            client: JsonValue = {"format": "openai_chat", "base_url": local_url(models_port), "max_retries": 0}
            routes["llm_clients"] = dict.fromkeys(_tables(routes, "llm_clients"), client)
        file = str(cached_file("routes", ".toml", tomli_w.dumps(routes)))
        if command := _own_server(arm):
            # The server listens everywhere by default.
            argv = (*command, "--config", file, "--host", LOOPBACK, "--port", str(port))
        else:
            python = str(arm.venv / "bin" / "python") if arm.venv else sys.executable
            argv = (python, "-P", str(Path(__file__).with_name("switchyard_host.py")), file, str(port))
        package = None if command else "nemo-switchyard"
        steps.append(Step("switchyard", argv, port, _QUIET | keys | arm.env, ready_path="/health", package=package))
        return Launch(local_url(port), tuple(steps))

    def models_behind(self, arm: SwitchyardArm) -> tuple[str, ...]:
        own = json.dumps([route for route in _tables(arm.routes, "routes").values() if route.get("id") == arm.route])
        targets = _tables(arm.routes, "targets")
        return tuple(str(target.get("id")) for name, target in targets.items() if json.dumps(name) in own)

    def deciding_keys(self, arm: SwitchyardArm) -> dict[str, Any]:
        """The routes that the arm does not take make no difference to it."""
        own = {name: route for name, route in _tables(arm.routes, "routes").items() if route.get("id") == arm.route}
        return super().deciding_keys(arm) | {"routes": (arm.routes or {}) | {"routes": own}}

    def hashes(self, arm: SwitchyardArm) -> Mapping[str, str]:
        routes = json.dumps(arm.routes, sort_keys=True).encode()
        return {} if arm.routes is None else {"routes": hashlib.sha256(routes).hexdigest()}

    def reading(self, pages: Mapping[str, str | None]) -> RouterReading:
        stats, metrics = (pages[path] for path in self.stats_paths)
        try:
            return RouterReading(routing_of(json.loads(stats or ""), metrics), _version_of(metrics))
        except (ValueError, LookupError, TypeError, AttributeError):
            return RouterReading(None, _version_of(metrics))


def _own_server(arm: SwitchyardArm) -> tuple[str, ...]:
    """The command of the user's own build of Switchyard. It is empty if the wheel is to be used."""
    if not arm.checkout:
        return arm.gateway_command
    # Through cargo, so that what runs is the checkout as it is now, and not an earlier build.
    return (
        "cargo",
        "run",
        "--release",
        "--manifest-path",
        str(arm.checkout / "Cargo.toml"),
        "-p",
        "switchyard-server",
        "--",
    )


def routing_of(stats: Mapping[str, Any], metrics: str | None) -> Routing:
    """Build the router's counts from its parsed `/v1/stats` and the text of its `/metrics`."""
    routed = stats["routing_overhead"]["count"]
    # routing_fallbacks stays 0 when a model fails, but total_requests counts the second call.
    second_calls = min(stats["total_requests"] - routed, stats["total_errors"])
    return Routing(
        models=_models(stats),
        classifiers=_models(stats.get("classifier") or {}),
        requests=routed,
        overhead_seconds=stats["routing_overhead"]["total_ms"] / 1000,
        fallbacks=max(second_calls, sum((stats.get("routing_fallbacks") or {}).values())),
        fail_opens=_counter(metrics, "classifier_fail_open_total"),
        failed_attempts=_counter(metrics, r'upstream_attempts_total.*outcome="\w+_error"'),
        retried=_counter(metrics, "router_retry_recovered_total"),
    )


def _counter(metrics: str | None, pattern: str) -> int | None:
    """Sum the metrics that match, or return None without `metrics`. A counter that is still 0 may be absent."""
    values = re.findall(rf"^switchyard_{pattern}.* (\S+)$", metrics or "", re.MULTILINE)
    return None if metrics is None else round(sum(map(float, values)))


def _version_of(metrics: str | None) -> str | None:
    found = re.search(r'^switchyard_build_info\{.*?\bversion="([^"]+)"', metrics or "", re.MULTILINE)
    return found[1] if found else None


def _models(stats: Mapping[str, Any]) -> dict[str, ModelCounts]:
    return {
        name: ModelCounts(
            calls=each["calls"],
            errors=each["errors"],
            prompt=each["prompt_tokens"],
            completion=each["completion_tokens"],
        )
        for name, each in (stats.get("models") or {}).items()
    }
