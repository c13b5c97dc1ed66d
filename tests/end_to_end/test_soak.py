"""The short form of the soak, which takes too long for `make test`."""

import pytest

from tests.support import soak

pytestmark = pytest.mark.slow


def test_a_short_soak_ends_with_the_figures_of_an_undisturbed_run(site):
    report = soak.soak(site, kills=4, tasks=10, seed=3)

    assert sum(report.kills.values()) == 4
    assert report.disturbed == report.undisturbed
    assert report.played_twice == report.left_running == []
