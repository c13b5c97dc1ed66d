"""An episode's wire as the turns that the arm saw, each with its faults, and their signs of a broken set-up."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_abgate.judge.catalogue import BUILT_IN_FAULTS, FaultCatalogue
from pytest_abgate.judge.checks import UNPARSED_CALL_FAULTS, call_markup_in, once_each
from pytest_abgate.judge.contract import CONNECTION_ERROR, PROTOCOL_VIOLATION, failure_faults, is_overflow
from pytest_abgate.records import Exchange, Fault, Party, Reply, Request, Turn, Usage
from pytest_abgate.wire import WIRES

_UNUSED = Usage.model_construct(calls=0, prompt=0, completion=0)


def read_turn(exchange: Exchange, catalogue: FaultCatalogue = BUILT_IN_FAULTS) -> Turn:
    """Read one call to the arm, and run the catalogue's checks on its reply."""
    wire = WIRES[exchange.wire]
    request = wire.read_request(exchange.request)
    # What came after the arm's last reply. The system prompt is the same throughout, so it is left out.
    roles = [message.role for message in request.messages]
    start = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
    incoming = tuple(message for message in request.messages[start:] if message.role != "system")
    read = wire.read_stream if request.streamed else wire.read_reply
    if not exchange.error and (reply := read(exchange.response)):
        faults = catalogue.shown_by(request, reply)
        if breach := next(wire.breaches(exchange.request, exchange.response, thorough=False), None):
            faults += (Fault(name=PROTOCOL_VIOLATION.name, detail=breach.detail),)
        offered = bool(request.tools)
        return Turn(incoming=incoming, reply=reply, faults=faults, served_by=exchange.served_by, offered_tools=offered)
    faults = failure_faults(exchange)
    error = f"context overflow: {exchange.error}" if is_overflow(exchange) else faults[0].detail
    return Turn(incoming=incoming, error=error, faults=faults, status=exchange.status)


def read_turns(exchanges: Sequence[Exchange], catalogue: FaultCatalogue = BUILT_IN_FAULTS) -> tuple[Turn, ...]:
    return tuple(read_turn(exchange, catalogue) for exchange in exchanges if exchange.party == "agent")


def with_connection_errors(turns: Sequence[Turn], exchanges: Sequence[Exchange]) -> tuple[Turn, ...]:
    """Add to the turns the connection errors that their calls met. A suite may have made fewer turns than calls."""
    marked = list(turns)
    for index, exchange in enumerate(each for each in exchanges if each.party == "agent"):
        if exchange.connection_error and marked:
            place = min(index, len(marked) - 1)
            fault = Fault(name=CONNECTION_ERROR.name, detail=exchange.connection_error)
            marked[place] = marked[place].model_copy(update={"faults": once_each((*marked[place].faults, fault))})
    return tuple(marked)


def usage_of(exchanges: Sequence[Exchange], party: Party) -> Usage:
    """Add up the tokens of a party's answered, paid calls. One reply without usage makes the total unknown."""
    answered = [each for each in exchanges if each.party == party and not each.error and not each.shared]
    return usage_in([WIRES[each.wire].read_reply(each.response) for each in answered]) if answered else _UNUSED


def usage_in(replies: Sequence[Reply | None]) -> Usage:
    counted = [reply or Reply() for reply in replies]
    return Usage(
        calls=len(replies),
        prompt=known_sum([reply.prompt_tokens for reply in counted]),
        completion=known_sum([reply.completion_tokens for reply in counted]),
    )


def known_sum(counts: Sequence[int | None]) -> int | None:
    """Add up the counts, or return None if any of them is unknown."""
    known = [count for count in counts if count is not None]
    return sum(known) if len(known) == len(counts) else None


@dataclass(frozen=True)
class Signs:
    """What an arm's turns show of whether it serves requests, and of whether it parses calls."""

    failed_request: str | None = None
    """The server's error, if an HTTP error, a timeout or an overflow ended the episode."""
    was_offered_tools: bool = False
    returned_a_call: bool = False
    unparsed_call: str | None = None
    """What was seen in a reply that holds call markup, although tools were offered and no limit cut it off."""


def signs_of(turns: Sequence[Turn]) -> Signs:
    whole = [turn for turn in turns if turn.reply and turn.reply.finish != "length" and turn.offered_tools is not False]
    unparsed = (fault.detail for turn in whole for fault in turn.faults if _is_an_unparsed_call(fault, turn))
    return Signs(
        failed_request=next((turn.error for turn in turns if turn.error), None),
        was_offered_tools=any(turn.reply and turn.offered_tools for turn in turns),
        returned_a_call=any(turn.reply and turn.reply.calls for turn in turns),
        unparsed_call=next(unparsed, None),
    )


def _is_an_unparsed_call(fault: Fault, turn: Turn) -> bool:
    """An end token is markup in the content too, but it is no call."""
    if fault.name != "markup_in_content":
        return fault.name in UNPARSED_CALL_FAULTS
    return bool(turn.reply and call_markup_in(Request(tools=None), turn.reply.content))
