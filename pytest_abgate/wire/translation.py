"""Takes a Chat Completions request apart, for the APIs into which a conformance case is translated."""

from collections.abc import Collection
from typing import Any

from pytest_abgate.wire.json_text import Json
from pytest_abgate.wire.loose import as_table, as_tables
from pytest_abgate.wire.protocol import InexpressibleError


def require_only(request: Json, fields: Collection[str]) -> None:
    """Raise unless each of a request's fields has an equivalent. A null field is a shape of Chat Completions alone."""
    for name, value in request.items():
        if name not in fields or value is None:
            raise InexpressibleError(f"the field {name}")
    if not as_tables(request.get("messages")):
        raise InexpressibleError("a request without messages")


def texts_of(content: Any) -> str | list[str]:
    """A message's content as one text, or as the texts of its parts."""
    if isinstance(content, str):
        return content
    if not as_tables(content) or any(part.get("type") != "text" for part in as_tables(content)):
        raise InexpressibleError("a message whose content is no text")
    return [part.get("text", "") for part in content]


def functions_in(entries: Any) -> list[Json]:
    """The function of each tool or call."""
    return [as_table(entry.get("function")) for entry in as_tables(entries)]


def result_id(message: Json) -> str:
    if "tool_call_id" not in message:
        raise InexpressibleError("a result without an id")
    return str(message["tool_call_id"])


def forced_tool(choice: Any) -> Any:
    """The name in a `tool_choice` that forces one tool."""
    return as_table(as_table(choice).get("function")).get("name")
