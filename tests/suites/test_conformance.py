"""Which cases a conformance leg has."""

import json
import re

import pytest

from pytest_abgate import InputError
from pytest_abgate.models.family_choice import family_for
from pytest_abgate.models.stand_in import stand_in
from pytest_abgate.scripted.families import FAMILIES
from pytest_abgate.scripted.rendering import render_real
from pytest_abgate.suites.conformance.builtin_cases import BUILT_IN
from pytest_abgate.suites.conformance.case import read_cases
from tests.support.setups import starter


def tasks_with(tmp_path, text):
    (tmp_path / "cases.toml").write_text(text)
    overrides = ("suite=conformance", "domains=custom", "script.tokenizer=generated", f"cases={tmp_path}/cases.toml")
    return starter("demo", *overrides).tasks


@pytest.mark.parametrize("group", BUILT_IN)
def test_a_user_s_case_never_takes_the_place_of_a_built_in_one(tmp_path, group):
    name = BUILT_IN[group](FAMILIES["qwen"])[0].name

    with pytest.raises(InputError, match=f'already a case named "{name}"'):
        tasks_with(tmp_path, f'[[case]]\nname = "{name}"')


def test_a_case_has_a_whole_test_and_one_for_each_size_of_chunk(tmp_path):
    tasks = tasks_with(tmp_path, '[[case]]\nname = "mine"\ntext = "Hi"\nchunks = [2]')

    assert [key.task for key in tasks.pairs if key.task.startswith("mine")] == ["mine-whole", "mine-stream2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[case]]\nname = "a"\ncall = []', 'unknown key "case.0.call". Did you mean "calls"?'),
        ('[[case]]\nname = "a"\ncompare_prompts = true', 'unknown key "case.0.compare_prompts"'),
        ('[[case]]\nname = "a"\nrequest = "{"', "case.0.request must be a table, or a JSON object as text"),
        ('[[known]]\ncase = "a"\nfault = "lost"', 'fault "lost" is unknown. Did you mean "lost_call"?'),
    ],
)
def test_a_mistake_in_a_cases_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        tasks_with(tmp_path, text)


NO_TOOL_TURNS = """{% for message in messages %}
{% if message.role != ["user", "assistant"][loop.index0 % 2] %}{{ raise_exception("roles must alternate") }}{% endif %}
{{ "[Q] " ~ message.content ~ " [A]" if message.role == "user" else message.content }}{% endfor %}"""


@pytest.mark.parametrize("script", [{}, {"family": "hermes"}])
def test_a_template_without_tool_turns_runs_the_cases_that_need_no_tools(night, script):
    (night.folder / "plain.jinja").write_text(NO_TOOL_TURNS)
    keys = {"chat_template": "plain.jinja", "script": script, "domains": "requests, sampling"}
    summary = night.run(suite="conformance", baseline=None, candidate={"kind": "scripted"}, **keys)

    assert (summary.verdict.state, summary.coverage.scored) == ("parity", 17)
    assert "the chat template has no tool turns" in str(summary.verdict.findings)


def test_a_model_with_such_a_template_needs_no_family(tmp_path):
    (tmp_path / "plain.jinja").write_text(NO_TOOL_TURNS)
    plan = starter(
        "qwen3.6", "model=unknown", f"chat_template={tmp_path / 'plain.jinja'}", "script.tokenizer=generated"
    )

    assert family_for(plan.leg.candidate).name == "plain"


def test_a_case_may_not_overwrite_its_cue(tmp_path):
    file = tmp_path / "cases.toml"
    file.write_text('[[case]]\nname = "a"\nrequest = { messages = [{ role = "user", content = "Hi" }] }')

    with pytest.raises(InputError, match="sets messages, so the scripted model would not learn what to write"):
        read_cases(file)


def test_the_harmony_model_s_folder_has_a_template_in_its_own_markup():
    folder = stand_in(starter("gpt-oss", "script.tokenizer=generated").leg.candidate).folder
    template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]

    assert render_real(template, [{"role": "user", "content": "Hi"}], {"add_generation_prompt": True}).endswith(
        "<|start|>user<|message|>Hi<|end|><|start|>assistant"
    )
