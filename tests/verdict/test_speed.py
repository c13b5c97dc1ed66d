"""The throughput suite judges output tokens, the length of replies, and both latencies."""

import pytest

from pytest_abgate.report.summarize import summarize
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.suites.throughput.suite import published
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.run_records import RunRecords
from tests.support.site import ROOT


def repeats(tokens_a_second=1000, osl=1000, ttft=29, tpot=10):
    """Three repeats of requests with 8,000 input tokens, which differ by 1%."""
    for noise in (0.99, 1, 1.01):
        requests = tokens_a_second * noise / osl
        rates = {"request_throughput": requests, "output_throughput": requests * osl}
        latencies = {"median_ttft_ms": ttft / noise, "median_tpot_ms": tpot / noise}
        yield published(rates | latencies | {"total_token_throughput": requests * (8000 + osl)}, gpus=1)


def summary_of(**candidate):
    records = RunRecords.load(RunFolder(ROOT / "tests/runs/format-2-throughput"))
    for (role, key), episode in records.episodes.items():
        figures = tuple(repeats(**candidate) if role == "candidate" else repeats())
        records.episodes[role, key] = episode.model_copy(update={"repeats": figures})
    return summarize(Results(records))


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        ({}, None),
        ({"ttft": 34, "tpot": 12}, None),
        ({"ttft": 5, "tokens_a_second": 1200}, None),
        ({"ttft": 512}, "a slower first token"),
        ({"tpot": 14}, "slower tokens"),
        ({"tokens_a_second": 900}, "lower throughput"),
        ({"osl": 760}, "shorter replies"),
    ],
)
def test_each_way_of_being_slower_is_a_regression(candidate, cause):
    summary = summary_of(**candidate)

    assert {each.cause for each in summary.lost} == ({cause} if cause else set())
    assert summary.verdict.state == ("regression" if cause else "inconclusive")


def test_an_arm_that_is_slower_and_stops_early_is_not_reported_as_faster():
    summary = summary_of(tokens_a_second=800, osl=760)

    assert [each.change for each in summary.throughput] == pytest.approx([-0.2] * len(summary.throughput))
    assert summary.verdict.state == "regression"
