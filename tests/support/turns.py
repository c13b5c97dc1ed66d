"""One recorded turn and the frontends' readings of it, in a vocabulary that has one token for each character."""

import json
from array import array

from pytest_abgate.judge.recorded_turn import Decoder, Reading, TurnCheck
from pytest_abgate.records import ROLES, Call, Exchange, Reply, TurnTokens
from pytest_abgate.scripted.frontend import stream_events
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


def exchange(request, answer, *, streamed=False):
    """The exchange in which a request got this reply, or else a 500 with this message."""
    if isinstance(answer, str):
        body = json.dumps({"error": {"message": answer}})
        return Exchange(
            party="agent", request=json.dumps(request), status=500, response=body, error=f"HTTP 500: {answer}"
        )
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in answer.calls
    ]
    message = {"role": "assistant", "content": answer.content, "reasoning": answer.reasoning, "tool_calls": calls}
    whole = {"id": "1", "object": "chat.completion", "created": 0, "model": "m"}
    whole["choices"] = [{"index": 0, "message": message, "finish_reason": answer.finish}]
    body = "".join(stream_events(whole)) if streamed else json.dumps(whole)
    return Exchange(party="agent", request=json.dumps(request | {"stream": streamed}), status=200, response=body)


def turn(written="", *, finish="stop", said="Hi", **fields):
    request = {"model": "m", "messages": [{"role": "user", "content": said}], "tools": TOOLS, **fields}
    return TurnCheck(exchange(request, reply("recorded", finish=finish)), tokens(output=written), DECODER)


def readings(baseline, candidate, engines=None, *, streamed=False):
    """Each arm's reading of a turn, given its reply and what its engine got. An arm without a reply has none."""
    sides = zip(ROLES, (baseline, candidate), engines or (tokens(), tokens()), strict=True)
    return {role: Reading(exchange({}, each, streamed=streamed), streamed, ids) for role, each, ids in sides if each}


def named(found):
    return [(each.arm, each.fault.name, each.fault.kind) for each in found]
