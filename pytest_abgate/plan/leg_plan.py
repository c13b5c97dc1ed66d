"""The plan of a leg: its checked keys, its suite and tasks, what is scripted, and what stands behind each arm."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.judge.catalogue import FaultCatalogue
from pytest_abgate.legs.file import Raw, overlay, parse_override, read_legs, smoke
from pytest_abgate.legs.schema import Arm, Leg, Simulator
from pytest_abgate.legs.validation import resolve
from pytest_abgate.limits import require_playable_size
from pytest_abgate.models import weights
from pytest_abgate.models.stand_in import StandIn, stand_in
from pytest_abgate.plan.registry import Registry, load_registry
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.plan.tokens import TokenPlan, plan_tokens
from pytest_abgate.records import SIMULATORS, MatrixCell, PairKey, Party, Role
from pytest_abgate.stacks.kind import Kind
from pytest_abgate.stacks.scripting import has_builtin_worker
from pytest_abgate.store.secrets import Secrets
from pytest_abgate.suites import sample
from pytest_abgate.suites.conformance.case import read_cases
from pytest_abgate.suites.protocol import Catalog, Suite, Task
from pytest_abgate.wire import WIRES

SCRIPTED = "scripted"
"""The `model` with which a leg asks for a scripted simulator."""


Backend = Literal["weights", "scripted", "playback", "external"]
"""What answers: weights that we load, the scripted model, recorded tokens, or a model that is not in our hands."""
WantedGpus = tuple[int, ...] | int
"""The numbers of the GPUs that a leg lists, or how many of them to pick."""


@dataclass(frozen=True)
class LegTasks:
    """A suite's catalog, with the part of it that a leg's cap keeps."""

    catalog: Catalog
    by_key: dict[tuple[str, str], Task]
    """The tasks within the cap, in order, by domain and id."""
    pairs: list[PairKey]

    @classmethod
    def of(cls, leg: Leg, catalog: Catalog) -> "LegTasks":
        kept = [task for tasks in catalog.tasks.values() for task in sample.capped(tasks, leg.tasks, leg.sample)]
        by_key = {(task.domain, task.id): task for task in kept}
        require_playable_size(len(by_key), leg.trials)
        pairs = [PairKey(*key, trial) for key in by_key for trial in range(leg.trials)]
        return cls(catalog, by_key, [key for key in pairs if catalog.only_pairs is None or key in catalog.only_pairs])

    @property
    def parties(self) -> set[Party]:
        """The parties that at least one of the tasks calls."""
        return {party for task in self.by_key.values() for party in task.parties}


@dataclass(frozen=True)
class Scripting:
    """How much of a run the scripted model stands in for."""

    everything: bool
    """Whether the whole run is scripted, so that it needs no GPU, key or download."""
    arms: bool
    """Whether scripted tokens take the place of weights, in every arm whose kind allows that."""
    frontends_only: bool
    """Whether only the frontends are under test, so that a gateway may get the built-in worker as its engine."""
    simulators: dict[Party, Simulator | None]
    """The model that plays the user and the one that plays the judge, or None for the scripted model."""


@dataclass(frozen=True)
class ArmPlan:
    """One arm of a run: its keys, its kind, its backend, and the GPUs and nodes that it takes."""

    arm: Arm
    kind: Kind[Any]
    backend: Backend
    gpus: WantedGpus
    nodes: int

    @property
    def stand_in(self) -> StandIn | None:
        """The generated model folder that takes the place of weights. A router's scripted models need none."""
        needs_folder = self.kind.loads_weights or self.kind.always_scripted
        return stand_in(self.arm) if self.backend == "scripted" and needs_folder else None

    def source(self, fetched: Path | None = None) -> str:
        """Return what the arm's server is told to load. `fetched` is the folder of the weights, if downloaded."""
        if self.backend == "playback":
            return str(fetched or "RECORDED_MODEL")
        if generated := self.stand_in:
            return str(generated.folder)
        find = weights.on_disk if self.backend == "weights" else weights.staged
        return str(fetched or find(self.arm) or self.arm.model)

    @property
    def uses(self) -> tuple[str, ...]:
        """The arm's keys that reach its server in this run, and that advice may therefore name."""
        return tuple(key for key in self.kind.uses if self.gpus or key not in ("tp", "gpu_memory_utilization"))


@dataclass(frozen=True, eq=False)
class LegPlan:
    """What will run: a checked leg, with everything that follows from its keys. Nothing has been started for it."""

    request: LegRequest
    leg: Leg
    cell: MatrixCell | None
    """The leg's place in a matrix, if it has one."""
    suite: Suite[Any]
    faults: FaultCatalogue
    scripting: Scripting
    tokens: TokenPlan
    arms: Mapping[Role, ArmPlan]
    _list_tasks: Callable[[], LegTasks]

    @classmethod
    def load(cls, request: LegRequest, plugins: Iterable[object] = ()) -> "LegPlan":
        """Plan a leg with the kinds, suites and faults of its folder, and of pytest's `plugins`."""
        return cls.of(request, load_registry(request.file, plugins))

    @classmethod
    def of(cls, request: LegRequest, registry: Registry) -> "LegPlan":
        table, cell = _merged_table(request, registry)
        with request.placing_errors():
            leg = _validated_leg(table, request, registry)
        suite = registry.suites[leg.suite]
        kinds = {role: registry.kinds[arm.kind].for_arm(arm) for role, arm in leg.arms.items()}
        with request.placing_errors():
            if not suite.checks_engines and any(kind.is_reference for kind in kinds.values()):
                raise InputError('a reference arm only samples and scores token ids. Set suite = "logprobs".')
            leg, kinds = suite.fitted(leg, kinds, scripted=request.scripted or leg.scripted)
        scripting = _decide_scripting(leg, suite, kinds.values(), asked=request.scripted)
        with request.placing_errors():
            tokens = plan_tokens(leg, suite, kinds)
        arms = {
            role: _plan_frontend(arm, kinds[role]) if role in tokens.idle else _plan_arm(arm, kinds[role], scripting)
            for role, arm in leg.arms.items()
        }
        list_tasks = functools.cache(lambda: LegTasks.of(leg, suite.catalog(leg)))
        return cls(request, leg, cell, suite, registry.faults, scripting, tokens, arms, list_tasks)

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple(self.arms)

    @property
    def players(self) -> tuple[Role, ...]:
        """The arms that play episodes."""
        return tuple(role for role in self.roles if role not in self.tokens.idle)

    @property
    def started(self) -> tuple[Role, ...]:
        """The arms that a run starts or attaches to, either to play or to be cross-checked."""
        return tuple(role for role, plan in self.arms.items() if not plan.kind.is_recorded)

    @property
    def live_players(self) -> tuple[Role, ...]:
        """The arms that play in this run, and whose episodes are not taken from an earlier one."""
        return tuple(role for role in self.players if role in self.started)

    @property
    def in_turn(self) -> tuple[Role, ...]:
        """The order in which the arms of a sequential leg run."""
        return self.roles[::-1] if self.suite.checks_engines else self.roles

    def as_frontends(self) -> "LegPlan":
        """Return this leg as the cross-check runs it, with each arm's frontend over recorded tokens."""
        scripting = dataclasses.replace(self.scripting, everything=True, arms=True)
        arms = {role: _plan_frontend(each.arm, each.kind) for role, each in self.arms.items()}
        return dataclasses.replace(self, scripting=scripting, arms=arms)

    def as_players(self) -> "LegPlan":
        """Return this leg as it would run if every arm played."""
        arms = {role: _plan_arm(each.arm, each.kind, self.scripting) for role, each in self.arms.items()}
        return dataclasses.replace(self, tokens=TokenPlan(), arms=arms)

    @property
    def tasks(self) -> LegTasks:
        """The leg's tasks. They are listed only when they are first needed, since that takes the suite's harness."""
        with self.request.placing_errors():
            return self._list_tasks()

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
    if request.recording:
        # A check of the engines takes its prompts from the recording. Any other leg becomes a check of its frontends.
        chosen = _suite_of(functools.reduce(overlay, layers, table), registry)
        suite = chosen.name if chosen and chosen.checks_engines else "recorded"
        layers.append({"suite": suite, "recording": str(request.recording)})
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


def _validated_leg(table: Raw, request: LegRequest, registry: Registry) -> Leg:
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


def _decide_scripting(leg: Leg, suite: Suite[Any], kinds: Iterable[Kind[Any]], *, asked: bool) -> Scripting:
    """Decide what the scripted model plays.

    `asked` says that `--leg-scripted` was given. Beside a `scripted` arm, real weights make no sense, so none are
    loaded.
    """
    everything = asked or leg.scripted or suite.always_scripted
    has_scripted_arm = any(kind.always_scripted for kind in kinds)
    arms = everything or has_scripted_arm
    simulators: dict[Party, Simulator | None] = {}
    for party in SIMULATORS:
        given: Simulator = getattr(leg, party)
        has_own_endpoint = bool(given.url or given.api_key_env)
        is_scripted = everything or (not has_own_endpoint and (arms or given.model == SCRIPTED))
        simulators[party] = None if is_scripted else given
    frontends_only = has_scripted_arm or (suite.always_scripted and has_builtin_worker())
    return Scripting(everything, arms, frontends_only, simulators)


def _plan_arm(arm: Arm, kind: Kind[Any], scripting: Scripting) -> ArmPlan:
    """Work out one arm's plan from its keys, and from how much of the run is scripted."""
    backend: Backend = "weights" if kind.loads_weights else "external"
    if scripting.arms and kind.can_be_scripted(arm):
        backend = "scripted"
    # A `scripted` arm that lists GPUs takes their locks, which lets a host's set-up be tried without any weights.
    is_replaced = backend == "scripted" and (kind.loads_weights or scripting.everything)
    gpus: WantedGpus = arm.gpus_per_node if arm.gpus == "auto" else arm.gpus
    if is_replaced or arm.device == "cpu" or not arm.gpus_needed:
        gpus = ()
    spans_nodes = kind.spans_nodes and backend != "scripted" and arm.device != "cpu"
    return ArmPlan(arm, kind, backend, gpus, arm.nodes if spans_nodes else 1)


def _plan_frontend(arm: Arm, kind: Kind[Any]) -> ArmPlan:
    """The plan of an arm whose frontend runs over recorded tokens, on the CPU of this host."""
    return ArmPlan(arm, kind, "playback", gpus=(), nodes=1)
