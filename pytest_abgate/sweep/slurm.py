"""Runs cells as Slurm jobs. Everything that touches submitit is here."""

import asyncio
import contextlib
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import submitit

from pytest_abgate.errors import InputError, RunError
from pytest_abgate.host.slurm import ask
from pytest_abgate.plan import launches
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.sweep.cell import Cell, run_cell

_MINUTES = 360
_CPUS_PER_GPU = 4
_MEGABYTES, _MEGABYTES_PER_GPU = 16 << 10, 64 << 10
_NEVER_STARTS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit|MinNodes)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed|"
    r"(QOS|Assoc)Max\w*Per(Job|Node)\w*|QOSMin\w+"
)
"""Reasons for which a job would wait until someone changed the cluster. A limit per user ends with another job."""
_FIRST_POLL, _LONGEST_POLL = 1.0, 30.0


def can_never_start(reason: str) -> bool:
    """Whether a job that waits for this reason, as `squeue` gives it, asks for more than it may ever have."""
    return bool(_NEVER_STARTS.fullmatch(reason))


def require_slurm() -> None:
    for program in ("sbatch", "srun", "squeue", "scancel"):
        if not shutil.which(program):
            raise InputError(f"--slurm needs {program}, which is not on PATH. Run this on a login node.")


def request(plan: LegPlan) -> dict[str, Any]:
    """Return sbatch's options for one leg. The leg's `slurm` table overrides our defaults."""
    given = {name.lstrip("-").replace("-", "_"): value for name, value in plan.leg.slurm.items()}
    gpus = launches.gpus_per_node(plan)
    usual: dict[str, Any] = {
        "nodes": max(plan.arms[role].nodes for role in plan.roles),
        "cpus_per_task": max(2, _CPUS_PER_GPU * gpus),
    }
    if gpus:
        usual["gres"] = f"gpu:{gpus}"
    # sbatch takes only one of its three options for memory.
    if not given.keys() & {"mem", "mem_per_cpu", "mem_per_gpu"}:
        wanted = _MEGABYTES + _MEGABYTES_PER_GPU * gpus
        usual["mem"] = f"{min(wanted, _largest_node(given.get('partition')) or wanted)}M"
    return {name: value for name, value in (usual | given).items() if value is not False}


def _largest_node(partition: object) -> int | None:
    """Return the megabytes of the partition's largest node, if Slurm says. Slurm refuses a job that asks for more."""
    try:
        rows = [line.split() for line in ask("sinfo", "-h", "-N", "-o", "%P %m").splitlines()]
    except RunError:
        return None
    # sinfo marks the default partition with a star.
    names = str(partition).split(",") if partition else [name for name, _ in rows if name.endswith("*")]
    return max((int(size) for name, size in rows if name in names or name.rstrip("*") in names), default=None)


def _job(cell: Cell) -> None:
    asyncio.run(run_cell(cell))


def _submit(cell: Cell, options: Mapping[str, Any]) -> str:
    executor = submitit.SlurmExecutor(cell.folder.logs / "slurm")
    executor.update_parameters(
        job_name=f"abgate-{cell.leg}",
        time=_MINUTES,
        ntasks_per_node=1,
        # One pytest, on the first node. It starts the other ranks itself.
        use_srun=False,
        # submitit's early warning would go to those ranks, and kill them.
        signal_delay_s=0,
        # submitit would add its own key, which a cluster that enforces them refuses.
        wckey=None,
        stderr_to_stdout=True,
        additional_parameters=dict(options),
    )
    return str(executor.submit(_job, cell).job_id)


async def run_on_slurm(
    requests: Sequence[tuple[Cell, Mapping[str, Any]]], say: Callable[[str], None], ended: Callable[[Cell], None]
) -> None:
    """Submit each cell as a job, and wait for them all. If the wait is cut short, the remaining jobs are cancelled."""
    jobs: dict[str, Cell] = {}
    try:
        for cell, options in requests:
            try:
                job = _submit(cell, options)
                jobs[job] = cell
                say(f"{cell.leg}: job {job}")
            except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError, OSError) as error:
                cell.note(problem=" ".join(str(error).split()))
                ended(cell)
            await asyncio.sleep(0)
        pause = _FIRST_POLL
        while jobs:
            pause = min(pause * 1.05, _LONGEST_POLL)
            await asyncio.sleep(pause)
            # submitit's own wait never ends without an accounting database. If squeue fails, we ask again later.
            with contextlib.suppress(RunError):
                queue = await asyncio.to_thread(ask, "squeue", "--me", "--all", "-h", "-o", "%A %r")
                reasons = {line.split()[0]: line.split()[-1] for line in queue.splitlines()}
                for job, cell in list(jobs.items()):
                    if can_never_start(reasons.get(job, "")):
                        ask("scancel", job)
                        cell.note(
                            problem=f"Slurm can never run this job ({reasons[job]}). Check the leg's GPUs and slurm."
                        )
                    if job not in reasons or can_never_start(reasons[job]):
                        ended(jobs.pop(job))
    finally:
        if jobs:
            say(f"cancelling job {', '.join(jobs)}")
            subprocess.run(["scancel", *jobs], check=False, start_new_session=True)
