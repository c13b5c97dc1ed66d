"""Decides whether a request that failed is sent again, and how long to wait first."""

import email.utils
import math
import random
import time
from dataclasses import dataclass

from pytest_abgate.tap.endpoint import Answer

RETRIES = 8
_TIMED_OUT = (408, 504, 524)
"""The statuses of a server or a proxy that stopped waiting. Each try may take long, so they share one timeout."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0
_LONGEST_WAIT = 600.0


@dataclass(frozen=True)
class RetryRule:
    """A rule that says which failures are tried again. A timeout never is, so one hung request costs one timeout."""

    retries_server_errors: bool = False
    """Whether a 500 is retried too, although it may be about the request."""
    outwaits_rate_limits: bool = False
    """Whether a 429 is retried for as long as the request may take, however many tries that makes."""

    def may_retry(self, answer: Answer) -> bool:
        is_server_error = answer.failure == "request" and (answer.status or 0) >= 500
        return answer.is_temporary or (is_server_error and self.retries_server_errors)

    def pause(self, answer: Answer, retries: int, elapsed: float, timeout: float | None) -> float | None:
        """The seconds to wait before the next try, or None to give up. `elapsed` counts from the first try."""
        if not self.may_retry(answer):
            return None
        if answer.status in _TIMED_OUT and elapsed > (timeout or _LONGEST_WAIT):
            return None
        backoff = min(_FIRST_PAUSE * 2 ** min(retries, RETRIES), _LONGEST_PAUSE)
        # The jitter keeps requests that were refused together from coming back together.
        pause = max(backoff, answer.retry_after or 0) * random.SystemRandom().uniform(1, 1.25)
        if answer.status == 429 and self.outwaits_rate_limits:
            return pause if elapsed + pause <= (timeout or _LONGEST_WAIT) else None
        return pause if retries < RETRIES and (answer.retry_after or 0) <= _LONGEST_WAIT else None


FOR_ARMS = RetryRule()
"""The rule for arms. It retries only what load or a proxy causes, since we measure an arm's other errors."""
FOR_SIMULATORS = RetryRule(retries_server_errors=True, outwaits_rate_limits=True)
"""The rule for simulators. Their errors are no finding, and a retry is cheaper than playing the episode again."""


def retry_after(header: str | None) -> float | None:
    """Read a Retry-After header, which holds either seconds or a date, as the seconds to wait."""
    if header is None:
        return None
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = email.utils.parsedate_to_datetime(header).timestamp() - time.time()
        except ValueError:
            return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
