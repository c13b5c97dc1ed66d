"""Writes the table of a conformance case, from a recorded turn or from a case."""

import json
from collections.abc import Iterable
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.judge.recorded_turn import TurnCheck
from pytest_abgate.records import Reply
from pytest_abgate.scripted.cue import MARK
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.json_text import arguments_of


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
