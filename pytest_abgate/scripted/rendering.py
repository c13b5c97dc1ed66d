"""Renders Jinja templates in a sandbox: our own, and models' chat templates as transformers would."""

import datetime
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

_REASONING_NAMES = ("reasoning_content", "thinking", "reasoning")
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")
"""These tags mark the model's own turns for training. They render as Jinja's `with` does."""


class TemplateError(ValueError):
    """A template cannot be compiled, or it refused what it was given."""


def render_own(template: str, variables: Mapping[str, Any]) -> str:
    """Render one of our own templates, or a part of a family's file."""
    try:
        return str(_compiled(template, keep_trailing_newline=True).render(variables))
    except Exception as error:  # A template can raise anything.
        raise TemplateError(str(error)) from None


def render_real(template: str, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
    """Render a model's chat template. A test holds the result against that of transformers, on real templates."""
    given = {"tools": None, "documents": None, "add_generation_prompt": False, **variables}
    try:
        compiled = _compiled(_GENERATION_TAG.sub(r"\1with\2", template), keep_trailing_newline=False)
        return str(compiled.render(given, messages=list(map(_with_each_name_for_reasoning, messages))))
    except Exception as error:  # A template can raise anything.
        raise TemplateError(" ".join(str(error).split())[:200]) from None


def _with_each_name_for_reasoning(message: Mapping[str, Any]) -> dict[str, Any]:
    """Templates disagree on the name under which a message holds its reasoning."""
    for name in _REASONING_NAMES:
        if message.get(name) is not None:
            return {"thinking": message[name], **message, "reasoning_content": message[name]}
    return dict(message)


@functools.cache
def _compiled(template: str, *, keep_trailing_newline: bool) -> Any:
    import jinja2.sandbox  # Every command imports the families, and few of them write anything.

    # A model's template, a family's file or a recording may come from anywhere.
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=keep_trailing_newline,
        extensions=["jinja2.ext.loopcontrols"],
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals |= {
        "raise_exception": _refuse,
        "strftime_now": lambda form: datetime.datetime.now().strftime(form),
        # Jinja offers the classes themselves, through which a template could reach Python's internals.
        "dict": lambda *items, **named: dict(*items, **named),
        "namespace": lambda *items, **named: jinja2.utils.Namespace(_without_private_names(dict(*items, **named))),
    }
    parsed = environment.parse(template)
    _without_private_names({each.attr: None for each in parsed.find_all(jinja2.nodes.NSRef)})
    return environment.from_string(parsed)


def _without_private_names(values: dict[Any, Any]) -> dict[Any, Any]:
    """Python calls some attributes of an object by itself, so a template may not give a namespace any such name."""
    for name in values:
        if str(name).startswith("_"):
            _refuse(f"a namespace may not have the attribute {name}")
    return values


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
