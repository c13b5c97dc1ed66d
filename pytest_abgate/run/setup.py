"""A leg as the user asked for it, with its kinds, its suite and its tasks."""

import contextlib
import functools
import hashlib
import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_abgate.arms.environment import inherited
from pytest_abgate.arms.kind import Kind
from pytest_abgate.diagnose.catalogue import FAULTS
from pytest_abgate.errors import InputError, suggest
from pytest_abgate.host.places import lock_dir
from pytest_abgate.legs.file import overlay, read_legs
from pytest_abgate.legs.overrides import parse_override, smoke
from pytest_abgate.legs.resolve import resolve
from pytest_abgate.legs.schema import Leg, Simulator
from pytest_abgate.records import PairKey, Party, Role
from pytest_abgate.run.registry import Registry, load_registry
from pytest_abgate.store.secrets import Secrets
from pytest_abgate.suites import sample
from pytest_abgate.suites.suite import Catalog, Seat, Suite, Task, Warm

SCRIPTED = "scripted"
WAIT_FOR_EVER = "lock_timeout=0"
"""What a sweep sets, since its legs queue behind each other."""


@dataclass(frozen=True)
class Choice:
    """What the command line says."""

    file: Path
    name: str
    overrides: tuple[str, ...] = ()
    smoke: bool = False
    scripted: bool = False

    @property
    def label(self) -> str:
        relative = os.path.relpath(self.file)
        return str(self.file) if relative.startswith("..") else relative

    def rerun_template(self) -> str:
        """`{node}` stands for the rest of a node id, which is always safe in a shell."""
        options = ["--leg-smoke"] * self.smoke + ["--leg-scripted"] * self.scripted
        options += [word for each in self.overrides if each != WAIT_FOR_EVER for word in ("--leg-set", each)]
        return " ".join(["pytest", f"{shlex.quote(self.label)}::{self.name}::{{node}}", *map(shlex.quote, options)])


class Setup:
    def __init__(self, choice: Choice, registry: Registry) -> None:
        self.choice = choice
        layers = list(map(parse_override, choice.overrides))
        runner = next((str(layer["runner"]) for layer in reversed(layers) if "runner" in layer), None)
        legs, cells = read_legs(choice.file, choice.label, runner)
        if choice.name in cells:
            raise InputError(
                f'{choice.label}: "{choice.name}" is a matrix. Run it with `abgate sweep {choice.name}`, or name '
                f"one of its cells: {', '.join(cells[choice.name])}."
            )
        if choice.name not in legs:
            raise InputError(f'{choice.label}: no leg is named "{choice.name}". {suggest(choice.name, legs)}')
        raw = functools.reduce(overlay, layers, legs[choice.name])
        if choice.smoke and (suite := registry.suites.get(str(raw.get("suite", "tau2")).strip().lower())):
            raw = functools.reduce(overlay, [smoke(suite.smoke_domain), *layers], legs[choice.name])
        with self.placing_errors():
            self.leg: Leg = resolve(
                raw,
                choice.file.parent,
                {name: kind.keys for name, kind in registry.kinds.items()},
                {name: suite.keys for name, suite in registry.suites.items()},
            )
            if unknown := next((name for name in self.leg.known_faults if name not in FAULTS), None):
                raise InputError(f'known_faults has "{unknown}", which is no fault. {suggest(unknown, FAULTS)}')
            self.suite: Suite[Any] = registry.suites[self.leg.suite]
            unfloored = [name for name in self.leg.domains if name not in self.leg.floors]
            if self.leg.baseline is None and unfloored and not self.suite.measures_speed:
                raise InputError(
                    f'baseline has no kind, and {unfloored[0]} has no min_score. Write baseline = {{ kind = "vllm" }}, '
                    "or give a lone candidate a floor."
                )
        self.kinds: dict[Role, Kind[Any]] = {role: registry.kinds[arm.kind] for role, arm in self.leg.arms.items()}

    @classmethod
    def load(cls, choice: Choice, plugins: Iterable[object] = ()) -> "Setup":
        return cls(choice, load_registry(choice.file, plugins))

    @contextlib.contextmanager
    def placing_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            changed = " with --leg-set" if self.choice.overrides else ""
            raise InputError(f'{self.choice.label}: leg "{self.choice.name}"{changed}: {error}') from None

    @property
    def has_scripted_arm(self) -> bool:
        return any(arm.kind == SCRIPTED for arm in self.leg.arms.values())

    @property
    def wholly_scripted(self) -> bool:
        """No GPU, key or download is needed."""
        return self.choice.scripted or self.leg.scripted or self.suite.exact

    @property
    def scripted(self) -> bool:
        """Scripted tokens take the place of weights. Beside a `scripted` arm, nothing else would make sense."""
        return self.wholly_scripted or self.has_scripted_arm

    def simulator(self, party: Party) -> Simulator | None:
        """None where the scripted model plays this party."""
        given = self.leg.user if party == "user" else self.leg.judge
        own_endpoint = given.url or given.api_key_env
        if self.wholly_scripted or (not own_endpoint and (self.scripted or given.model == SCRIPTED)):
            return None
        return given

    @functools.cached_property
    def catalog(self) -> Catalog:
        with self.placing_errors():
            return self.suite.catalog(self.leg)

    @functools.cached_property
    def tasks(self) -> dict[tuple[str, str], Task]:
        """Those within the cap, in order."""
        kept = (sample.capped(tasks, self.leg.tasks, self.leg.sample) for tasks in self.catalog.tasks.values())
        return {(task.domain, task.id): task for tasks in kept for task in tasks}

    @functools.cached_property
    def pairs(self) -> list[PairKey]:
        return [PairKey(*task, trial) for task in self.tasks for trial in range(self.leg.trials)]

    @property
    def key_variables(self) -> set[str]:
        simulators = {each.api_key_env for each in (self.leg.user, self.leg.judge) if each.api_key_env}
        return simulators.union(*(arm.key_variables for arm in self.leg.arms.values()))

    @property
    def roles(self) -> tuple[Role, ...]:
        return tuple(self.leg.arms)

    def seat(self, role: Role, keys: Iterable[PairKey], logs: Path, *, hold: bool = False) -> Seat:
        tasks = list(dict.fromkeys(self.tasks[key.task_key] for key in keys))
        log = logs / f"{role}-harness.log"
        # A worker serves only the runs that would have started the same one.
        leg, catalog = self.leg, self.catalog
        same = (
            os.getuid(),
            lock_dir(),
            leg.name,
            leg.harness_venv,
            leg.harness_env,
            catalog.harness,
            catalog.fingerprints,
        )
        warm = Warm(f"abgate-harness-{hashlib.sha256(repr(same).encode()).hexdigest()[:16]}", hold)
        return Seat(role, tasks, inherited(self.key_variables), log, self.secrets.values, self.scripted, warm)

    @functools.cached_property
    def secrets(self) -> Secrets:
        tables = (self.leg.harness_env, *(arm.env for arm in self.leg.arms.values()))
        literal = [{name: value for name, value in table.items() if "${" not in value} for table in tables]
        return Secrets.among([os.environ, *literal], self.key_variables)
