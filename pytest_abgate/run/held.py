"""Arms that `abgate up` holds, so that runs of the same leg can attach to them."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from pydantic import JsonValue

from pytest_abgate.host.ledger import Identity, identify
from pytest_abgate.host.places import state_dir
from pytest_abgate.records import ROLES, ArmRecord, Record, Role
from pytest_abgate.run import launches
from pytest_abgate.run.manifest import changed_settings, settings_of
from pytest_abgate.run.setup import Setup


class Held(Record):
    owner: Identity
    leg: str
    settings: dict[str, JsonValue]
    urls: dict[Role, str]
    arms: dict[Role, ArmRecord]


def _arm_settings(setup: Setup) -> dict[str, Any]:
    """With the programs' versions, so that a run after an upgrade does not test the old build."""
    settings = settings_of(setup)
    for role in setup.roles:
        described = launches.describe(setup, role)
        settings[role]["versions"] = {program.name: program.version for program in described.programs}
        settings[role]["hashes"] = described.hashes
    return {key: settings[key] for key in (*ROLES, "scripted")}


@contextlib.contextmanager
def announce(setup: Setup, urls: dict[Role, str], arms: dict[Role, ArmRecord]) -> Iterator[None]:
    me = identify(os.getpid())
    assert me is not None
    held = Held(owner=me, leg=setup.leg.name, settings=_arm_settings(setup), urls=urls, arms=arms)
    path = state_dir("up") / f"{me.pid}-{me.started}.json"
    path.write_text(setup.secrets.redact(held.model_dump_json()))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def find(setup: Setup) -> tuple[Held | None, str | None]:
    """The arms to attach to, if any, and what to tell the user."""
    notice = None
    for path in sorted(state_dir("up").glob("*.json")):
        try:
            held = Held.model_validate_json(path.read_bytes())
        except (OSError, ValueError):
            continue
        if held.leg == setup.leg.name and held.owner.alive:
            holder = f"the arms that `abgate up` holds (pid {held.owner.pid})"
            changes = changed_settings(held.settings, _arm_settings(setup), ("startup_timeout",))
            if not changes:
                return held, f"attached to {holder}"
            notice = f"not using {holder}: {'; '.join(changes)}"
    return None, notice
