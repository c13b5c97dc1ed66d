"""Where a model's family comes from: the hub, a staged folder, a lone template, or a file of the user's."""

import base64
import json

import pytest

from pytest_abgate.scripted.cue import Output, ToolCall
from pytest_abgate.scripted.families import FAMILIES, family_of

TEMPLATE = """\
{%- for tool in tools or [] %}{{ tool.function | tojson }}{% endfor %}
{%- for message in messages %}<|{{ message.role }}|>{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|stop|>
{%- endfor %}
{%- if add_generation_prompt %}<|assistant|>{% endif %}"""
FAMILY = """
tokens = ["<tool_call>", "</tool_call>"]
calls = '''
{% for call in calls %}
<tool_call>
{"name": "{{ call.name }}", "arguments": {{ call.arguments | tojson }}}
</tool_call>{% endfor %}'''
"""
LEG = {"suite": "conformance", "domains": "shapes", "candidate": {"kind": "smg", "tool_parser": "qwen"}}
PLAIN = ("-k", "one-call or no-call", "--leg-gate")


def tiktoken_files(architecture):
    """The small files of a model that, like Kimi's, has a tiktoken vocabulary and no tokenizer.json."""
    tokens = ["<|stop|>", "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>", "<tool_call>", "</tool_call>"]
    added = {256 + n: {"content": token, "special": token.startswith("<|")} for n, token in enumerate(tokens)}
    return {
        "tiktoken.model": b"".join(b"%s %d\n" % (base64.b64encode(bytes([byte])), byte) for byte in range(256)),
        "tokenizer_config.json": json.dumps({"eos_token": "<|stop|>", "added_tokens_decoder": added}).encode(),
        "config.json": json.dumps({"architectures": [architecture]}).encode(),
        "chat_template.jinja": TEMPLATE.encode(),
    }


@pytest.mark.slow
def test_a_new_model_needs_only_its_id_and_its_weights_are_not_fetched(site, hub):
    hub.files = tiktoken_files("NewForCausalLM") | {"model.safetensors": b"weights"}
    site.env |= {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}
    site.leg(model="acme/new-model", **LEG)
    result = site.run(*PLAIN)
    (config,) = site.path.parent.glob("cache/abgate/scripted/*/config.json")

    assert (result.code, result.counts["passed"]) == (0, 9)
    assert "The tokenizer and chat template are the real ones" in result.output
    assert json.loads(config.read_text())["architectures"] == ["NewForCausalLM"]
    assert len(hub.downloads) == 4


def test_the_faultless_frontend_obeys_the_thinking_switch_of_a_model_without_a_template(site):
    files = tiktoken_files("DeepseekV4ForCausalLM")
    del files["chat_template.jinja"]
    for name, data in files.items():
        site.write(f"models/deepseek-ai/DeepSeek-V4/{name}", data.decode())
    keys = {"model": "deepseek-ai/DeepSeek-V4", "model_cache": "models", "domains": "thinking, formats"}
    site.leg(suite="conformance", candidate={"kind": "scripted"}, **keys)
    result = site.run("--leg-gate", "-k", "off")

    assert (result.code, site.summary["defects"]) == (0, [])
    assert result.counts["passed"] > 20


@pytest.mark.parametrize("keys", [{"chat_template": "own.jinja"}, {"script": {"family": "acme.toml"}}])
@pytest.mark.slow
def test_a_lone_template_or_a_family_s_file_is_enough_offline(site, keys):
    site.write("own.jinja", TEMPLATE)
    site.write("acme.toml", FAMILY)
    site.leg(model="acme/new-model", **LEG, **keys)
    result = site.run(*PLAIN)

    assert (result.code, result.counts["passed"]) == (0, 9)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "its id is unknown, and no chat template of it is at hand"),
        ({"chat_template": "strict.jinja"}, "it cannot render a question with a tool on offer"),
        ({"script": {"family": "empty.toml"}}, "a plain turn cannot be written"),
    ],
)
def test_a_model_without_a_family_is_refused_with_the_reason(site, keys, message):
    site.write("strict.jinja", "{{ raise_exception('no tools') if tools else messages[0].content }}")
    site.write("empty.toml", 'calls = "<call/>"')
    site.leg(model="moonshotai/Kimi-K3", **LEG, **keys)
    result = site.run()

    assert (result.code, len(result.output.strip().splitlines())) == (4, 1)
    assert message in result.output


@pytest.mark.parametrize("model", ["moonshotai/Kimi-K3", "MiniMaxAI/MiniMax-M4", "Qwen/Qwen3.55", "zai-org/GLM-6"])
def test_a_successor_is_not_given_its_predecessor_s_markup(model):
    assert family_of(model) is None


def test_no_think_block_is_opened_after_a_prompt_that_has_closed_one():
    qwen, prompt = FAMILIES["qwen"], "<|im_start|>assistant\n<think>\n\n</think>\n\n"

    assert not qwen.may_reason(prompt)
    assert "think" not in qwen.write(Output(calls=(ToolCall("f", {}),)), think_is_open=qwen.opens_reasoning(prompt))
