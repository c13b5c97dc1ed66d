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

    for words in ("cost per solved task", "lost pairs:\n"):
        assert (words in short, words in long) == (False, True)
