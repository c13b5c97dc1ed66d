"""Who ended an episode that has no reward. This decides whether it scores 0 or stays unscored."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_abgate.diagnose.pairs import UNUSABLE
from pytest_abgate.diagnose.turns import read_turn
from pytest_abgate.records import Blame, Exchange, Turn
from pytest_abgate.run.simulators import NAMES
from pytest_abgate.suites.suite import Played

UNAVAILABLE = {401: "refused the key", 403: "refused the key", 429: "is rate limited", 503: "is unavailable"}
"""The statuses that say nothing about the request."""
# The replies that can make a harness fail later on, as it replays their calls to score them.
_UNPLAYABLE = ("unknown_tool", "schema_mismatch", "bad_call_id")


class Blamed(NamedTuple):
    blame: Blame
    cause: str


def blame(
    played: Played, failed: Exchange | None, wire: Sequence[Exchange], turns: Sequence[Turn], *, routes: bool
) -> Blamed:
    """`arm` is provisional: it stands only if the arm then proves to be alive."""
    if failed and failed.party != "agent":
        return Blamed(failed.party, f"the {NAMES[failed.party]} failed: {failed.error}")
    if failed and failed.status in UNAVAILABLE:
        return Blamed("outage", f"the arm {UNAVAILABLE[failed.status]}: {failed.error}")
    # One of a router's models can be down while another answers the probe.
    if failed and routes and (failed.timed_out or (failed.status or 0) >= 500):
        return Blamed("outage", f"a model behind the router gave no answer: {failed.error}")
    if failed:
        return Blamed("arm", _bad_answer(turns) or str(failed.error))
    if played.void:
        return Blamed("load" if played.final else "harness", played.void)
    if played.on_reply and wire:
        party = wire[-1].party
        if party != "agent":
            # The harness's own error for an empty reply is a bare TypeError.
            seen = "".join(f"{fault.detail}; the harness gave " for fault in read_turn(wire[-1]).faults[:1])
            return Blamed(party, f"the {NAMES[party]}'s reply could not be used: {seen}{played.error}")
        return Blamed("arm", _bad_answer(turns) or f"{UNUSABLE}: {played.error}")
    for number, turn in enumerate(turns if played.raised and wire else (), start=1):
        if fault := next((fault for fault in turn.faults if fault.name in _UNPLAYABLE), None):
            return Blamed("arm", f"{fault.name} at turn {number}: {fault.detail}; the harness gave {played.error}")
    return Blamed("harness", f"the harness crashed: {played.error}")


def _bad_answer(turns: Sequence[Turn]) -> str | None:
    last = turns[-1]
    return f"{last.faults[0].name} at turn {len(turns)}: {last.faults[0].detail}" if last.faults else last.error
