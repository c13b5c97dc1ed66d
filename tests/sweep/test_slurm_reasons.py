import pytest

from pytest_abgate.sweep.slurm import can_never_start


@pytest.mark.parametrize(
    "reason",
    [
        "QOSMaxGRESPerJob",
        "QOSMaxWallDurationPerJobLimit",
        "AssocMaxMemPerNode",
        "QOSMinGRES",
        "InvalidAccount",
        "InvalidQOS",
    ],
)
def test_a_job_that_asks_for_more_than_it_may_have_is_given_up(reason):
    assert can_never_start(reason)


@pytest.mark.parametrize(
    "reason", ["Resources", "Priority", "QOSMaxJobsPerUserLimit", "QOSMaxGRESPerUser", "AssocGrpGRES"]
)
def test_a_job_that_waits_for_other_jobs_is_kept(reason):
    assert not can_never_start(reason)
