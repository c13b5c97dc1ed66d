"""Renders chat templates as frontends do."""

import functools
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from .family import THINK, Family


def generated(family: Family) -> str:
    """Return our own chat template, fitted to a family."""
    text = Path(__file__).with_name("chat_template.jinja").read_text()
    return text.replace("{# opening #}", f"{THINK}\n" if family.think_in_prompt else "")


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@functools.cache
def _compiled(template: str) -> jinja2.Template:
    # A real template is somebody else's code.
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    return environment.from_string(template, globals={"raise_exception": _refuse, "strftime_now": time.strftime})


def render(template: str, request: Mapping[str, Any], variables: Mapping[str, Any], *, ask: bool = True) -> str:
    """Render a request's prompt. With `ask`, the prompt ends by opening the assistant's turn."""
    messages = [_for_template(message) for message in request["messages"]]
    return _compiled(template).render(
        variables, messages=messages, tools=request.get("tools"), add_generation_prompt=ask
    )


def _for_template(message: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a message to what templates expect: text as its content, and parsed arguments in its calls."""
    content = message.get("content") or ""
    shown = {**message, "content": content if isinstance(content, str) else "\n".join(part["text"] for part in content)}
    if calls := shown.pop("tool_calls", None):
        shown["tool_calls"] = [
            {**call, "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"] or "{}")}}
            for call in calls
        ]
    return shown
