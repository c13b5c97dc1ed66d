"""Sweeps on a real Slurm."""

import json
import signal

import pytest

from tests.support.site import wait_for
from tests.support.slurm import two_nodes

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as started:
        yield started


@pytest.fixture
def sweep(site, cluster):
    site.env |= cluster.env
    return lambda *arguments: site.start("abgate", "sweep", "night", "--slurm", *arguments, prefix=cluster.prefix)


def test_four_scripted_cells_run_although_smg_rejects_the_flag_of_one(site, sweep):
    smg = {"kind": "smg", "tool_parser": "glm47_moe", "reasoning_parser": "glm45"}
    cells = {"concurrency": [1, 2, 4], "include": [{"name": "old", "candidate.gateway_args": "--enable-gone"}]}
    site.quiz(model="scripted-glm", baseline={"kind": "scripted"}, candidate=smg, matrix=cells)
    result = sweep().finish()
    collected = site.abgate("collect", "abgate-runs")

    assert (result.code, collected.code) == (1, 1)
    assert "4 legs: 1 could not run, 3 inconclusive" in collected.output
    assert "error: unrecognized arguments: --enable-gone" in collected.output
    script = next(site.path.glob("abgate-runs/night-old/latest/logs/slurm/*.sh")).read_text()
    assert ("wckey" in script, "#SBATCH --mem=16384M" in script) == (False, True)
    assert sweep("--resume").finish().output.count(": job ") == 1


def test_an_arm_of_two_nodes_gets_its_ranks_addresses_and_gpus(site, sweep):
    told = ["--rank={node_rank}/{nodes}", "--own={node_addr}", "--head={head_addr}", "--meet={head_port}"]
    arms = {name: getattr(site, name).arm() for name in ("baseline", "candidate")}
    for number, arm in enumerate(arms.values()):
        arm |= {"command": [*arm["command"], *told], "gpus": [number]}
    site.quiz(nodes=2, tp=2, **arms)
    result = sweep().finish()

    assert result.code == 0
    for number, arm in enumerate((site.baseline, site.candidate)):
        first, second = sorted(arm.starts, key=lambda start: start["env"]["SLURMD_NODENAME"])
        assert first["argv"][-4:-1] == ["--rank=0/2", "--own=127.0.0.1", "--head=127.0.0.1"]
        assert second["argv"][-4:] == ["--rank=1/2", "--own=127.0.0.2", "--head=127.0.0.1", first["argv"][-1]]
        assert [start["env"]["SLURMD_NODENAME"] for start in (first, second)] == ["n1", "n2"]
        assert [start["env"]["CUDA_VISIBLE_DEVICES"] for start in (first, second)] == [str(number)] * 2
    wait_for(lambda: not site.processes())
    assert "needs a Slurm job" in site.pytest("--leg", "night").output


def test_ctrl_c_cancels_the_jobs_and_one_that_cannot_be_placed_cancels_nothing(site, sweep, cluster):
    site.quiz(matrix=[{"name": "big", "candidate.gpus": [7]}, {"name": "slow"}])
    site.candidate.set(hold=True)
    run = sweep()
    wait_for(lambda: site.candidate.requests and "night-big: could not run" in run.output)
    run.process.send_signal(signal.SIGINT)

    assert run.finish().code == 130
    wait_for(lambda: not cluster.ask("squeue", "-h") and not site.processes())
    site.abgate("collect", "abgate-runs", "--json", "night.json")
    big, slow = json.loads((site.path / "night.json").read_text())["legs"]
    assert (big["failure"]["phase"], "Slurm can never run this job" in big["failure"]["line"]) == ("submitting", True)
    assert "interrupted by SIGTERM" in slow["failure"]["line"]
