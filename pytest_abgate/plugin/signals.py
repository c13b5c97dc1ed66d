"""What Ctrl-C, SIGTERM and SIGHUP do while a leg runs."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NoReturn

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def _handling(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays ignored."""
    main = threading.current_thread() is threading.main_thread()
    before = {
        each: signal.signal(each, handler) for each in _SIGNALS if main and signal.getsignal(each) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt("Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name)


def interrupting() -> contextlib.AbstractContextManager[None]:
    """Left alone, SIGTERM would skip teardown and the reports."""
    return _handling(_interrupt)


def held() -> contextlib.AbstractContextManager[None]:
    """For the moments in which the reports are written. A cancelled CI job gets two signals, seconds apart."""
    return _handling(lambda *_: None)
