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
    """Give the three signals this handler inside the block. A signal that is ignored, as under nohup, stays so."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for each in _SIGNALS:
            if signal.getsignal(each) != signal.SIG_IGN:
                before[each] = signal.signal(each, handler)
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt("Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name)


def interrupting() -> contextlib.AbstractContextManager[None]:
    """Make all three signals raise `KeyboardInterrupt`. Left alone, SIGTERM would skip teardown and the reports."""
    return _handling(_interrupt)


def held() -> contextlib.AbstractContextManager[None]:
    """Ignore all three signals while the reports are written. A cancelled CI job gets two signals, seconds apart."""
    return _handling(lambda *_: None)
