"""The arithmetic against SciPy and against counting, and the states."""

import itertools
import math

import numpy as np
import pytest
import scipy.stats
from hypothesis import strategies as st

from benchmarks import calibration
from benchmarks.bfcl_calibration import share_of_regressions
from pytest_abgate import compare
from pytest_abgate.stats.power import Difficulty, power
from pytest_abgate.stats.scores import TaskRewards, pass_k, score
from pytest_abgate.stats.significance import excess_faults, p_value
from pytest_abgate.verdict.scores import decide_by_scores
from tests.support.seeded import given

BETAS = [dict.fromkeys(("retail", "airline", "telecom"), (1.5, 0.37))]


def night(*rewards):
    return {"retail": dict(enumerate(rewards))}


@given(st.lists(st.sampled_from([-1, -0.5, -1 / 3, 0, 0.25, 2 / 7, 0.5, 1]), min_size=2, max_size=10))
def test_the_sign_flip_test_is_scipys_exact_permutation_test(differences):
    whole = np.rint(np.array(differences) * 84)
    exact = scipy.stats.permutation_test((whole,), np.sum, permutation_type="samples", alternative="less")

    assert p_value(differences) == pytest.approx(exact.pvalue)


@pytest.mark.parametrize(("losses", "wins"), [(5, 0), (30, 18), (25_300, 24_700)])
def test_with_equal_differences_it_is_the_binomial_test(losses, wins):
    expected = scipy.stats.binomtest(wins, wins + losses, alternative="less").pvalue

    assert p_value([-1] * losses + [1] * wins) == pytest.approx(expected)


def test_on_many_real_numbers_it_approaches_the_t_test():
    differences = np.random.default_rng(1).normal(-0.03, 1, 5000)
    expected = scipy.stats.ttest_1samp(differences, 0, alternative="less").pvalue

    assert p_value(differences) == pytest.approx(expected, rel=0.03)


@given(st.lists(st.sampled_from([0, 1]), min_size=1, max_size=6), st.data())
def test_pass_k_is_the_share_of_subsets_that_all_pass(rewards, data):
    k = data.draw(st.integers(1, len(rewards)))

    assert pass_k(rewards, k) == pytest.approx(np.mean([all(each) for each in itertools.combinations(rewards, k)]))


def test_the_interval_of_one_domain_is_bonett_and_prices():
    verdict = compare(night(*[[1]] * 12, *[[0]] * 28), night(*[[0]] * 9, *[[1]] * 7, *[[0]] * 24))
    lost, won = (9 + 1) / 42, (4 + 1) / 42
    margin = scipy.stats.norm.ppf(0.975) * math.sqrt((lost + won - (won - lost) ** 2) / 42)
    figure = verdict.comparison.overall.pass1

    assert (figure.low, figure.high) == pytest.approx((won - lost - margin, won - lost + margin))
    assert (verdict.comparison.overall.wins, verdict.comparison.overall.losses) == (4, 9)


@pytest.mark.parametrize(
    ("baseline", "candidate", "tolerance", "state"),
    [
        ([[1, 1]] * 3, [[1, 1]] * 3, 0.02, "inconclusive"),
        ([[1, 1]] * 136, [[1, 1]] * 136, 0.02, "inconclusive"),
        ([[1, 1]] * 137, [[1, 1]] * 137, 0.02, "parity"),
        ([[1, 1]] * 300, [[1, 1]] * 300, 0, "inconclusive"),
        ([[0, 1]] * 20, [[1, 1]] * 20, 0, "parity"),
        ([[1, 1]] * 5, [[0, 0]] * 5, 0.02, "regression"),
        # One task is one piece of evidence, however many trials it has.
        ([[1] * 20] * 2, [[0] * 20] * 2, 0.02, "inconclusive"),
        ([[1]] * 500, [[0]] * 10 + [[1]] * 490, 0.02, "inconclusive"),
        ([[1]] * 500, [[0]] * 10 + [[1]] * 490, 0, "regression"),
        ([[0.9, 0.7]] * 12, [[0.5, -0.2]] * 12, 0.02, "regression"),
        ([[1, 1]] * 9, [[0, None]] * 9, 0.02, "incomplete"),
        ([[1], [1]], [[1], []], 0.02, "incomplete"),
        ([], [], 0.02, "incomplete"),
        ([[0]] * 200, [[0]] * 200, 0.02, "incomplete"),
    ],
)
def test_states(baseline, candidate, tolerance, state):
    assert compare(night(*baseline), night(*candidate), tolerance).state == state


def test_one_task_with_an_extra_trial_hides_nothing():
    assert compare(night(*[[1, 1]] * 20, [1, 0, 1]), night(*[[0, 1]] * 20, [1, 1, 1])).state == "regression"


def test_identical_arms_with_unequal_trials_keep_the_level():
    draws = np.random.default_rng(0)
    nights = [[night(*(draws.random((30, trials)) < 0.95)) for trials in (1, 8)] for _ in range(200)]

    assert sum(compare(*sides).state == "regression" for sides in nights) <= 10


def test_a_handful_of_lost_tasks_is_too_few_to_tell():
    assert compare(night(*[[1]] * 4), night(*[[0]] * 4)).reasons[1].endswith("too few tasks to tell")


def test_an_incomplete_verdict_still_shows_the_regression_in_it():
    verdict = compare(night(*[[1]] * 9), night(*[[0]] * 8, [None]))

    assert verdict.reasons[1].startswith("regression in the partial figures: pass^1 fell by 100.0")


def test_overall_is_the_mean_of_domains_and_a_short_task_counts_in_pass_1_only():
    baseline = {"a": {1: [1, 1], 2: [1, 0], 3: [0]}, "b": {1: [1, 1, 1]}}
    candidate = {"b": {1: [1, 0]}, "a": {3: [1], 2: [1, 1], 1: [1, 1]}}
    figures = compare(baseline, candidate).comparison.overall.pass_at

    assert (figures[1].baseline, figures[1].candidate) == (0.75, 0.75)
    assert (figures[2].baseline, figures[2].candidate) == (0.75, 0.5)


@pytest.mark.parametrize(
    "candidate", [{"retail": {9: [1]}}, {"airline": {0: [1]}}, night([math.nan]), night("1"), night(1)]
)
def test_input_that_cannot_be_compared_is_refused(candidate):
    with pytest.raises(ValueError, match=r"different|finite numbers"):
        compare(night([1]), candidate)


def test_faults_are_evidence_by_task_and_only_where_they_decide():
    on_many, in_one = dict.fromkeys(range(7), 1), {0: 500}

    assert [each.fault for each in excess_faults({}, {"empty_reply": on_many, "timeout": in_one})] == ["empty_reply"]
    assert excess_faults({}, {"empty_reply": in_one}) == []
    assert excess_faults({"empty_reply": on_many}, {}) == []
    assert excess_faults({}, {"truncated": on_many, "lost_call": on_many}, ignored=["truncated", "lost_call"]) == []
    assert [each.fault for each in excess_faults({}, {name: {name: 1} for name in "abcdefg"})] == ["any"]


def test_a_domain_that_falls_is_a_regression_whatever_the_others_gain():
    def domains(airline, telecom):
        passed = {"retail": 20, "airline": airline, "telecom": telecom}
        return {name: {task: [int(task < count)] * 2 for task in range(30)} for name, count in passed.items()}

    verdict = compare(domains(24, 12), domains(12, 24))

    assert (verdict.state, verdict.comparison.overall.pass1.delta) == ("regression", 0)
    assert verdict.reasons[0].startswith("airline fell by 40.0 points")


@pytest.mark.parametrize(("size", "state"), [(16, "regression"), (6, "inconclusive")])
def test_small_categories_that_fall_to_0_never_pass_as_parity_among_thousands_of_entries(size, state):
    kept, lost = TaskRewards([1], [1]), TaskRewards([1], [0])
    categories = {f"large {n}": [kept] * 300 for n in range(14)} | {f"small {n}": [lost] * size for n in range(3)}

    assert decide_by_scores(score(categories, 1, pooled=True), 0.02).state == state


@pytest.mark.parametrize(
    ("case", "lowest", "highest"), [(0, 0, 0.05), (4, 0, 0.05), (5, 0.8, 1), (8, 0.95, 1), (11, 1, 1), (16, 0, 0.05)]
)
def test_calibration_in_short(case, lowest, highest):
    outcome = calibration.measure(calibration.CASES[case], BETAS, nights=400)

    assert lowest <= outcome.regressions <= highest
    assert case != 11 or max(outcome.stops) <= 25


def test_the_plans_power_is_that_of_the_real_test():
    measured = calibration.measure(calibration.CASES[7], BETAS, nights=600).regressions

    assert power([30] * 3, 2, 0.05, 0.02, Difficulty()) == pytest.approx(measured, abs=0.07)


def test_difficulty_is_recovered_from_a_run_whose_trials_are_copies():
    draws = np.random.default_rng(0)
    tasks = [TaskRewards(*([float(draws.random() < p)] * 2 for _ in "bc")) for p in draws.beta(1.5, 0.5, 4000)]
    found = Difficulty.of(tasks)

    assert (found.mean, found.kinship, found.copies) == pytest.approx((0.75, 1 / 3, 1), abs=0.04)
    assert Difficulty.of([TaskRewards([1], [1])] * 50) is None


@pytest.mark.slow
def test_the_mean_of_entries_keeps_the_false_alarms_and_the_power_at_bfcl_s_sizes():
    assert share_of_regressions(0, 20, pooled=True) == 0
    assert share_of_regressions(0.03, 40, pooled=True) >= 0.9
