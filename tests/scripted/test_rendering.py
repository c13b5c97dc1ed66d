"""A model's chat template renders as it does in transformers, and cannot leave its sandbox."""

import pytest

from pytest_abgate.scripted.rendering import TemplateError, render_real
from tests.support.staging import real_templates

TOOLS = [{"type": "function", "function": {"name": "find", "description": "<é>", "parameters": {"properties": {}}}}]
CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "find", "arguments": {"sku": "é-7", "n": [1]}}}
QUESTION = {"role": "user", "content": "Where is <it>?"}
CONVERSATIONS = [
    ([QUESTION], {}),
    ([{"role": "user", "content": [{"type": "text", "text": "Hi"}]}], {"add_generation_prompt": True}),
    ([{"role": "system", "content": "Be brief."}, QUESTION], {"add_generation_prompt": True, "enable_thinking": False}),
    ([QUESTION, {"role": "assistant", "content": "Here.", "reasoning": "Hm."}], {}),
    (
        [
            QUESTION,
            {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [CALL]},
            {"role": "tool", "content": "Found.", "tool_call_id": CALL["id"]},
        ],
        {"tools": TOOLS, "add_generation_prompt": True},
    ),
]


def text_or_none(render, *arguments, **named):
    try:
        return render(*arguments, **named)
    except Exception:
        return None


@pytest.mark.heavy
def test_each_real_template_renders_as_in_transformers():
    from transformers.utils.chat_template_utils import render_jinja_template

    rendered = 0
    for name, path in real_templates().items():
        for messages, variables in CONVERSATIONS:
            template, given = path.read_text(), {"bos_token": "<s>", "eos_token": "</s>", **variables}
            theirs = text_or_none(render_jinja_template, [messages], chat_template=template, **given)
            assert text_or_none(render_real, template, messages, given) == (theirs and theirs[0][0]), name
            rendered += theirs is not None
    assert rendered > 400


def test_the_tags_for_training_and_the_last_newline_render_as_nothing():
    template = "a {%- generation -%} {{ messages[0].content | tojson }} {%- endgeneration %}\n.\n"

    assert render_real(template, [{"content": "<é>"}], {}) == 'a"<é>".'


@pytest.mark.parametrize(
    "template",
    [
        "{{ ''.__class__.__mro__[1] }}",
        "{{ dict.mro() }}",
        "{{ namespace(__html__=1) }}",
        "{% set ns = namespace() %}{% set ns.__html__ = 1 %}",
        "{{ messages.append(1) }}",
        "{{ raise_exception('No.') }}",
    ],
)
def test_a_template_that_oversteps_or_refuses_is_an_error(template):
    with pytest.raises(TemplateError):
        render_real(template, [], {})
