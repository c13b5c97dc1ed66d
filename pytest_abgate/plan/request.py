"""What the command line says about the leg to run."""

import contextlib
import itertools
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.legs.file import parse_override
from pytest_abgate.legs.schema import Leg
from pytest_abgate.legs.typed_text import as_its_key_takes_it

WAIT_FOR_EVER = "lock_timeout=0"
"""The override that a sweep adds, since its legs queue behind each other."""
_CHOOSE_TASKS = {"suite", "domains", "tasks", "trials", "concurrency", "isl", "osl"}


def _from_here(path: Path) -> str:
    """Write a path as a user in the current folder would."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


@dataclass(frozen=True)
class LegRequest:
    """A leg's name and file, with the options that change the leg."""

    file: Path
    name: str
    overrides: tuple[str, ...] = ()
    smoke: bool = False
    scripted: bool = False
    recording: Path | None = None
    """The run that `--leg-from` names."""

    @property
    def label(self) -> str:
        """The file's name as messages give it."""
        return _from_here(self.file)

    def rerun_template(self) -> str:
        """The command that reruns a pair. `{node}` stands for the rest of its node id, which is safe in a shell."""
        options = []
        if self.smoke:
            options.append("--leg-smoke")
        if self.scripted:
            options.append("--leg-scripted")
        if self.recording:
            options += ["--leg-from", _from_here(self.recording)]
        options += self._set_options()
        return " ".join(["pytest", f"{shlex.quote(self.label)}::{self.name}::{{node}}", *map(shlex.quote, options)])

    @classmethod
    def of_rerun(cls, template: str) -> "LegRequest":
        """Read a `rerun_template` back, as far as it says which leg ran with which keys."""
        _, node, *options = shlex.split(template)
        label, name, _ = node.rsplit("::", 2)
        overrides = (value for option, value in itertools.pairwise(options) if option == "--leg-set")
        recording = next((Path(value) for option, value in itertools.pairwise(options) if option == "--leg-from"), None)
        return cls(Path(os.path.abspath(label)), name, tuple(overrides), "--leg-smoke" in options, recording=recording)

    @property
    def narrows_the_tasks(self) -> bool:
        """Whether `--leg-set` chooses domains, or caps the tasks."""
        layers = [as_its_key_takes_it(parse_override(each), Leg) for each in self.overrides]
        return any(layer.get("tasks") or layer.get("domains") for layer in layers)

    def check_command(self, recording: Path, *overrides: str) -> str:
        """The command that puts a recording through this leg's frontends."""
        return self._command("--leg-from", _from_here(recording), *self._set_options(*overrides))

    def engine_check_command(self, *overrides: str) -> str:
        """The command that checks this leg's engine. The overrides that chose the leg's own tasks are left out."""
        kept = [each for each in self.overrides if not parse_override(each).keys() & _CHOOSE_TASKS]
        return self._command(*replace(self, overrides=tuple(kept))._set_options(*overrides))

    def _command(self, *options: str) -> str:
        elsewhere = [] if self.label == "legs.toml" else ["--legs-file", self.label]
        return shlex.join(["pytest", "--leg", self.name, *options, *elsewhere])

    def _set_options(self, *more: str) -> list[str]:
        kept = [override for override in (*self.overrides, *more) if override != WAIT_FOR_EVER]
        return [word for override in kept for word in ("--leg-set", override)]

    @contextlib.contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Put the file and the leg in front of any `InputError` that is raised inside."""
        try:
            yield
        except InputError as error:
            changed = " with --leg-set" if self.overrides else ""
            raise InputError(f'{self.label}: leg "{self.name}"{changed}: {error}') from None
