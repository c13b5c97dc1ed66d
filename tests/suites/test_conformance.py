"""Which cases a conformance leg has."""

import re

import pytest

from pytest_abgate import InputError
from pytest_abgate.scripted.families import FAMILIES
from pytest_abgate.suites.conformance.builtin_cases import BUILT_IN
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
