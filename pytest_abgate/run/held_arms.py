"""Arms that `abgate up` holds, so that runs of the same leg can attach to them."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from pytest_abgate.files import write_atomically
from pytest_abgate.host.places import state_dir
from pytest_abgate.host.process_records import Identity, identify
from pytest_abgate.records import ROLES, ArmRecord, Record, Role
from pytest_abgate.resolve import launches
from pytest_abgate.resolve.changes import changed_settings
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.manifest import settings_of


class HeldArms(Record):
    """The record that `abgate up` leaves on disk of the arms that it holds."""

    owner: Identity
    """The process of `abgate up`."""
    leg: str
    settings: dict[str, JsonValue]
    urls: dict[Role, str]
    arms: dict[Role, ArmRecord]
    mailboxes: dict[Role, Path] = {}


def _arm_settings(resolved: ResolvedLeg) -> dict[str, Any]:
    """Return the settings that a run must match to attach.

    They include the programs' versions, so that a run after an upgrade does not test the old build.
    """
    settings = settings_of(resolved)
    for role in resolved.roles:
        described = launches.describe(resolved, role)
        settings[role]["versions"] = {program.name: program.version for program in described.programs}
        settings[role]["hashes"] = described.hashes
    return {key: settings[key] for key in (*ROLES, "scripted")}


@contextlib.contextmanager
def announce(
    resolved: ResolvedLeg, urls: dict[Role, str], arms: dict[Role, ArmRecord], mailboxes: dict[Role, Path]
) -> Iterator[None]:
    """Offer these arms to other runs of the leg for as long as the block lasts."""
    me = identify(os.getpid())
    assert me is not None
    held = HeldArms(
        owner=me, leg=resolved.leg.name, settings=_arm_settings(resolved), urls=urls, arms=arms, mailboxes=mailboxes
    )
    path = state_dir("up") / f"{me.pid}-{me.started}.json"
    write_atomically(path, resolved.secrets.masked_json(held).encode())
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def find(resolved: ResolvedLeg) -> tuple[HeldArms | None, str | None]:
    """Return the held arms that this leg can attach to, if any, and a notice for the user."""
    notice = None
    for path in sorted(state_dir("up").glob("*.json")):
        try:
            held = HeldArms.model_validate_json(path.read_bytes())
        except (OSError, ValueError):
            continue
        if held.leg == resolved.leg.name and held.owner.alive and held.urls.keys() >= set(resolved.players):
            holder = f"the arms that `abgate up` holds (pid {held.owner.pid})"
            changes = changed_settings(held.settings, _arm_settings(resolved), ("startup_timeout",))
            if not changes:
                return held, f"attached to {holder}"
            notice = f"not using {holder}: {'; '.join(changes)}"
    return None, notice
