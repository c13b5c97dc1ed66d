"""What stands around a run, such as pytest's configuration, a pause or a limit of the host, changes no verdict."""

import json
import signal
import time

import pytest

from tests.support.site import wait_for


def with_addopts(site, options):
    ini = site.path / "pytest.ini"
    ini.write_text(f"{ini.read_text().rstrip()} {options}\n")


def test_addopts_neither_takes_the_leg_s_place_nor_limits_its_episodes(site):
    site.quiz(tasks=1, request_timeout=0)
    site.write("tests/test_unit.py", "def test_unit(): assert 1 + 1 == 2")
    with_addopts(site, "-ra tests --timeout=500")
    site.candidate.set(hold=True)
    run = site.start_leg("--leg-gate")
    wait_for(lambda: site.candidate.held)
    site.skip_time(1000)
    wait_for(lambda: site.scored("baseline"))
    site.candidate.set()

    assert run.finish().code == 0
    assert set(site.junit()) == {"task-0.t0", "verdict"}
    assert site.summary["overall"]["pass1"]["candidate"] == 1
    assert json.loads((site.folder / "manifest.json").read_text())["rules"]["episode_timeout"] is None


@pytest.mark.slow
def test_the_command_line_s_timeout_is_printed_and_recorded_and_binds_a_resume(site):
    site.quiz(tasks=1)

    assert "takes more than 900 s over it (--timeout)" in site.run("--timeout=900").output
    assert "--timeout was 900 and is now 5" in site.run("--leg-resume", "--timeout=5").output
    assert site.run("--leg-resume").code == 0
    assert json.loads((site.folder / "manifest.json").read_text())["rules"]["episode_timeout"] == 900


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (("--leg=night", "test_mine.py"), 1, "the leg reached no verdict"),
        (("--leg=",), 4, "no leg is named"),
        (("legs.toml::night::retail::task-0.t0",), 0, "a rerun of single pairs has no verdict"),
        (("--leg=night", "--leg-shard=1/3"), 0, "a shard has no verdict"),
    ],
)
def test_the_gate_passes_without_a_verdict_only_a_rerun_or_a_shard_and_says_so(site, arguments, code, said):
    site.quiz()
    site.write("test_mine.py", "def test_mine(): assert 1 + 1 == 2")
    result = site.pytest("--leg-gate", *arguments)

    assert (result.code, said in result.output) == (code, True)


@pytest.mark.slow
def test_a_pause_that_outlasts_request_timeout_costs_no_score(site):
    site.quiz(request_timeout=20)
    site.candidate.set(hold=True)
    run = site.start_leg()
    wait_for(lambda: len(site.candidate.held) == 3)
    run.process.send_signal(signal.SIGSTOP)
    time.sleep(21)  # The pause is what is tested, and a longer one would do no harm.
    run.process.send_signal(signal.SIGCONT)
    site.candidate.set()

    assert run.finish().counts == {"passed": 4}
    assert {(each["reward"], each["attempt"]) for each in site.episodes} == {(1, 1)}


@pytest.mark.slow
def test_a_low_soft_limit_of_open_files_is_raised_and_a_low_hard_one_is_refused(site):
    site.quiz(tasks=40, concurrency=40)
    site.candidate.set(gather=40)

    def run_with(limit):
        prefix = ["sh", "-c", f'ulimit {limit} 100; exec "$@"', "sh"]
        return site.start("pytest", "--leg=night", prefix=prefix).finish()

    refused = run_with("-n")
    assert (refused.code, site.candidate.starts) == (1, [])
    assert "80 episodes at once need about 560 open files, and the hard limit is 100" in refused.output
    assert run_with("-Sn").counts == {"passed": 41}
