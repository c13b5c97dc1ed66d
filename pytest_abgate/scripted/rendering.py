"""The two Jinja renderers: a quick one for our own templates, and the one that models' templates are written for."""

import functools
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any


class TemplateError(ValueError):
    """A template cannot be compiled, or it refused what it was given."""


@functools.cache
def _compiled(template: str) -> Any:
    import jinja2.sandbox  # Every command imports the families, and few of them write anything.

    # A family's file, or a recording, may come from anywhere.
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    return environment.from_string(template)


def render_own(template: str, variables: Mapping[str, Any]) -> str:
    """Render one of our own templates, or a part of a family's file."""
    try:
        return str(_compiled(template).render(variables))
    except Exception as error:  # A template can raise anything.
        raise TemplateError(str(error)) from None


def render_real(template: str, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
    """Render a model's chat template with transformers, which takes a second to import."""
    # It would otherwise tell the user that torch is missing.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    from transformers.utils.chat_template_utils import render_jinja_template

    try:
        (text,), _ = render_jinja_template([list(messages)], chat_template=template, **variables)
    except Exception as error:  # A template can raise anything.
        raise TemplateError(" ".join(str(error).split())[:200]) from None
    return str(text)
