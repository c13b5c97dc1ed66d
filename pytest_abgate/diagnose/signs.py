"""The signs that an episode gives of a set-up that cannot measure anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_abgate.records import Turn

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
    unparsed = (fault.detail for turn in whole for fault in turn.faults if fault.name in UNPARSED_CALL_FAULTS)
    return Signs(
        failed_request=next((turn.error for turn in turns if turn.error), None),
        returned_a_call=any(turn.reply and turn.reply.calls for turn in turns),
        unparsed_call=next(unparsed, None),
    )
