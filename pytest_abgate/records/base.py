"""The names that every layer uses, and the base of all records."""

import datetime
import functools
import hashlib
import re
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

Role = Literal["baseline", "candidate"]
ROLES: tuple[Role, Role] = ("baseline", "candidate")

DEFAULT_TOLERANCE = 0.02
"""The drop in a score that does not matter, unless a leg or a command says otherwise."""

Party = Literal["agent", "user", "judge"]
"""Whom a harness calls: the arm, the user simulator or the judge."""
SIMULATORS: dict[Party, str] = {"user": "user simulator", "judge": "judge"}
"""The parties other than the arm, each with the words that messages use for it."""


def other(role: Role) -> Role:
    """The role of the opposite arm."""
    return "candidate" if role == "baseline" else "baseline"


@functools.lru_cache(maxsize=1024)
def slug(text: str) -> str:
    """Make text safe in a shell and as one path component. Long or odd text gets a hash, so that it stays unique."""
    if re.fullmatch(r"\w[\w-]{0,39}", text, re.ASCII):
        return text
    words = re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:40].strip("-")
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    return f"{words}-{digest}" if words else digest


def now() -> str:
    """The current time in UTC, in ISO 8601 and to the second."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def when(moment: str) -> str:
    """Write a time that `now` gave for a reader, to the minute."""
    return f"{moment.replace('T', ' ')[:16]} UTC"


_NO_FIELDS: set[str] = set()


class Record(BaseModel):
    """The base of all records, which are frozen pydantic models."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def save_memory(self) -> None:
        """Free pydantic's note of which fields were given. It takes up to 2 kB a record, and a run never reads it."""
        object.__setattr__(self, "__pydantic_fields_set__", _NO_FIELDS)


class PairKey(NamedTuple):
    """The domain, task and trial that identify one pair."""

    domain: str
    task: str
    trial: int

    @property
    def name(self) -> str:
        """The last part of the pair's node id."""
        return f"task-{slug(self.task)}.t{self.trial}"

    @property
    def node(self) -> str:
        """The end of the pair's node id, which is also the id of its view in a page."""
        return f"{slug(self.domain)}::{self.name}"

    @property
    def task_key(self) -> tuple[str, str]:
        """The domain and the task, which all trials of one task share."""
        return self.domain, self.task

    def __str__(self) -> str:
        return f"{self.domain} {self.name}"
