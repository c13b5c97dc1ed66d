"""Groups an arm's resets and 502s into events, so that one outage counts once."""

from pytest_abgate.tap.endpoint import Answer


class ConnectionErrors:
    """Follows all the answers of one arm. Errors with no answered request between them are one event."""

    def __init__(self, *, is_router: bool) -> None:
        self._is_router = is_router
        self._within_event = False

    def starts_event(self, answer: Answer) -> bool:
        """Take note of an answer, and return whether it is a connection error that starts a new event."""
        if answer.status is not None and answer.status < 500:
            self._within_event = False
            return False
        # A router's 502 is about a model behind it.
        is_error = answer.retryable or (answer.status == 502 and not self._is_router)
        starts = is_error and not self._within_event
        self._within_event = self._within_event or is_error
        return starts
