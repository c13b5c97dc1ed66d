"""Runs a suite's worker in its harness's interpreter: `python serving.py WORKER.py [SOCKET]`.

The worker has a class `Harness`, whose `answer(job)` is called on a thread for each JSON line of stdin. If that class
has a method `use_main_thread`, it is called once and never returns. The worker may also have a function
`on_reply(frames)`, which says whether an exception came from reading a model's reply. Given the name of an abstract
socket, it takes jobs from this user's other processes too. This file imports nothing of ours.
"""

import contextlib
import ctypes
import json
import os
import queue
import re
import runpy
import signal
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Iterable
from typing import IO, Any

_PR_SET_PDEATHSIG = 1


def _described(error: BaseException) -> str:
    # litellm puts a traceback into its message, ahead of the reason.
    reason = re.sub(r"Traceback \(most recent call last\):\n( .*\n)*", "", str(error))
    return f"{type(error).__name__}: {reason}"[:500]


def _converse(worker: dict[str, Any], harness: Any, jobs: Iterable[bytes], answers: IO[bytes]) -> None:
    """Say that the worker is ready, and then answer each job on a thread of its own."""
    on_reply, writing = worker.get("on_reply", lambda frames: False), threading.Lock()

    def say(answer: dict[str, Any]) -> None:
        # A run that was attached may have gone.
        with writing, contextlib.suppress(OSError):
            answers.write(json.dumps(answer, ensure_ascii=False, default=str).encode(errors="replace") + b"\n")
            answers.flush()

    def serve(job: dict[str, Any]) -> None:
        try:
            answer = harness.answer(job)
        except BaseException as error:
            frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
            answer = {"error": _described(error), "on_reply": on_reply(frames)}
            if not answer["on_reply"]:
                traceback.print_exc()
        say({**answer, "id": job["id"]})

    say({})
    for line in jobs:
        threading.Thread(target=serve, args=(json.loads(line),), daemon=True).start()


def is_own(peer: Any) -> bool:
    """Whether the other end of a Unix socket is this user's."""
    return bool(struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1] == os.getuid())


def _accept(listener: socket.socket, worker: dict[str, Any], harness: Any) -> None:
    while True:
        if is_own(peer := listener.accept()[0]):
            streams = (peer.makefile("rb"), peer.makefile("wb"))
            threading.Thread(target=_converse, args=(worker, harness, *streams), daemon=True).start()


def _read_jobs(jobs: "queue.SimpleQueue[bytes]") -> None:
    for line in sys.stdin.buffer:
        jobs.put(line)
    os._exit(0)


def main(path: str, name: str | None = None) -> None:
    # The end of stdin is not enough: a harness that is stuck in one long operation would never read it.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    # Harnesses print, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # What they print is model text, which is on record already and may be half a character.
    sys.stdout = open(os.devnull, "w", errors="replace")  # noqa: SIM115
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_jobs, args=(jobs,), daemon=True).start()
    worker = runpy.run_path(path)
    harness = worker["Harness"]()
    if name:
        listener = socket.create_server(f"\0{name}", family=socket.AF_UNIX)
        threading.Thread(target=_accept, args=(listener, worker, harness), daemon=True).start()
    threading.Thread(target=_converse, args=(worker, harness, iter(jobs.get, None), answers), daemon=True).start()
    getattr(harness, "use_main_thread", threading.Event().wait)()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        traceback.print_exc()
        # A normal exit would abort on the lock of stdin, which the reading thread holds.
        os._exit(1)
