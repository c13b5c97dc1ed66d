"""Users' own tests, beside the pairs and under xdist."""

import pytest

CHECKS = """
import pathlib, pytest

@pytest.fixture(scope="session")
def costly():
    with open("built.txt", "a") as log:
        log.write("once")

def test_figures(abgate_summary, costly):
    assert abgate_summary.verdict.state == abgate_summary["verdict"]["state"] == "inconclusive"
    assert abgate_summary.overall.pass1.candidate == 0.75

def test_answers(arm, costly):
    reply = arm.client.chat.completions.create(model=arm.model, messages=[{"role": "user", "content": "Hi"}])
    assert reply.choices[0].message.content == "OK"
    assert arm.base_url.startswith("http://127.0.0.1:")

def test_candidate(candidate_arm):
    assert (candidate_arm.name, candidate_arm.gpus) == ("candidate", [1])
"""
CRASH = """
import os

def test_crash(baseline_arm):
    os._exit(1)
"""


def leg_with_checks(site, **keys):
    site.quiz(tasks=4, checks=["checks.py"], candidate=site.candidate.arm(gpus=[1]), **keys)
    site.candidate.set(fault="another_choice", match="retail/1/")
    site.write("checks.py", CHECKS)
    site.write("test_unrelated.py", "def test_it(): assert False")


def test_checks_run_beside_the_pairs_and_nothing_else_does(site):
    leg_with_checks(site)
    result = site.run()

    assert (result.code, result.counts) == (0, {"passed": 8, "xfailed": 1})
    assert (site.path / "built.txt").read_text() == "once"
    assert len(site.baseline.starts) == len(site.candidate.starts) == 1


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["concurrent", "sequential"])
def test_xdist_gives_the_same_outcomes_and_starts_each_arm_once(site, mode):
    leg_with_checks(site, mode=mode)
    result = site.run("-n", "2")

    assert (result.code, result.counts) == (0, {"passed": 8, "xfailed": 1})
    assert len(site.baseline.starts) == len(site.candidate.starts) == 1
    assert len(site.junit()) == 9
    assert site.summary["overall"]["pass1"]["delta"] == -0.25


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["concurrent", "sequential"])
def test_a_crashed_xdist_worker_costs_only_its_own_test(site, mode):
    leg_with_checks(site, mode=mode)
    site.write("checks.py", CRASH + CHECKS)
    result = site.run("-n", "2")

    assert result.counts == {"passed": 8, "xfailed": 1, "failed": 1}
    assert len(site.scored()) == 8


def test_a_named_test_starts_only_the_arm_that_it_asks_for(site):
    leg_with_checks(site)
    result = site.run("checks.py::test_candidate")

    assert result.counts == {"passed": 1}
    assert (len(site.baseline.starts), len(site.candidate.starts)) == (0, 1)


def test_a_named_test_of_the_summary_brings_the_pairs_with_it(site):
    leg_with_checks(site)

    assert site.run("checks.py::test_figures").counts == {"passed": 5, "xfailed": 1}


def test_an_arm_stops_when_its_last_user_is_done(site):
    site.quiz()
    site.write(
        "test_mine.py",
        "import socket, time\n"
        "ports = []\n"
        "def test_first(baseline_arm): ports.append(int(baseline_arm.base_url.split(':')[2][:-3]))\n"
        "def test_later():\n"
        "    while True:\n"
        "        with socket.socket() as probe:\n"
        "            if probe.connect_ex(('127.0.0.1', ports[0])): return\n"
        "        time.sleep(0.1)\n",
    )

    assert site.run("test_mine.py").counts == {"passed": 2}


def test_loading_the_weights_is_not_charged_to_a_test(site):
    site.quiz(checks="checks.py")
    site.write("checks.py", "def test_it(baseline_arm): pass")
    with (site.path / "conftest.py").open("a") as conftest:
        conftest.write(
            "def pytest_timeout_set_timer(item):\n"
            "    if item.name == 'test_it':\n"
            f"        assert open({str(site.baseline.control.with_suffix('.requests'))!r}).read()\n"
            "        open('timed', 'w').close()\n"
        )

    assert site.run("-o", "timeout=900", "-o", "timeout_method=thread").counts == {"passed": 5}
    assert (site.path / "timed").exists()


def test_a_test_of_both_arms_at_once_is_refused_on_a_sequential_leg(site):
    site.quiz(mode="sequential", checks="checks.py")
    site.write("checks.py", "def test_both(baseline_arm, candidate_arm): pass")
    result = site.run()

    assert result.counts == {"passed": 4, "error": 1}
    assert "Split the test in two" in result.output


def test_without_a_leg_the_plugin_does_nothing(site):
    site.starter()
    site.write(
        "test_mine.py",
        "import sys\n"
        "def test_imports():\n"
        "    ours = {name for name in sys.modules if name.startswith('pytest_abgate.')}\n"
        "    light = ('hooks', 'plugin', 'plugin.entry', 'plugin.fixtures')\n"
        "    assert ours == {f'pytest_abgate.{name}' for name in light}\n"
        "def test_arm(baseline_arm): pass\n",
    )
    result = site.pytest()

    assert result.counts == {"passed": 1, "skipped": 1}
    assert not (site.path / "abgate-runs").exists()
