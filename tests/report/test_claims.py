"""A report claims only what was measured, and advises only where the evidence points."""

import pytest

from pytest_abgate import read_run
from pytest_abgate.report import markdown
from pytest_abgate.report.advice import Advice
from pytest_abgate.report.entries import entry_views
from pytest_abgate.run.turn_check import EpisodeChecker
from pytest_abgate.store.folder import RunFolder
from tests.support.night import error, when
from tests.support.site import ROOT

SCRIPTED = {"baseline": {"kind": "scripted"}, "candidate": {"kind": "scripted"}, "user": {"model": "scripted"}}


def test_a_run_whose_cross_check_never_began_says_nothing_of_its_turns(night, monkeypatch):
    async def full_disk(checker, episode):
        raise OSError(28, "No space left")

    monkeypatch.setattr(EpisodeChecker, "check", full_disk)
    page = markdown.render(night.run(**SCRIPTED, tasks=2))

    assert "cross-check: no turn was checked" in page
    assert [words for words in ("are the same", "bare rule", "no new defect") if words in page] == []


def test_a_run_without_a_scored_pair_has_no_table(night):
    night.candidate.behaviour = when(lambda call: True, error(429, "insufficient_quota"))
    summary = night.run(tasks=2)

    assert (summary.verdict.state, summary.coverage.scored, summary.verdict.bare_rule) == ("incomplete", 0, None)
    assert "pass^1" not in markdown.render(summary)


def with_arms(**candidate):
    """The manifest of a night with two equal SMG arms, but for these keys of the candidate."""
    manifest = RunFolder(ROOT / "tests/runs/format-2").manifest()
    programs = [each.model_copy(update={"build": "1"}) for each in manifest.candidate.programs]
    arm, keys = manifest.candidate.model_copy(update={"programs": programs}), manifest.settings["candidate"]
    settings = manifest.settings | {"baseline": keys, "candidate": keys | candidate}
    return manifest.model_copy(update={"baseline": arm, "candidate": arm, "settings": settings})


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"engine_args": ["--kv-cache-dtype", "fp8"]}, "the candidate's engine, since both arms parse alike"),
        ({"engine_args": ["--reasoning-parser", "qwen3"]}, "candidate.tool_parser"),
        ({"tool_parser": "qwen"}, "candidate.tool_parser"),
    ],
)
def test_a_parser_is_blamed_only_if_the_arms_parse_differently(keys, advice):
    assert Advice(with_arms(**keys))("schema_mismatch") == advice


def test_a_changed_prompt_is_not_put_down_to_the_template_that_both_arms_have():
    advice = Advice(with_arms())

    assert "template" not in advice.on_a_proof("prompt_changed", "the key strict is added")
    assert advice.on_a_proof("prompt_changed", "the same text has other token ids") == "the candidate's tokenizer"


def test_two_prompts_are_shown_apart_with_the_place_at_which_they_part():
    seen = 'the baseline\'s engine got …"a\\nb c"…, and the candidate\'s …"a\\nb d"…'

    assert [(each.text, each.parts_at) for each in entry_views([("seen", seen)])] == [("a\nb c", 4), ("a\nb d", 4)]


def test_a_process_s_own_error_comes_before_the_signal_that_ended_it(night):
    dying = {"kind": "command", "command": ["sh", "-c", "echo 'TypeError: in abgate_scripted'; kill -9 $$"]}
    night.run(candidate=dying)
    reason = read_run(night.run_folder).summary.verdict.reasons[0]

    assert "did not start: TypeError: in abgate_scripted; then command was killed by signal 9" in reason
    assert "(log: logs/candidate-command.log)" in reason
