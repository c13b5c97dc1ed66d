"""Arms that `abgate up` holds, so that runs of the same leg can attach to them."""

import asyncio
import contextlib
import fcntl
import os
import urllib.parse
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from pydantic import JsonValue

from pytest_abgate.errors import RunError
from pytest_abgate.files import write_atomically
from pytest_abgate.host.places import state_dir
from pytest_abgate.host.ports import program_listening_on
from pytest_abgate.host.process_records import Identity, identify
from pytest_abgate.plan import launches
from pytest_abgate.plan.changes import changed_settings
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.manifest import settings_of
from pytest_abgate.records import ROLES, ArmRecord, Record, Role

Builds = dict[Role, str]
"""The version and the build of each arm's gateway."""


class HeldArms(Record):
    """The record that `abgate up` leaves on disk of the arms that it holds."""

    owner: Identity
    """The process of `abgate up`."""
    leg: str
    settings: dict[str, JsonValue]
    urls: dict[Role, str] = {}
    arms: dict[Role, ArmRecord] = {}
    mailboxes: dict[Role, Path] = {}
    gateways: Builds = {}
    unhashed: tuple[Role, ...] = ()
    """The arms whose gateway runs behind a wrapper, so that we cannot tell its build. Each run has it restarted."""
    broken: str | None = None
    """Why these builds of the gateways did not start, if they did not."""

    @classmethod
    def about_to_start(cls, plan: LegPlan) -> "HeldArms":
        """Begin the record before anything starts, so that a rebuild in the meantime is noticed."""
        me = identify(os.getpid())
        assert me is not None
        return cls(owner=me, leg=plan.leg.name, settings=_arm_settings(plan), gateways=gateways_of(plan))

    @property
    def path(self) -> Path:
        return state_dir("up") / f"{self.owner.pid}-{self.owner.started}.json"

    @property
    def _restarts(self) -> Path:
        return self.path.with_suffix(".restarts")

    def ask_for_a_restart(self) -> None:
        """Make each unhashed gateway count as rebuilt."""
        write_atomically(self._restarts, uuid.uuid4().hex.encode())

    def wanted_gateways(self, plan: LegPlan) -> Builds:
        """The builds that a run would now start by itself."""
        builds = gateways_of(plan)
        if self._restarts.exists():
            request = self._restarts.read_text()
            for role in builds.keys() & self.unhashed:
                builds[role] += f" {request}"
        return builds

    def announce(self, plan: LegPlan) -> None:
        """Offer these arms to other runs of the leg."""
        write_atomically(self.path, plan.secrets.masked_json(self).encode())

    def withdraw(self) -> None:
        for path in (self.path, self.path.with_suffix(".lock"), self._restarts):
            path.unlink(missing_ok=True)

    def lock(self, mode: int) -> IO[bytes] | None:
        """Lock the arms until the returned file is closed, or return None if someone else's lock is in the way.

        Each attached run shares the lock, so that no gateway is restarted under it.
        """
        file = self.path.with_suffix(".lock").open("ab")
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file


def gateways_of(plan: LegPlan) -> Builds:
    builds = {}
    for role in plan.roles:
        steps = launches.preview(plan, role).steps
        if steps and steps[-1].is_gateway:
            program = launches.program(plan, role, steps[-1])
            builds[role] = f"{program.version} {program.build}"
    return builds


def unhashed_gateways(plan: LegPlan, urls: Mapping[Role, str]) -> Iterator[Role]:
    """Find the running gateways whose code is neither a package that we hash, nor the executable that listens."""
    for role in gateways_of(plan).keys() & urls.keys():
        code = launches.code_of(plan, role, launches.preview(plan, role).steps[-1])
        port = urllib.parse.urlsplit(urls[role]).port
        if code is None or not (code.is_dir() or code.resolve() == program_listening_on(port)):
            yield role


def _arm_settings(plan: LegPlan) -> dict[str, Any]:
    """Return the settings that a run must match to attach.

    They include the engines' versions and builds, so that a run after a change does not test the old code.
    """
    settings = settings_of(plan)
    for role in plan.roles:
        all_steps = launches.preview(plan, role).steps
        programs = [launches.program(plan, role, step) for step in all_steps if not step.is_gateway]
        settings[role]["versions"] = {program.name: program.version for program in programs}
        settings[role]["builds"] = {program.name: program.build for program in programs}
        # `abgate up` watches the gateway that its own search paths lead to, and a run may have others.
        settings[role]["gateway"] = [str(launches.code_of(plan, role, step)) for step in all_steps if step.is_gateway]
        settings[role]["hashes"] = launches.describe(plan, role).hashes
    return {key: settings[key] for key in (*ROLES, "scripted")}


def _records() -> Iterator[HeldArms]:
    for path in sorted(state_dir("up").glob("*.json")):
        with contextlib.suppress(OSError, ValueError):
            yield HeldArms.model_validate_json(path.read_bytes())


def find(plan: LegPlan) -> tuple[HeldArms | None, str | None]:
    """Return the held arms that match this leg but for their gateways' builds, if any, and a notice for the user."""
    notice = None
    for held in _records():
        if held.leg == plan.leg.name and held.owner.alive and held.urls.keys() >= set(plan.live_players):
            holder = f"the arms that `abgate up` holds (pid {held.owner.pid})"
            changes = changed_settings(held.settings, _arm_settings(plan), ("startup_timeout",))
            if not changes:
                return held, f"attached to {holder}"
            notice = f"not using {holder}: {'; '.join(changes)}"
    return None, notice


async def attach(plan: LegPlan, note: Callable[[str], None]) -> HeldArms | None:
    """Return the held arms that this leg can use, once `abgate up` has restarted any gateway that was rebuilt."""
    has_waited = False
    while True:
        held, notice = await asyncio.to_thread(find, plan)
        if held and held.unhashed and not has_waited:
            held.ask_for_a_restart()
        builds = await asyncio.to_thread(held.wanted_gateways, plan) if held else {}
        if held is None or all(builds.get(role) == build for role, build in held.gateways.items()):
            break
        if not has_waited:
            why = "we cannot tell a gateway's build" if held.unhashed else "a gateway has been rebuilt"
            note(f"{why}, so `abgate up` restarts it once no other run is attached")
        has_waited = True
        await asyncio.sleep(0.3)
    if held and held.broken:
        raise RunError(f"{held.broken.rstrip('.')}. `abgate up` keeps the engines, and waits for the next build")
    if notice:
        note(notice)
    return held
