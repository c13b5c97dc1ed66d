"""What Ctrl-C, SIGTERM and SIGHUP do while a leg runs."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NoReturn


@contextlib.contextmanager
def _handling(numbers: list[signal.Signals], handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays ignored."""
    main = threading.current_thread() is threading.main_thread()
    before = {
        each: signal.signal(each, handler) for each in numbers if main and signal.getsignal(each) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt(signal.Signals(number).name)


def interrupting() -> contextlib.AbstractContextManager[None]:
    """Left alone, SIGTERM would skip teardown and the reports."""
    return _handling([signal.SIGTERM, signal.SIGHUP], _interrupt)


def held() -> contextlib.AbstractContextManager[None]:
    """For the moments in which the reports are written. A cancelled CI job gets two signals, seconds apart."""
    return _handling([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], lambda *_: None)
