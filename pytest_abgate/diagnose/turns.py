"""An episode's wire as the turns that the arm saw, each with its faults."""

from collections.abc import Sequence

from pytest_abgate.diagnose.chat import loads, parse_reply, parse_request, parse_stream
from pytest_abgate.diagnose.checks import failure_faults, is_overflow, reply_faults
from pytest_abgate.records import Exchange, Party, Reply, Turn, Usage

_UNUSED = Usage.model_construct(calls=0, prompt=0, completion=0)


def read_turn(exchange: Exchange) -> Turn:
    body = loads(exchange.request)
    body = body if isinstance(body, dict) else {}
    request = parse_request(body)
    # What came after the arm's last reply. The system prompt is the same throughout, so it is left out.
    roles = [message.role for message in request.messages]
    start = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
    incoming = tuple(message for message in request.messages[start:] if message.role != "system")
    reply = None if exchange.error else (parse_stream if body.get("stream") else parse_reply)(exchange.response)
    if reply is not None:
        return Turn(incoming=incoming, reply=reply, faults=reply_faults(request, reply), served_by=exchange.served_by)
    faults = failure_faults(exchange)
    error = f"context overflow: {exchange.error}" if is_overflow(exchange) else faults[0].detail
    return Turn(incoming=incoming, error=error, faults=faults)


def read_turns(wire: Sequence[Exchange]) -> tuple[Turn, ...]:
    return tuple(read_turn(exchange) for exchange in wire if exchange.party == "agent")


def usage_of(wire: Sequence[Exchange], party: Party) -> Usage:
    """Of the calls that were answered and paid for. One reply without usage makes the total unknown."""
    answered = [each for each in wire if each.party == party and not each.error and not each.shared]
    return usage_in([parse_reply(each.response) for each in answered]) if answered else _UNUSED


def usage_in(replies: Sequence[Reply | None]) -> Usage:
    # Some proxies turn missing usage into 0, and no prompt is empty.
    counted = [reply if reply and reply.prompt_tokens != 0 else Reply() for reply in replies]
    return Usage(
        calls=len(replies),
        prompt=known_sum([reply.prompt_tokens for reply in counted]),
        completion=known_sum([reply.completion_tokens for reply in counted]),
    )


def known_sum(counts: Sequence[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if len(known) == len(counts) else None
