"""The test for a change in speed."""

import random

import pytest
import scipy.stats

from pytest_abgate.stats.significance import speed_change, t_tail


def test_the_t_test_is_scipy_s():
    for freedom in (2, 4, 10):
        for t in (0, 0.5, 3, 12):
            assert t_tail(t, freedom) == pytest.approx(scipy.stats.t.sf(t, freedom), abs=1e-12)


@pytest.mark.parametrize(
    ("noise", "drop", "least", "most"), [(0.2, 0, 0, 0.05), (0.01, 0, 0, 0.05), (0.01, 0.06, 0.99, 1)]
)
def test_noise_over_nine_concurrencies_is_seldom_a_regression_and_a_drop_is(noise, drop, least, most):
    draw = random.Random(1)

    def regressed():
        arms = [[draw.gauss(mean, noise) for _ in range(3)] for mean in (1, 1 - drop)]
        return (moved := speed_change(*arms, 0.02, 9)).real and moved.share < 0

    assert least <= sum(any(regressed() for _ in range(9)) for _ in range(400)) / 400 <= most + 0.01 * (not drop)
