"""Sharing a GPU host, against a stand-in for NVML."""

import fcntl
import inspect
import json
import runpy
import subprocess
import sys

import pynvml
import pytest

from tests.support.site import SUPPORT, alive, wait_for


class Host:
    def __init__(self, site):
        self.site = site
        self.gpus = [{"uuid": f"GPU-{letter * 8}"} for letter in "dcba"]
        site.env |= {"PYTHONPATH": str(SUPPORT / "nvml"), "FAKE_NVML": str(site.outside / "gpus.json")}
        self.save()

    def save(self):
        (self.site.outside / "gpus.new").write_text(json.dumps(self.gpus))
        (self.site.outside / "gpus.new").replace(self.site.outside / "gpus.json")

    def occupy(self, number, *, with_device=True):
        device = self.site.outside / ("nvidia-uvm" if with_device else "notes.txt")
        with device.open("w") as opened:
            self.site.own.append(
                subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], stdout=opened)
            )
        self.gpus[number]["pids"] = [self.site.own[-1].pid]
        self.save()
        return self.site.own[-1]

    def leg(self, baseline, candidate, *more, **keys):
        site = self.site
        site.quiz(
            *more, baseline=site.baseline.arm(gpus=baseline), candidate=site.candidate.arm(gpus=candidate), **keys
        )

    def given(self):
        return [arm.starts[-1]["env"]["CUDA_VISIBLE_DEVICES"] for arm in (self.site.baseline, self.site.candidate)]


@pytest.fixture
def host(site):
    return Host(site)


def test_the_stand_in_has_the_real_modules_signatures():
    standin = runpy.run_path(str(SUPPORT / "nvml/pynvml.py"))
    functions = {name: each for name, each in standin.items() if name.startswith("nvml")}

    assert len(functions) == 8
    for name, function in functions.items():
        assert list(inspect.signature(function).parameters) == list(inspect.signature(getattr(pynvml, name)).parameters)


def test_gpus_are_handed_over_by_nvml_s_index_and_counted_within_cuda_visible_devices(site, host):
    host.leg([0], [1])
    host.gpus[0]["hidden"] = True
    host.save()
    site.env["CUDA_VISIBLE_DEVICES"] = "3,GPU-cc"

    assert site.run().code == 0
    assert host.given() == ["3", "1"]
    assert site.summary["baseline"]["gpus"] == [[0, "GPU-aaaaaaaa", "NVIDIA H100 80GB HBM3"]]


def test_auto_passes_over_gpus_that_are_in_use(site, host):
    host.leg("auto", [1])
    host.occupy(0)

    assert site.run().code == 0
    assert host.given() == ["2", "1"]


@pytest.mark.slow
def test_legs_on_other_gpus_run_side_by_side_and_on_the_same_ones_queue(site, host):
    elsewhere = {"name": "beside", "baseline": site.baseline.arm(gpus=[2]), "candidate": site.baseline.arm(gpus=[3])}
    host.leg([0], [1], elsewhere, {"name": "queued"})
    site.candidate.set(hold=True)
    first = site.start_leg()
    wait_for(lambda: site.candidate.requests)

    assert site.pytest("--leg", "beside").code == 0
    impatient = site.pytest("--leg", "queued", "--leg-set", "lock_timeout=1")
    assert impatient.code == 1
    assert "gave up after 1 s of waiting for GPU 1" in impatient.output
    queued = site.start("pytest", "--leg", "queued")
    queued.wait_for_output(f'held by abgate leg "night" (pid {first.process.pid}')
    assert len(site.candidate.starts) == 1
    site.candidate.set()
    first.process.terminate()
    assert (first.finish().code, queued.finish().code) == (2, 0)


@pytest.mark.slow
def test_a_sequential_leg_waits_for_the_memory_and_keeps_the_lock_across_the_gap(site, host):
    host.leg([0], [0], {"name": "rival", "lock_timeout": 1}, mode="sequential")
    site.baseline.set(hold=True)
    run = site.start_leg()
    wait_for(lambda: site.baseline.requests)
    host.gpus[0]["host_pids"] = [4_000_000]
    host.save()
    site.baseline.set()
    run.wait_for_output("in use by pid 4000000 (not visible from here)")

    assert len(site.scored("baseline")) == 3
    assert not alive(site.baseline.starts[0]["pid"])
    assert 'held by abgate leg "night"' in site.pytest("--leg", "rival").output
    assert site.candidate.starts == []
    wait_for(lambda: "in flight; candidate waiting" in run.output or "baseline done; candidate" in run.output)
    host.gpus[0]["host_pids"] = []
    host.save()
    assert run.finish().counts == {"passed": 4}


@pytest.mark.parametrize(
    ("clear", "verifiable", "killed"), [(False, True, False), (True, False, False), (True, True, True)]
)
def test_a_strangers_process_is_named_and_killed_only_if_allowed_and_verified(site, host, clear, verifiable, killed):
    host.leg([0], [1], clear_gpus=clear, lock_timeout=900 if killed else 1)
    stranger = host.occupy(1, with_device=verifiable)
    result = site.run()

    assert f"pid {stranger.pid} (python" in result.output
    assert (stranger.poll() is not None, result.code == 0, bool(site.candidate.starts)) == (killed,) * 3


def test_the_host_lock_of_other_jobs_is_waited_for_and_left_as_it_is(site):
    path = site.write("host.lock", "theirs")
    site.quiz(host_lock="host.lock")
    with path.open() as theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX)
        run = site.start_leg()
        run.wait_for_output("waiting for the host lock")
        assert site.baseline.starts == []

    assert run.finish().code == 0
    assert path.read_text() == "theirs"
