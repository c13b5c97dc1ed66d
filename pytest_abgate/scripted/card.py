"""The card in a generated folder, which tells the scripted model its family, and the prompt that it gives a request."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .derivation import derive
from .families import FAMILIES
from .family import Family, family_from
from .rendering import TemplateError, render_own, render_real

CARD_FILE = "abgate.json"
STAND_IN = "This prompt is from a stand-in template."

_SWITCH = """\
{{% if enable_thinking is not defined %}}{{% set enable_thinking = {default} %}}{{{{ {unasked} }}}}
{{%- elif enable_thinking %}}{{{{ {opened} }}}}
{{%- else %}}{{{{ {closed} }}}}{{% endif %}}"""


@dataclass(frozen=True)
class ModelCard:
    """What the model needs to know of its folder."""

    family: str
    vocabulary: str
    """The kind of vocabulary: `bytes`, `o200k` or `real`."""
    ends: list[str]
    """The tokens that end a turn. The first is added to an output whose family has none of its own."""
    turn_marker: str
    """What the prompt holds once for each of the agent's turns."""
    marks_new_turn: bool = True
    """Whether the prompt also holds the marker for the turn that is about to be written."""
    template: str | None = None
    """The chat template, or None where frontends render the prompt with code of their own."""
    template_variables: dict[str, str] = field(default_factory=dict)
    template_is_ours: bool = True
    has_tool_turns: bool = True
    """Whether the template can render a call and its result."""
    spare_template: str | None = None
    """The template for those frontends that need one, of a model whose prompts others render with their own code."""
    family_origin: dict[str, Any] | None = None
    """The table or the template that the family comes from, unless it is built in."""

    @classmethod
    def read(cls, folder: Path) -> "ModelCard":
        return cls(**json.loads((folder / CARD_FILE).read_bytes()))

    def build_family(self) -> Family:
        origin = self.family_origin
        if origin is None:
            return FAMILIES[self.family]
        if "table" in origin:
            return family_from(self.family, origin["table"])
        return derive(origin["template"], origin["variables"])


def generated_template(family: Family) -> str:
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


def harmony_template() -> str:
    """Our own template in harmony's markup. Its prompts have `STAND_IN`, and are not those of the real template."""
    return Path(__file__).with_name("harmony_template.jinja").read_text()


def render_prompt(card: ModelCard, request: Mapping[str, Any]) -> str | None:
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
