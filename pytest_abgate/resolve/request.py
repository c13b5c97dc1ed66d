"""What the command line says about the leg to run."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.errors import InputError

WAIT_FOR_EVER = "lock_timeout=0"
"""The override that a sweep adds, since its legs queue behind each other."""


@dataclass(frozen=True)
class LegRequest:
    """A leg's name and file, with the options that change the leg."""

    file: Path
    name: str
    overrides: tuple[str, ...] = ()
    smoke: bool = False
    scripted: bool = False

    @property
    def label(self) -> str:
        """The file's name as messages give it."""
        relative = os.path.relpath(self.file)
        return str(self.file) if relative.startswith("..") else relative

    def rerun_template(self) -> str:
        """The command that reruns a pair. `{node}` stands for the rest of its node id, which is safe in a shell."""
        options = []
        if self.smoke:
            options.append("--leg-smoke")
        if self.scripted:
            options.append("--leg-scripted")
        for override in self.overrides:
            if override != WAIT_FOR_EVER:
                options += ["--leg-set", override]
        return " ".join(["pytest", f"{shlex.quote(self.label)}::{self.name}::{{node}}", *map(shlex.quote, options)])

    @contextlib.contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Put the file and the leg in front of any `InputError` that is raised inside."""
        try:
            yield
        except InputError as error:
            changed = " with --leg-set" if self.overrides else ""
            raise InputError(f'{self.label}: leg "{self.name}"{changed}: {error}') from None
