"""The signs that an episode gives of a set-up that cannot measure anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_abgate.judge.checks import call_markup_in
from pytest_abgate.records import Fault, Request, Turn

UNPARSED_CALL_FAULTS = ("markup_in_content", "call_in_reasoning")


@dataclass(frozen=True)
class Signs:
    """What an arm's turns show of whether it serves requests, and of whether it parses calls."""

    failed_request: str | None = None
    """The server's error, if an HTTP error, a timeout or an overflow ended the episode."""
    returned_a_call: bool = False
    unparsed_call: str | None = None
    """What was seen in a reply that holds call markup, although tools were offered and no limit cut it off."""


def signs_of(turns: Sequence[Turn]) -> Signs:
    whole = [turn for turn in turns if turn.reply and turn.reply.finish != "length" and turn.offered_tools is not False]
    unparsed = (fault.detail for turn in whole for fault in turn.faults if _is_an_unparsed_call(fault, turn))
    return Signs(
        failed_request=next((turn.error for turn in turns if turn.error), None),
        returned_a_call=any(turn.reply and turn.reply.calls for turn in turns),
        unparsed_call=next(unparsed, None),
    )


def _is_an_unparsed_call(fault: Fault, turn: Turn) -> bool:
    """An end token is markup in the content too, but it is no call."""
    if fault.name != "markup_in_content":
        return fault.name in UNPARSED_CALL_FAULTS
    return bool(turn.reply and call_markup_in(Request(tools=None), turn.reply.content))
