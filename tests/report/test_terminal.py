"""The summary in a terminal."""

from pytest_abgate import read_run
from pytest_abgate.report import terminal
from tests.support.site import ROOT


def lines_of(name, *, verbose):
    return [text for text, _ in terminal.lines(read_run(ROOT / "tests/runs" / name).summary, verbose=verbose)]


def test_the_verdict_comes_first_and_a_defect_has_one_rerun_command():
    lines = lines_of("format-2", verbose=False)

    assert lines[1] == "verdict: regression"
    assert sum("pytest legs.toml::" in line for line in lines) == 1


def test_unknown_figures_and_each_lost_pair_appear_only_with_v():
    short, long = ("\n".join(lines_of("format-2", verbose=verbose)) for verbose in (False, True))

    for words in ("cost per solved episode", "lost pairs:\n"):
        assert (words in short, words in long) == (False, True)


def test_a_summary_with_many_groups_and_findings_fits_on_a_screen(night):
    scripted = {"kind": "scripted"}
    summary = night.run(suite="conformance", baseline=scripted, candidate=scripted, domains="cuts")
    groups = {f"group{number}": summary.cases["cuts"] for number in range(20)}
    groups["group17"] = groups["group17"].model_copy(update={"new": 3})
    verdict = summary.verdict.model_copy(update={"findings": ("both fail: something",) * 29})
    lines = [
        text
        for text, _ in terminal.lines(summary.model_copy(update={"cases": groups, "verdict": verdict}), verbose=False)
    ]

    assert len(lines) == 20
    assert [line.split()[0] for line in lines[-3:-1]] == ["group17", "all"]
    assert lines[-1] == "-v and the page have 29 findings and all the figures"


def test_a_proven_fault_has_no_second_count():
    lines = lines_of("format-2", verbose=False)

    assert sum("call_in_reasoning" in line for line in lines) == 1
    assert "  the cross-check proves 1 new defect of the candidate" in lines


def test_the_change_in_a_priced_leg_s_score_is_stated_once(night):
    summary = night.run(trials=2, tolerance=0.02, prices={"m": {"input": 1, "output": 1}})
    text = "\n".join(text for text, _ in terminal.lines(summary, verbose=False))

    assert (text.count("+0.0 points"), "a drop in pass^1 of more than" in text) == (1, True)
