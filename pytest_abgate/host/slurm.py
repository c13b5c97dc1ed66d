"""The Slurm allocation that we run in, if any."""

import functools
import os
import socket
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from pytest_abgate.errors import RunError

# Slurm names the job's GPUs on each node, and the arm's numbers count within those.
_PICK_GPUS = 'CUDA_VISIBLE_DEVICES=$(echo "$CUDA_VISIBLE_DEVICES" | cut -d, -f"$0") exec "$@"'


class Host(NamedTuple):
    """One node of the allocation."""

    name: str
    address: str


def ask(*command: str) -> str:
    """Run a Slurm command and return its output. Raise RunError if it fails."""
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunError(f"{command[0]} did not run: {error}") from None
    if answer.returncode:
        raise RunError(f"{command[0]} failed: {answer.stderr.strip()}")
    return answer.stdout


@functools.cache
def hosts() -> list[Host]:
    """List the job's nodes, with the current node first. Outside a job, the list is empty."""
    if not (listed := os.environ.get("SLURM_JOB_NODELIST")):
        return []
    names = ask("scontrol", "show", "hostnames", listed).split()
    here = os.environ.get("SLURMD_NODENAME")
    if here not in names:
        raise RunError("this is not one of the job's nodes. Run the leg from the batch script, or with abgate sweep.")
    addresses = dict(line.split() for line in ask("sinfo", "-h", "-N", "-n", listed, "-o", "%N %o").splitlines())
    names.sort(key=lambda name: name != here)
    try:
        return [Host(name, socket.gethostbyname(addresses.get(name, name))) for name in names]
    except OSError as error:
        raise RunError(f"the address of one of {listed} is unknown here: {error}.") from None


def on_host(host: Host, gpus: Sequence[int], argv: Sequence[str]) -> tuple[str, ...]:
    """Wrap a command in `srun`, so that it runs on this host and these GPUs.

    Both arms may have a step on one node, so each step overlaps with others and picks its own GPUs.
    """
    where = ("srun", "--overlap", "--nodes=1", "--ntasks=1", f"--nodelist={host.name}", "--export=ALL", "--unbuffered")
    picking = ("sh", "-c", _PICK_GPUS, ",".join(str(number + 1) for number in gpus)) if gpus else ()
    return (*where, "--cpu-bind=none", *picking, *argv)
