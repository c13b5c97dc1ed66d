"""Runs a suite's worker in its harness's interpreter: `python serving.py WORKER.py`. It imports nothing of ours.

The worker has a class `Harness`, whose `answer(order)` is called on a thread for each JSON line of stdin. It may have
`on_reply(frames)`, to say that an exception came from reading a model's reply.
"""

import json
import os
import queue
import runpy
import sys
import threading
import traceback
from typing import Any


def _read_orders(orders: "queue.SimpleQueue[bytes]") -> None:
    for line in sys.stdin.buffer:
        orders.put(line)
    os._exit(0)


def main(path: str) -> None:
    # Harnesses print, so the answers get a descriptor of their own.
    answers, writing = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)
    # What they print is model text, which is on record already and may be half a character.
    sys.stdout = open(os.devnull, "w", errors="replace")  # noqa: SIM115
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_orders, args=(orders,), daemon=True).start()
    worker = runpy.run_path(path)
    harness, on_reply = worker["Harness"](), worker.get("on_reply", lambda frames: False)

    def say(answer: dict[str, Any]) -> None:
        with writing:
            answers.write(json.dumps(answer, ensure_ascii=False, default=str).encode(errors="replace") + b"\n")
            answers.flush()

    def serve(order: dict[str, Any]) -> None:
        try:
            answer = harness.answer(order)
        except BaseException as error:
            frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
            answer = {"error": f"{type(error).__name__}: {error}"[:500], "on_reply": on_reply(frames)}
            if not answer["on_reply"]:
                traceback.print_exc()
        say({**answer, "id": order["id"]})

    say({})
    while True:
        threading.Thread(target=serve, args=(json.loads(orders.get()),), daemon=True).start()


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except BaseException:
        traceback.print_exc()
        # A normal exit would abort on the lock of stdin, which the reading thread holds.
        os._exit(1)
