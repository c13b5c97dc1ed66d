"""The small process above each server. It ends the server's whole tree when the run goes away, however that happens.

It reads one JSON job from stdin, and reports the server's exit as one JSON line on stdout. Closing stdin stops it.
It holds the GPU locks that it inherited until the last descendant is gone. The server inherits none of them.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any

import psutil

from pytest_abgate.host import process_records

_PR_SET_CHILD_SUBREAPER = 36
_STOP_COMMAND_SECONDS = 15
_SETTLED_SECONDS = 10
_LONGEST_LINE = 1 << 20


def _report(**event: object) -> None:
    """Send the run one event, as a JSON line on stdout."""
    with contextlib.suppress(OSError):
        os.write(1, json.dumps(event).encode() + b"\n")


def _copy_log(output: IO[bytes], path: str, secrets: list[bytes]) -> None:
    """Copy the server's output to its log, with the secrets masked.

    It keeps reading when the disk is full, because the server would otherwise block on its own output.
    """
    while line := output.readline(_LONGEST_LINE):
        for secret in secrets:
            line = line.replace(secret, b"[redacted]")
        with contextlib.suppress(OSError), open(path, "ab") as log:
            log.write(line)


def _descendants() -> list[int]:
    return [child.pid for child in psutil.Process().children(recursive=True)]


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _reap() -> tuple[dict[int, int], bool]:
    """Reap the children that have ended. Return their exit codes by pid, and whether any child is left."""
    codes: dict[int, int] = {}
    try:
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return codes, True
            codes[pid] = os.waitstatus_to_exitcode(status)
    except ChildProcessError:
        return codes, False


def _watch(server: int, parent: int, stop: threading.Event, record: Path) -> int | None:
    """Wait until the server exits and return its code, or return None as soon as the server has to be stopped.

    Meanwhile, keep the list of its processes in the file `record` up to date.
    """
    known: list[int] = []
    changed = next_look = time.monotonic()
    while True:
        if (now := time.monotonic()) >= next_look:
            if (pids := _descendants()) != known:
                known, changed = pids, now
                with contextlib.suppress(OSError):
                    process_records.write(record, pids)
            # A look reads every process of the host, so a tree that has settled gets fewer.
            next_look = now + (1 if now - changed < _SETTLED_SECONDS else _SETTLED_SECONDS)
        # A forked child of the run can keep the pipe open, so the parent's pid is watched too.
        if select.select([0], [], [], 0.1)[0] or os.getppid() != parent or stop.is_set():
            return None
        if (code := _reap()[0].get(server)) is not None:
            return code


def _end_tree(job: dict[str, Any], output: int) -> None:
    """Run the stop command, and then end every descendant: with SIGTERM, and with SIGKILL after the grace period."""
    if job["stop_command"]:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                job["stop_command"],
                env=job["env"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=_STOP_COMMAND_SECONDS,
            )
    _signal(_descendants(), signal.SIGTERM)
    deadline = time.monotonic() + job["grace"]
    while _reap()[1]:
        if time.monotonic() >= deadline:
            _signal(_descendants(), signal.SIGKILL)
        time.sleep(0.03)


def main() -> None:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return
    job = json.loads(line)
    # Orphans of the tree become our children, so none escapes by forking twice or by starting a session.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    me = process_records.identify(os.getpid())
    assert me is not None
    record = process_records.path_for(me)
    source, sink = os.pipe()
    try:
        server = subprocess.Popen(
            job["argv"], env=job["env"], stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, process_group=0
        )
    except OSError as error:
        _report(error=f"{job['argv'][0]}: {error.strerror}")
        return
    secrets = [secret.encode() for secret in job["secrets"]]
    copier = threading.Thread(target=_copy_log, args=(os.fdopen(source, "rb"), job["log"], secrets), daemon=True)
    copier.start()
    try:
        if (code := _watch(server.pid, job["parent"], stop, record)) is not None:
            _report(exit=code)
    finally:
        _end_tree(job, sink)
        os.close(sink)
        copier.join(2)
        record.unlink(missing_ok=True)
        # Popen would otherwise wait for a child that we have reaped.
        server.returncode = 0


if __name__ == "__main__":
    main()
