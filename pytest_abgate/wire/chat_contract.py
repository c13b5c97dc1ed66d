"""The contract of Chat Completions: the rules on replies and streams that clients rely on."""

from collections.abc import Iterator, Sequence

from pytest_abgate.wire.chat_stream import DONE, by_index, parsed
from pytest_abgate.wire.json_text import Json, loads_clipped
from pytest_abgate.wire.loose import as_count, as_table, as_tables, as_text
from pytest_abgate.wire.protocol import Breach


def breaches(request: Json, response: str, *, thorough: bool) -> Iterator[Breach]:
    """Yield each breach whose effect on a client is plain, and with `thorough` also those that only the spec names."""
    if not request.get("stream"):
        completion = as_table(loads_clipped(response))
        found = list(_of_a_whole_reply(completion))
        parts = [completion]
    else:
        events, parts = parsed(response)
        found = list(_of_a_stream(parts))
        if thorough:
            found += _of_a_streams_frame(request, events, parts)
    yield from found
    # The official client's complaints would only repeat those above, in other words.
    if thorough and not found:
        from pytest_abgate.wire import chat_client  # Importing openai takes a second.

        yield from chat_client.complaints(parts, streamed=bool(request.get("stream")))


def _of_a_whole_reply(completion: Json) -> Iterator[Breach]:
    for choice in as_tables(completion.get("choices")):
        message = as_table(choice.get("message"))
        if message.get("role") != "assistant":
            yield Breach.at("the reply does not have the role assistant", message)
        if not choice.get("finish_reason"):
            yield Breach.at("the reply has no finish reason", choice)
        for call in as_tables(message.get("tool_calls")):
            if call.get("type") != "function":
                yield Breach.at("a call does not have the type function", call)


def _of_a_stream(chunks: Sequence[Json]) -> Iterator[Breach]:
    choices = [choice for chunk in chunks for choice in as_tables(chunk.get("choices"))]
    if not all(chunks):
        yield Breach("an event is no JSON object", "an event of the stream is no JSON object")
    # Several choices are written side by side, so any of them may come first.
    yield from _of_indices("choices", sorted(choices, key=lambda choice: as_count(choice.get("index")) or 0))
    for parts in by_index(choices).values():
        deltas = [as_table(part.get("delta")) for part in parts]
        if not any(delta.get("role") == "assistant" for delta in deltas):
            yield Breach.at("the reply does not have the role assistant", parts[0])
        yield from _of_the_finish(parts)
        calls = [call for delta in deltas for call in as_tables(delta.get("tool_calls"))]
        yield from _of_indices("calls", calls)
        for call in by_index(calls).values():
            yield from _of_a_streamed_call(call)


def _of_indices(name: str, parts: Sequence[Json]) -> Iterator[Breach]:
    """Clients keep choices and calls in lists, so each new index has to be the next one."""
    count = 0
    for part in parts:
        if type(part.get("index")) is not int or not 0 <= part["index"] <= count:
            yield Breach.at(f"the indices of the {name} do not count up from 0", part)
            return
        count = max(count, part["index"] + 1)


def _of_the_finish(parts: Sequence[Json]) -> Iterator[Breach]:
    finished = [place for place, part in enumerate(parts) if part.get("finish_reason")]
    if not finished:
        yield Breach.at("the reply has no finish reason", parts[-1])
        return
    for part in parts[finished[0] + 1 :]:
        if any(value for key, value in as_table(part.get("delta")).items() if key != "role"):
            yield Breach.at("a finish reason comes before the end of the stream", parts[finished[0]])
            return


def _of_a_streamed_call(parts: Sequence[Json]) -> Iterator[Breach]:
    if not any(part.get("type") == "function" for part in parts):
        yield Breach.at("a call does not have the type function", parts[0])
    # Clients join all the texts of a call's parts, its id among them.
    if len(with_ids := [part for part in parts if part.get("id")]) > 1:
        yield Breach.at("a call has an id in several chunks", with_ids[1])
    for part in parts:
        if not isinstance(as_table(part.get("function")).get("arguments"), str | None):
            yield Breach.at("a call's arguments are streamed as something other than text", part)


def _of_a_streams_frame(request: Json, events: Sequence[str], chunks: Sequence[Json]) -> Iterator[Breach]:
    if events[-1:] != [DONE]:
        yield Breach.at(f"the stream does not end with {DONE}", "".join(events[-1:]))
    if len(ids := list(dict.fromkeys(as_text(chunk.get("id")) for chunk in chunks))) > 1:
        yield Breach.at("the chunks have different ids", ids[:2])
    for parts in by_index(choice for chunk in chunks for choice in as_tables(chunk.get("choices"))).values():
        # The official client joins the roles into one word.
        if len(with_roles := [part for part in parts if as_table(part.get("delta")).get("role")]) > 1:
            yield Breach.at("the role is in several chunks", with_roles[1])
    for field in ("model", "system_fingerprint", "service_tier"):
        if len(values := {str(chunk[field]) for chunk in chunks if chunk.get(field)}) > 1:
            yield Breach.at(f"the chunks differ in their {field}", sorted(values))
    wants_usage = as_table(request.get("stream_options")).get("include_usage")
    if wants_usage and not any(chunk.get("usage") for chunk in chunks):
        yield Breach.at("the stream has no usage, although the request asks for it", chunks[-1:])
