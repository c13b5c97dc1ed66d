"""A leg as the user asked for it, with its suite and a plan for each arm."""

import copy
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.legs.file import Raw, overlay, read_legs
from pytest_abgate.legs.overrides import parse_override, smoke
from pytest_abgate.legs.schema import Leg
from pytest_abgate.legs.validation import resolve
from pytest_abgate.records import MatrixCell, Role
from pytest_abgate.resolve.arm_plan import ArmPlan, plan_arm, plan_frontend
from pytest_abgate.resolve.registry import Registry, load_registry
from pytest_abgate.resolve.request import LegRequest
from pytest_abgate.resolve.scripting import decide_scripting
from pytest_abgate.resolve.tasks import LegTasks
from pytest_abgate.resolve.tokens import TokenPlan, plan_tokens
from pytest_abgate.store.secrets import Secrets
from pytest_abgate.suites.conformance.case_file import read_cases
from pytest_abgate.suites.protocol import Suite
from pytest_abgate.wire import WIRES


class ResolvedLeg:
    """A checked leg, with everything that follows from its keys. Nothing has been started for it."""

    def __init__(self, request: LegRequest, registry: Registry) -> None:
        table, self.cell = _merged_table(request, registry)
        """The leg's place in a matrix, if it has one."""
        with request.placing_errors():
            self.leg = _checked(table, request, registry)
        self.request = request
        self.suite: Suite[Any] = registry.suites[self.leg.suite]
        self.faults = registry.faults
        kinds = {role: registry.kinds[arm.kind].for_arm(arm) for role, arm in self.leg.arms.items()}
        self.scripting = decide_scripting(self.leg, self.suite, kinds.values(), asked=request.scripted)
        with request.placing_errors():
            self.tokens = plan_tokens(self.leg, self.suite, kinds)
        self.plans: dict[Role, ArmPlan] = {
            role: plan_frontend(arm, kinds[role])
            if role in self.tokens.idle
            else plan_arm(arm, kinds[role], self.scripting)
            for role, arm in self.leg.arms.items()
        }

    @classmethod
    def load(cls, request: LegRequest, plugins: Iterable[object] = ()) -> "ResolvedLeg":
        """Resolve a leg with the kinds, suites and faults of its folder, and of pytest's `plugins`."""
        return cls(request, load_registry(request.file, plugins))

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple(self.plans)

    @property
    def players(self) -> tuple[Role, ...]:
        """The arms that play episodes."""
        return tuple(role for role in self.roles if role not in self.tokens.idle)

    @property
    def started(self) -> tuple[Role, ...]:
        """The arms that a run starts or attaches to, either to play or to be cross-checked."""
        return tuple(role for role, plan in self.plans.items() if not plan.kind.is_recorded)

    @property
    def live_players(self) -> tuple[Role, ...]:
        """The arms that play in this run, and whose episodes are not taken from an earlier one."""
        return tuple(role for role in self.players if role in self.started)

    def as_frontends(self) -> "ResolvedLeg":
        """Return this leg as the cross-check runs it, with each arm's frontend over recorded tokens."""
        changed = copy.copy(self)
        changed.scripting = dataclasses.replace(self.scripting, everything=True, arms=True)
        changed.plans = {role: plan_frontend(plan.arm, plan.kind) for role, plan in self.plans.items()}
        return changed

    def as_players(self) -> "ResolvedLeg":
        """Return this leg as it would run if every arm played."""
        changed = copy.copy(self)
        changed.tokens = TokenPlan()
        changed.plans = {role: plan_arm(plan.arm, plan.kind, self.scripting) for role, plan in self.plans.items()}
        return changed

    @functools.cached_property
    def tasks(self) -> LegTasks:
        """The leg's tasks. They are listed only when they are first needed, since that takes the suite's harness."""
        with self.request.placing_errors():
            return LegTasks.of(self.leg, self.suite.catalog(self.leg))

    @property
    def key_variables(self) -> set[str]:
        """The names of the variables that hold the keys of the arms and the simulators."""
        simulators = {each.api_key_env for each in (self.leg.user, self.leg.judge) if each.api_key_env}
        return simulators.union(*(arm.key_variables for arm in self.leg.arms.values()))

    @functools.cached_property
    def secrets(self) -> Secrets:
        """The values that must be masked in everything that the run writes."""
        tables = (self.leg.harness_env, *(arm.env for arm in self.leg.arms.values()))
        literal = [{name: value for name, value in table.items() if "${" not in value} for table in tables]
        return Secrets.among([os.environ, *literal], self.key_variables).sparing(self._identifiers())

    def _identifiers(self) -> Iterator[str]:
        """Yield the names that a run's records and reports rest on."""
        leg = self.leg
        yield from (leg.name, leg.suite, leg.runner or "", leg.user.model, leg.judge.model, *leg.domains)
        for role, arm in leg.arms.items():
            yield from (role, arm.name, arm.kind, arm.model, arm.tool_parser or "", arm.reasoning_parser or "")
        yield from self.faults
        yield from (wire.own_words for wire in WIRES.values())


def _merged_table(request: LegRequest, registry: Registry) -> tuple[Raw, MatrixCell | None]:
    """The leg's table from its file, with `--leg-smoke` and `--leg-set` on top, and its place in a matrix."""
    layers = list(map(parse_override, request.overrides))
    if request.recording:
        layers.append({"suite": "recorded", "recording": str(request.recording)})
    runners = [str(layer["runner"]) for layer in layers if "runner" in layer]
    file = read_legs(request.file, request.label, runners[-1] if runners else None)
    legs, cells = file.tables, file.cells
    if request.name in cells:
        raise InputError(
            f'{request.label}: "{request.name}" is a matrix. Run it with `abgate sweep {request.name}`, or name '
            f"one of its cells: {', '.join(cells[request.name])}."
        )
    if request.name not in legs:
        raise InputError(f'{request.label}: no leg is named "{request.name}". {suggest(request.name, legs)}')
    return _with_layers(legs[request.name], layers, request, registry), file.cell_named(request.name)


def _with_layers(table: Raw, layers: list[Raw], request: LegRequest, registry: Registry) -> Raw:
    written, final = (_suite_of(each, registry) for each in (table, functools.reduce(overlay, layers, table)))
    if final is None:
        return functools.reduce(overlay, layers, table)
    if request.smoke:
        layers.insert(0, smoke(final.smoke_domain))
    if final is not written and final.own_keys:
        table = {key: value for key, value in table.items() if key not in final.own_keys}
        of_any_suite = {key for suite in registry.suites.values() for key in suite.keys.model_fields}
        foreign = of_any_suite - final.keys.model_fields.keys()
        return {key: value for key, value in functools.reduce(overlay, layers, table).items() if key not in foreign}
    return functools.reduce(overlay, layers, table)


def _suite_of(table: Raw, registry: Registry) -> Suite[Any] | None:
    return registry.suites.get(str(table.get("suite", "tau2")).strip().lower())


def _checked(table: Raw, request: LegRequest, registry: Registry) -> Leg:
    kinds = {name: kind.keys for name, kind in registry.kinds.items()}
    suites = {name: suite.keys for name, suite in registry.suites.items()}
    leg = resolve(table, request.file.parent, kinds, suites)
    for entry in read_cases(leg.cases).known:
        if entry.fault and entry.fault not in registry.faults:
            raise InputError(f'{leg.cases}: fault "{entry.fault}" is unknown. {suggest(entry.fault, registry.faults)}')
    for name in leg.known_faults:
        if name not in registry.faults:
            raise InputError(f'known_faults has "{name}", which is no fault. {suggest(name, registry.faults)}')
    unfloored = [name for name in leg.domains if name not in leg.floors]
    if leg.baseline is None and unfloored and registry.suites[leg.suite].needs_a_floor_alone:
        raise InputError(
            f'baseline has no kind, and {unfloored[0]} has no min_score. Write baseline = {{ kind = "vllm" }}, '
            "or give a lone candidate a floor."
        )
    return leg
