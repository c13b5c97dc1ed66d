"""However a run ends, nothing outlives it."""

import fcntl
import os
import signal
import subprocess

import pytest

from tests.support.site import alive, wait_for

# A child that ignores SIGTERM, and a grandchild that has left the session and lost its parent.
STUBBORN = """trap '' TERM; (setsid sleep 6001 &); sleep 6002 & exec "$@" """


def stubborn_leg(site):
    command = ["sh", "-c", STUBBORN, "sh", *site.candidate.arm()["command"]]
    site.quiz(candidate={"kind": "command", "command": command, "gpus": [0], "stop_command": "touch stopped"})
    site.candidate.set(hold=True)
    run = site.start_leg()
    wait_for(lambda: site.candidate.requests)
    return run, [site.find("sleep 6001").pid, site.find("sleep 6002").pid, site.candidate.starts[0]["pid"]]


def is_free(site):
    with open(os.path.join(site.env["ABGATE_LOCK_DIR"], "gpu-0.lock")) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.mark.slow
def test_after_sigkill_of_pytest_no_descendant_lives_and_only_then_is_the_lock_free(site):
    run, tree = stubborn_leg(site)
    assert not any("gpu-0.lock" in os.readlink(fd) for fd in os.scandir(f"/proc/{tree[1]}/fd"))
    run.process.kill()
    wait_for(lambda: is_free(site))

    assert not any(map(alive, tree))
    assert (site.path / "stopped").exists()
    wait_for(lambda: not site.processes())


@pytest.mark.slow
def test_the_next_run_clears_what_a_killed_supervisor_left(site):
    run, tree = stubborn_leg(site)
    supervisor = site.find("sleep 6001").parent()
    ledger = next(site.outside.parent.glob(f"locks/user-*/ledger/*-{supervisor.pid}-*.json"))
    wait_for(lambda: all(f"[{pid}," in ledger.read_text() for pid in tree))
    run.process.send_signal(signal.SIGSTOP)
    supervisor.kill()
    run.process.kill()
    run.finish()
    assert all(map(alive, tree))

    site.quiz()
    site.candidate.set()
    assert "cleared what an earlier run left" in site.pytest("--leg", "night").output
    assert not any(map(alive, tree))


@pytest.mark.parametrize("options", [(), ("-n", "2")])
@pytest.mark.slow
def test_x_stops_the_arms_and_writes_the_reports(site, options):
    site.quiz(checks="checks.py")
    site.write("checks.py", "def test_fails(baseline_arm): assert False\ndef test_waits(abgate_summary): pass")
    site.candidate.set(hold=True)
    result = site.run("-x", *options)

    assert result.code != 0
    assert "test_fails" in site.junit()
    assert "pytest stopped the session" in site.summary["verdict"]["reasons"][0]


@pytest.mark.slow
def test_a_second_signal_while_the_arms_stop_costs_no_report(site):
    run, _ = stubborn_leg(site)
    run.process.send_signal(signal.SIGINT)
    wait_for(lambda: (site.path / "stopped").exists())
    run.process.terminate()

    assert run.finish().code == 2
    assert "verdict" in site.junit()
    assert site.summary["verdict"]["state"] == "incomplete"
    wait_for(lambda: not site.processes())


def test_ctrl_c_while_an_arm_is_loading_stops_it(site):
    site.quiz(candidate={"kind": "command", "command": "sleep 6003"}, checks="checks.py")
    site.write("checks.py", "def test_waits(candidate_arm): pass")
    run = site.start_leg()
    wait_for(lambda: site.find("sleep 6003"))
    run.process.send_signal(signal.SIGINT)

    assert run.finish().code == 2
    assert site.summary["verdict"]["state"] == "incomplete"


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_leaves_a_folder_that_resumes(site):
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", site.outside]).returncode:
        pytest.skip("this needs a mount namespace, for a small file system")
    site.quiz(tasks=30, concurrency=1)
    site.candidate.set(hold=True, match="retail/5/")
    script = """
        mkdir run; mount -t tmpfs -o size=16m none run
        (until [ -s run/episodes.jsonl ]; do sleep 0.1; done; cat /dev/zero > run/filler
         rm ../outside/candidate.json) &
        "$@"; code=$?; wait; rm run/filler; cp -r run kept; exit $code
    """
    result = site.start(
        "pytest", "--leg", "night", "--leg-dir=run", prefix=["unshare", "-rm", "sh", "-c", script, "sh"]
    ).finish()
    site.folder = site.path / "kept"

    assert result.code == 1
    assert "No space left on device" in site.summary["verdict"]["reasons"][0]
    assert "verdict" in site.junit()
    site.candidate.set()
    assert site.pytest("--leg", "night", "--leg-dir=kept", "--leg-resume").counts == {"passed": 31}
