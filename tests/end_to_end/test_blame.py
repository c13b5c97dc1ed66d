"""Who is to blame decides the score: a live arm's bad answer is 0, and an outage is never a score."""

import pytest

from tests.support.site import wait_for

TASK_1 = "retail/1/"


def rewards(site, arm="candidate"):
    return {each["task"]: each["reward"] for each in site.episodes if each["arm"] == arm}


def test_a_live_arms_bad_answer_scores_0_and_is_never_asked_again(site):
    site.quiz()
    site.candidate.set(status=500, match=TASK_1)
    result = site.run()

    assert (result.code, result.counts) == (0, {"passed": 3, "xfailed": 1})
    assert rewards(site) == {"0": 1, "1": 0, "2": 1}
    assert sum(TASK_1 in str(each) for each in site.candidate.requests) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [((), "no answer within 3000 s"), (["--timeout=2000"], "the episode's 2000 s (--timeout) ran out")],
)
@pytest.mark.slow
def test_a_request_that_hangs_on_a_live_arm_scores_0_and_is_never_asked_again(site, options, cause):
    site.quiz(request_timeout=3000)
    site.candidate.set(hold=True, match=TASK_1)
    run = site.start_leg(*options)
    wait_for(lambda: len(site.scored()) == 5 and site.candidate.held)
    site.skip_time(3000)

    assert run.finish().counts == {"passed": 3, "xfailed": 1}
    assert next(each["cause"] for each in site.episodes if each["reward"] == 0) == f"timeout at turn 1: {cause}"
    assert len(site.candidate.held) == 1


@pytest.mark.slow
def test_rate_limits_are_retried_after_the_time_that_they_name_and_counted(site):
    site.quiz(tasks=1)
    site.candidate.set(status=429, headers={"Retry-After": "2"}, times=2)
    result = site.run()
    first, second, third, *_ = (each["time"] for each in site.candidate.requests)

    assert result.counts == {"passed": 2}
    assert min(second - first, third - second) >= 2
    assert (site.summary["candidate"]["retries"], site.summary["baseline"]["retries"]) == (2, 0)
    assert "| retries | 0 | 2 |" in (site.folder / "summary.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("allowed", "code", "counts"),
    [(0.25, 0, {"passed": 4, "skipped": 1}), (0, 1, {"passed": 3, "error": 1, "failed": 1})],
)
def test_a_lasting_429_leaves_one_pair_out_of_both_arms_figures(site, allowed, code, counts):
    site.quiz(tasks=4, max_unscored=allowed, quick=True)
    site.candidate.set(status=429, headers={"Retry-After": "0"}, match=TASK_1)
    result = site.run()

    assert (result.code, result.counts) == (code, counts)
    assert sum(TASK_1 in str(each) for each in site.candidate.requests) == 3 * 9
    assert site.summary["overall"]["n"] == {"baseline": 3, "candidate": 3}
    assert "unscored on candidate: 1, the arm is rate limited: HTTP 429" in result.output
    site.candidate.set()
    assert site.pytest("--leg", "night", "--lf").counts == {"passed": 1, "deselected": 3}


@pytest.mark.parametrize("code", [0, 1])
def test_an_arm_that_exits_leaves_its_episodes_unscored_and_the_others_kept(site, code):
    site.quiz(tasks=12, concurrency=2)
    site.candidate.set(hold=True, after=12)
    run = site.start_leg()
    wait_for(lambda: len(site.scored("baseline")) == 12 and site.scored("candidate") and site.candidate.held)
    site.candidate.set(exit=code)
    result = run.finish()
    summary = site.summary

    assert (result.code, summary["verdict"]["state"]) == (1, "incomplete")
    assert list(summary["incomplete"]) == ["candidate"]
    assert f"the engine fell over; then command exited with code {code}" in summary["incomplete"]["candidate"]
    assert {each["reward"] for each in site.scored()} == {1}
    assert site.scored("baseline")
    assert summary["overall"]["pass1"]["delta"] == 0


def test_an_arm_that_fails_every_request_is_dead_and_not_bad(site):
    site.quiz(tasks=12, concurrency=2, quick=True)
    site.candidate.set(status=500, after=12, probes=True)

    assert site.run().code == 1
    assert {each["reward"] for each in site.scored()} == {1}
    assert "a known-good request gives HTTP 500" in site.summary["incomplete"]["candidate"]


def test_a_short_outage_costs_no_score(site):
    site.quiz(tasks=6, concurrency=2)
    with (site.path / "conftest.py").open("a") as conftest:
        conftest.write("from pytest_abgate.tap import health\nhealth.DEAD_AFTER = 900\n")
    site.candidate.set(status=500, after=4, probes=True)
    run = site.start_leg()
    wait_for(lambda: sum(each["probe"] for each in site.candidate.everything) >= 3)
    site.candidate.set()

    assert run.finish().counts == {"passed": 7}
    assert any(each["blame"] == "outage" for each in site.episodes)


def test_an_arm_that_answers_nothing_at_all_gets_no_zeros(site):
    site.quiz(tasks=1)
    site.candidate.set(hold=True, after=0, probes=True)
    run = site.start_leg()
    wait_for(lambda: site.scored("baseline") and site.candidate.held)
    site.skip_time(300)
    wait_for(lambda: site.candidate.held[-1]["probe"])
    site.skip_time(300)

    assert run.finish().code == 1
    assert site.scored("candidate") == []


def test_a_domain_that_runs_out_of_time_keeps_its_finished_episodes(site):
    site.quiz(domains=["retail", "airline"], tasks=4, concurrency=1, domain_timeout=2000, request_timeout=0)
    site.candidate.set(hold=True, match="retail/2/")
    run = site.start_leg()
    wait_for(lambda: len(site.scored("baseline")) == 8 and site.candidate.held)
    site.skip_time(2000)
    result, summary = run.finish(), site.summary

    assert result.counts == {"passed": 6, "error": 2, "failed": 1}
    assert (summary["candidate"]["timed_out"], summary["baseline"]["timed_out"]) == (["retail"], [])
    assert [each["n"]["candidate"]["sims"] for each in summary["per_domain"]] == [2, 4]


@pytest.mark.slow
def test_32_episodes_finish_against_a_simulator_that_admits_one_call_in_three(site):
    site.quiz(tasks=32, concurrency=32, user={"model": "sim", "url": site.user.serve()})
    site.user.set(status=429, headers={"Retry-After": "1"}, but_every=3)

    assert site.run().counts == {"passed": 33}
    assert {each["attempt"] for each in site.episodes} == {1}
    assert site.summary["simulator"]["retries"] >= 2 * 64


@pytest.mark.parametrize("probes", [True, False])
@pytest.mark.slow
def test_a_lasting_outage_of_the_simulator_stops_the_run(site, probes):
    site.quiz(tasks=100, concurrency=4, user={"model": "sim", "url": site.user.serve()}, quick=True)
    site.user.set(status=401, after=6, probes=probes)
    result = site.run()

    assert (result.code, site.summary["verdict"]["state"]) == (1, "incomplete")
    assert "user simulator" in site.summary["verdict"]["reasons"][0]
    assert {each["reward"] for each in site.scored()} <= {1}
    assert len({each["task"] for each in site.episodes}) < 50


@pytest.mark.slow
@pytest.mark.parametrize("unreported", [False, True])
def test_smgs_worker_dying_is_noticed_whatever_its_readiness_says(site, unreported):
    smg = {"kind": "smg", "tool_parser": "qwen_xml", "reasoning_parser": "qwen3"}
    site.quiz(
        model="qwen", baseline={"kind": "scripted"}, candidate=smg, tasks=200, concurrency=2, script={"delay": 0.1}
    )
    run = site.start_leg()
    wait_for(lambda: site.scored("candidate"))
    worker = site.find("grpc_worker")
    if unreported:
        # Its supervisor cannot report the death, so only SMG's answers show it.
        worker.parent().suspend()
    supervisor = worker.parent()
    worker.kill()
    wait_for(lambda: (site.folder / "ending.json").exists())
    if unreported:
        supervisor.resume()

    assert run.finish().code == 1
    assert list(site.summary["incomplete"]) == ["smg"]
    assert {each["reward"] for each in site.scored()} == {1}
