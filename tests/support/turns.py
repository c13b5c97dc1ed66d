"""One recorded turn and the frontends' readings of it, in a vocabulary that has one token for each character."""

import json
from array import array

from pytest_abgate.diagnose.cross_check.turn import Decoder, Reading, TurnCheck
from pytest_abgate.records import Call, Exchange, Reply, TurnTokens
from tests.support.quiz import TOOLS

END = "\0"
DECODER = Decoder(lambda ids: "".join(map(chr, ids)), end_ids={ord(END)}, date_formats=["%d %b %Y"])


def tokens(prompt="<user>Hi<assistant>", output="", settings=(), **more):
    known = None if settings is None else dict(settings)
    return TurnTokens(array("I", map(ord, prompt)), array("I", map(ord, output)), known, **more)


def reply(content="", reasoning="", calls=(), finish=None):
    """`calls` holds the arguments of each call of get_order, as a table or as the server's own text."""
    texts = [each if isinstance(each, str) else json.dumps(each) for each in calls]
    made = tuple(Call(name="get_order", arguments=text, id=f"call_{n}") for n, text in enumerate(texts))
    return Reply(content=content, reasoning=reasoning, calls=made, finish=finish or ("tool_calls" if made else "stop"))


def turn(written="", *, finish="stop", said="Hi", **fields):
    request = {"model": "m", "messages": [{"role": "user", "content": said}], "tools": TOOLS, **fields}
    response = {"choices": [{"message": {"content": "recorded"}, "finish_reason": finish}]}
    exchange = Exchange(party="agent", request=json.dumps(request), status=200, response=json.dumps(response))
    return TurnCheck(exchange, tokens(output=written), DECODER)


def readings(baseline, candidate, engines=None):
    first, second = engines or (tokens(), tokens())
    return {"baseline": Reading(baseline, first), "candidate": Reading(candidate, second)}


def named(found):
    return [(each.arm, each.fault.name, each.fault.kind) for each in found]
