"""Decides who ended an episode that has no reward, and so whether it scores 0 or stays unscored."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_abgate.judge.catalogue import BUILT_IN_FAULTS, FaultCatalogue
from pytest_abgate.judge.contract import PROTOCOL_VIOLATION
from pytest_abgate.judge.turns import read_turn, read_turns
from pytest_abgate.records import SIMULATORS, Blame, Exchange, Turn
from pytest_abgate.suites.protocol import EpisodeResult, HarnessFailed, Unmeasured, UnusableReply
from pytest_abgate.tap.endpoint import failure_of
from pytest_abgate.verdict.pairs import UNUSABLE
from pytest_abgate.wire import WIRES

_ARM_STATES = {"outage": "is unavailable", "key": "refused the key", "billing": "may spend no more"}
_RUNAWAY_CHARACTERS = 20_000
"""A reply of this length has run away, if it is also most of a request that a simulator refuses."""


class Blamed(NamedTuple):
    """Who ended an episode, and how."""

    blame: Blame
    cause: str


def unavailability(status: int | None, response: str) -> str | None:
    """Say what is wrong with an arm whose answer says nothing about the request, or else return None."""
    if status is None or status == 200:
        return None
    failure = failure_of(status, response)
    return "is rate limited" if (status, failure) == (429, "outage") else _ARM_STATES.get(failure)


def blame(
    result: EpisodeResult, exchanges: Sequence[Exchange], *, routes: bool, catalogue: FaultCatalogue = BUILT_IN_FAULTS
) -> Blamed:
    """Say who ended an episode that has no reward, or in which a request failed.

    `routes` says that the arm is a router. Blame on the `arm` holds only if the arm then proves to be alive.
    """
    failed = next((exchange for exchange in exchanges if exchange.error), None)
    turns = result.turns or read_turns(exchanges, catalogue)
    if failed:
        return _failed_request(failed, turns, catalogue, routes=routes)
    if isinstance(result, Unmeasured):
        return Blamed("load" if result.final else "harness", result.reason)
    assert isinstance(result, UnusableReply | HarnessFailed)
    if isinstance(result, UnusableReply) and exchanges:
        return _unusable_reply(exchanges[-1], turns, result.error)
    if isinstance(result, HarnessFailed) and result.raised and exchanges:
        for number, turn in enumerate(turns, start=1):
            for fault in turn.faults:
                if fault.name in catalogue and catalogue[fault.name].breaks_scoring:
                    cause = f"{fault.name} at turn {number}: {fault.detail}; the harness gave {result.error}"
                    return Blamed("arm", cause)
    return Blamed("harness", f"the harness crashed: {result.error}")


def _failed_request(failed: Exchange, turns: Sequence[Turn], catalogue: FaultCatalogue, *, routes: bool) -> Blamed:
    if failed.party != "agent":
        simulator = SIMULATORS[failed.party]
        is_refused = failed.status in (400, 413) and not unavailability(failed.status, failed.response)
        if is_refused and (reply := _bad_reply_within(failed, turns, catalogue)):
            return Blamed("arm", f"{UNUSABLE}: the {simulator} refused {reply}: {failed.error}")
        return Blamed(failed.party, f"the {simulator} failed: {failed.error}")
    if state := unavailability(failed.status, failed.response):
        return Blamed("outage", f"the arm {state}: {failed.error}")
    # One of a router's models can be down while another answers the probe.
    if routes and (failed.timed_out or (failed.status or 0) >= 500):
        return Blamed("outage", f"a model behind the router gave no answer: {failed.error}")
    return Blamed("arm", _bad_answer(turns) or str(failed.error))


def _bad_reply_within(refused: Exchange, turns: Sequence[Turn], catalogue: FaultCatalogue) -> str | None:
    """Describe a faulty, truncated or runaway reply of the arm that a simulator's request holds, if there is one."""
    messages = WIRES[refused.wire].read_request(refused.request).messages
    passed_on = "\n".join(message.content for message in messages)
    for number, turn in enumerate(turns, start=1):
        content = turn.reply.content if turn.reply else ""
        # An empty reply cannot be searched for, but a simulator is asked right after the reply that it has to answer.
        is_held = content[:200] in passed_on if content else number == len(turns)
        harmful = [
            each for each in turn.faults if each.name in catalogue and not catalogue[each.name].harmless_to_scores
        ]
        if is_held and harmful:
            return f"the reply of turn {number}, which shows {harmful[0].name}"
        if is_held and len(content) >= max(_RUNAWAY_CHARACTERS, len(passed_on) / 2):
            return f"the reply of turn {number}, which has {len(content):,} characters"
    return None


def _unusable_reply(last: Exchange, turns: Sequence[Turn], error: str) -> Blamed:
    if last.party == "agent":
        return Blamed("arm", _bad_answer(turns) or f"{UNUSABLE}: {error}")
    # The harness's own error for an empty reply is a bare TypeError, so we say what was wrong with the reply.
    if faults := read_turn(last).faults:
        error = f"{faults[0].detail}; the harness gave {error}"
    return Blamed(last.party, f"the {SIMULATORS[last.party]}'s reply could not be used: {error}")


def _bad_answer(turns: Sequence[Turn]) -> str | None:
    """Describe the last turn's first fault, or else its error. A breach of the protocol says less than the harness."""
    last = turns[-1]
    fault = next((each for each in last.faults if each.name != PROTOCOL_VIOLATION.name), None)
    return f"{fault.name} at turn {len(turns)}: {fault.detail}" if fault else last.error
