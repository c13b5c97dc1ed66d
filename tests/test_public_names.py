"""What `import pytest_abgate` offers."""

import pytest

import pytest_abgate
from tests.support.site import ROOT


@pytest.mark.parametrize("name", pytest_abgate.__all__)
def test_each_name_can_be_imported(name):
    assert name in dir(pytest_abgate)
    assert getattr(pytest_abgate, name) is not None


def test_read_run_gives_the_summary_the_episodes_and_their_turns():
    run = pytest_abgate.read_run(ROOT / "tests/runs/format-1")

    assert run.summary.overall.pass1.delta == -0.5
    assert [each.arm for each in run.episodes] == ["baseline", "candidate"] * 2
    assert len(run.transcript(run.episodes[0]).turns) == run.episodes[0].turns


def test_read_run_refuses_a_folder_that_holds_no_run(tmp_path):
    with pytest.raises(pytest_abgate.InputError, match=str(tmp_path)):
        pytest_abgate.read_run(tmp_path)


def test_compare_gives_the_verdict_of_the_manual():
    verdict = pytest_abgate.compare(
        {"retail": {"0": [1, 1], "1": [1, 0]}},
        {"retail": {"0": [1, 0], "1": [0, 0]}},
        tolerance=0.02,
    )

    assert (verdict.state, verdict.comparison.overall.pass1.delta) == ("inconclusive", -0.5)
    assert verdict.reasons
    assert pytest_abgate.compare({"retail": {"0": [1]}}, {"retail": {"0": [None]}}).state == "incomplete"
    with pytest.raises(ValueError, match="tasks"):
        pytest_abgate.compare({"retail": {"0": [1]}}, {"retail": {"1": [1]}})
