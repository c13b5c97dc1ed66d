"""Turns a failure into a small case: shrinks a failing case, and writes the table of a case or of a recorded turn."""

import json
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from pytest_abgate.errors import InputError
from pytest_abgate.json_text import Json, arguments_of, as_table
from pytest_abgate.judge.arguments import first_mismatch
from pytest_abgate.judge.recorded_turn import TurnCheck
from pytest_abgate.records import Reply
from pytest_abgate.scripted.cue import MARK
from pytest_abgate.suites.conformance.case import Case, CaseCall, Tool
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.chat import CHAT

Part = TypeVar("Part")
Change = dict[str, Any]
"""New values for some of a case's fields."""
_MOST_BLOCKS = 32
"""The number of blocks into which a long list or text is divided at most. It shrinks further once it is shorter."""


async def shrink(case: Case, shows_the_defect: Callable[[Case], Awaitable[bool]]) -> Case:
    """Return a case that no single step can make smaller. Each step keeps the request and the calls valid."""
    tried: set[str] = set()
    while True:
        for smaller in _smaller(case):
            if (text := smaller.model_dump_json()) not in tried:
                tried.add(text)
                if await shows_the_defect(smaller):
                    case = smaller
                    break
        else:
            return case


def _smaller(case: Case) -> Iterator[Case]:
    size = len(case.model_dump_json())
    for step in (_plain_output, _less_history, _fewer_fields, _fewer_tools, _less_output, _plainer_tools, _less_talk):
        for change in step(case):
            changed = case.model_copy(update=change)
            if len(changed.model_dump_json()) < size:
                yield changed


def _shorter(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """Yield a sequence without all of its parts, and then without ever smaller blocks of them."""
    size = len(parts)
    while size and len(parts) <= size * _MOST_BLOCKS:
        yield from ([*parts[:start], *parts[start + size :]] for start in range(0, len(parts), size))
        size //= 2


def _replaced(parts: Sequence[Part], place: int, new: Part) -> tuple[Part, ...]:
    return (*parts[:place], new, *parts[place + 1 :])


def _simpler(value: Any) -> Iterator[Any]:
    """Yield simpler values of the same type."""
    if isinstance(value, str):
        yield from ("".join(characters) for characters in _shorter(value))
    elif isinstance(value, list):
        yield from _shorter(value)
        for place, each in enumerate(value):
            yield from (list(_replaced(value, place, simpler)) for simpler in _simpler(each))
    elif isinstance(value, dict):
        yield from map(dict, _shorter(list(value.items())))
        for key, each in value.items():
            yield from (value | {key: simpler} for simpler in _simpler(each))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield 1 if isinstance(value, int) else 0.5


def _plain_output(case: Case) -> Iterator[Change]:
    """Have the family write a real turn's output in its usual way, so that the calls and the texts can shrink too."""
    if case.output is not None:
        yield {"output": None, "starts_in_reasoning": False}
    yield from ({"chunks": chunks} for chunks in ((), *((size,) for size in (1, *case.chunks))))


def _less_history(case: Case) -> Iterator[Change]:
    """Drop whole rounds, since a result without its call would be an invalid request."""
    rounds: list[list[Json]] = []
    for message in case.history:
        if message.get("role") == "assistant" or not rounds:
            rounds.append([])
        rounds[-1].append(message)
    for kept in _shorter(rounds):
        yield {"history": tuple(message for each in kept for message in each)}


def _fewer_fields(case: Case) -> Iterator[Change]:
    yield from ({"request": dict(kept)} for kept in _shorter(list(case.request.items())))


def _fewer_tools(case: Case) -> Iterator[Change]:
    mentions = json.dumps([case.request, case.output, [call.name for call in case.calls]])
    needed = [tool for tool in case.tools if tool.name in mentions]
    for kept in _shorter([tool for tool in case.tools if tool not in needed]):
        if kept or needed or not case.request:
            yield {"tools": tuple(tool for tool in case.tools if tool in needed or tool in kept)}


def _less_output(case: Case) -> Iterator[Change]:
    for part in ("text", "reasoning"):
        old = getattr(case, part)
        for new in _simpler(old):
            # Without any reasoning, a model would write no think block. That is another case, and not a smaller one.
            if case.output is None and (new.strip() or part == "text"):
                yield {part: new}
            elif case.output and case.output.count(old) == 1 and new.strip():
                yield {part: new.strip(), "output": case.output.replace(old, new.strip())}
    if case.output is None:
        yield from ({"calls": tuple(kept)} for kept in _shorter(case.calls))
        for place, call in enumerate(case.calls):
            yield from _simpler_call(case, place, call)


def _simpler_call(case: Case, place: int, call: CaseCall) -> Iterator[Change]:
    for arguments in _simpler(call.arguments):
        calls = _replaced(case.calls, place, call.model_copy(update={"arguments": arguments}))
        tools = tuple(_fitted(tool, calls) if tool.name == call.name else tool for tool in case.tools)
        if _fit(calls, tools) or not _fit(case.calls, case.tools):
            yield {"calls": calls, "tools": tools}


def _fitted(tool: Tool, calls: Sequence[CaseCall]) -> Tool:
    """Take the parameters that no call has out of a tool's schema, and require none."""
    used = {name for call in calls if call.name == tool.name for name in call.arguments}
    properties = {name: each for name, each in as_table(tool.parameters.get("properties")).items() if name in used}
    parameters = {key: each for key, each in tool.parameters.items() if key != "required"}
    return tool.model_copy(update={"parameters": parameters | {"properties": properties}})


def _fit(calls: Sequence[CaseCall], tools: Sequence[Tool]) -> bool:
    by_name = {tool.name: tool.parameters for tool in tools}
    return not any(first_mismatch(by_name.get(call.name, {}), call.arguments) for call in calls)


def _plainer_tools(case: Case) -> Iterator[Change]:
    for place, tool in enumerate(case.tools):
        plainer = [_fitted(tool, case.calls), tool.model_copy(update={"description": Tool(name="a").description})]
        plainer += [tool.model_copy(update={"parameters": each}) for each in _without_prose(tool.parameters)]
        yield from ({"tools": _replaced(case.tools, place, each)} for each in plainer)


def _without_prose(schema: Json) -> Iterator[Json]:
    """Yield a schema without its own title and description, and without those of each of its properties."""
    yield {key: each for key, each in schema.items() if key not in ("title", "description")}
    properties = as_table(schema.get("properties"))
    for name, each in properties.items():
        yield from (schema | {"properties": properties | {name: plain}} for plain in _without_prose(as_table(each)))


def _less_talk(case: Case) -> Iterator[Change]:
    for place, message in enumerate(case.history):
        for key in (key for key in ("content", "reasoning_content") if isinstance(message.get(key), str)):
            shorter = (text for text in _simpler(message[key]) if text.strip())
            yield from ({"history": _replaced(case.history, place, message | {key: text})} for text in shorter)


def _as_text(value: Any) -> str:
    """Write a table as JSON text, since TOML has no null. A cue in it would take the place of the case's own."""
    return json.dumps(value, ensure_ascii=False).replace(MARK, "[an earlier cue] ")


def case_table(name: str, turn: TurnCheck, expected: Reply | None) -> dict[str, Any]:
    """Make the case in which the model writes this turn's output. With no `expected` reply, the case is open."""
    if turn.exchange.wire != CHAT.name:
        raise InputError(f"this turn spoke the {turn.exchange.wire} API, and a case is written for Chat Completions.")
    ids = turn.recorded.output
    # The scripted model adds the end token of its own vocabulary.
    output = turn.decoder.decode(ids[:-1] if ids and ids[-1] in turn.decoder.end_ids else ids)
    history, tools, fields = chat.parts_of(turn.exchange.request)
    case: dict[str, Any] = {"name": name, "output": output}
    if turn.written.think_is_open:
        case["starts_in_reasoning"] = True
    calls = [(call.name, arguments_of(call)) for call in expected.calls] if expected else []
    if expected is None or turn.was_cut or any(arguments is None for _, arguments in calls):
        case["open"] = True
    else:
        case |= {"reasoning": expected.reasoning, "text": expected.content}
        case["calls"] = [{"name": name, "arguments": _as_text(arguments)} for name, arguments in calls]
    if fields:
        case["request"] = _as_text(fields)
    return case | {"history": list(map(_as_text, history)), "tools": list(_tool_tables(tools))}


def table_of(case: Case) -> dict[str, Any]:
    """Make the table that reads back as this case."""
    table = case.model_dump(mode="json", exclude_defaults=True) | {"reasoning": case.reasoning}
    for key in table.keys() & {"request", "fields"}:
        table[key] = _as_text(table[key])
    for key in table.keys() & {"history", "opening"}:
        table[key] = list(map(_as_text, table[key]))
    for each in (*table.get("tools", ()), *table.get("calls", ())):
        for key in each.keys() & {"parameters", "arguments"}:
            each[key] = _as_text(each[key])
    return table


def _tool_tables(functions: Iterable[dict[str, Any]]) -> Iterable[dict[str, str]]:
    for function in functions:
        table = {"name": function["name"], "description": function.get("description") or ""}
        yield table | ({"parameters": _as_text(function["parameters"])} if function.get("parameters") else {})
