"""Renders a request's prompt as frontends do."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .card import ModelCard
from .family import Family
from .rendering import TemplateError, render_own, render_real

_SWITCH = """\
{{% if enable_thinking is not defined %}}{{% set enable_thinking = {default} %}}{{{{ {unasked} }}}}
{{%- elif enable_thinking %}}{{{{ {opened} }}}}
{{%- else %}}{{{{ {closed} }}}}{{% endif %}}"""


def generated(family: Family) -> str:
    """Return our own chat template, fitted to a family.

    As real ones do, it opens or closes the think block as the request asks. It states its default, since gateways read
    a template's source to learn whether an output starts inside the reasoning.
    """
    text = Path(__file__).with_name("chat_template.jinja").read_text()
    if not family.has_think_block:
        return text.replace("{# opening #}", "")
    opened, closed = json.dumps(f"{family.think[0].strip()}\n"), json.dumps(family.thought(""))
    default, unasked = ("true", opened) if family.think_in_prompt else ("false", '""')
    if family.always_thinks:
        opened = closed = unasked
    return text.replace("{# opening #}", _SWITCH.format(default=default, unasked=unasked, opened=opened, closed=closed))


def render(card: ModelCard, request: Mapping[str, Any]) -> str | None:
    """Render a request's prompt, or return None for a model without a template. Raises `TemplateError`."""
    if card.template is None:
        return None
    keeps_parts = not card.template_is_ours and _reads_parts(card.template)
    messages = [_for_template(message, keeps_parts=keeps_parts) for message in request["messages"]]
    if "developer" not in card.template and any(message["role"] == "developer" for message in messages):
        messages = _as_one_system_message(messages)
    variables = {
        **(request.get("chat_template_kwargs") or {}),
        **card.template_variables,
        "tools": request.get("tools") or None,
        "add_generation_prompt": True,
    }
    if card.template_is_ours:
        return render_own(card.template, {**variables, "messages": messages})
    return render_real(card.template, messages, variables)


def thinking_switch(family: Family, request: Mapping[str, Any]) -> str:
    """Stand for the prompt of a model without a template, as far as that prompt would let the model reason or not."""
    given = request.get("chat_template_kwargs") or {}
    is_off = given.get("enable_thinking") is False or given.get("thinking") is False
    return family.thought("") if is_off and family.has_think_block else family.switch


def _as_one_system_message(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join the system's and the developer's messages, for a template that does not know the developer."""
    rules = [each["content"] for each in messages if each["role"] in ("system", "developer")]
    others = [each for each in messages if each["role"] not in ("system", "developer")]
    return [{"role": "system", "content": "\n\n".join(map(_as_text, rules))}, *others]


def _as_text(content: str | list[dict[str, str]]) -> str:
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


@functools.cache
def _reads_parts(template: str) -> bool:
    """Whether a template takes a message's content as a list of parts."""
    question = {"role": "user", "content": [{"type": "text", "text": "probe question"}]}
    try:
        prompt = render_real(template, [question], {"bos_token": "", "eos_token": ""})
    except TemplateError:
        return False
    return "probe question" in prompt and "'type'" not in prompt


def _for_template(message: Mapping[str, Any], *, keeps_parts: bool) -> dict[str, Any]:
    """Convert a message to what templates expect: no null as its content, and parsed arguments in its calls."""
    content = message.get("content") or ""
    if not keeps_parts or message["role"] == "tool":
        content = _as_text(content)
    shown: dict[str, Any] = {key: value for key, value in message.items() if value is not None} | {"content": content}
    if calls := shown.pop("tool_calls", None):
        shown["tool_calls"] = [
            {**call, "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"] or "{}")}}
            for call in calls
        ]
    return shown
