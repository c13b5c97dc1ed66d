"""The run as the owning process sees it, for its own tests and for those of xdist's workers."""

import threading
from typing import Any

from pytest_abgate.errors import RunError
from pytest_abgate.records import Role
from pytest_abgate.report.summarize import summarize
from pytest_abgate.report.summary import Summary
from pytest_abgate.run.handle import Lease, Run


class LocalDesk:
    def __init__(self) -> None:
        self.run: Run | None = None
        self._summary: Summary | None = None
        self._summing = threading.Lock()

    def _started(self) -> Run:
        if self.run is None:
            raise RunError("the leg is not running. Name its fixtures among the test's arguments.")
        return self.run

    def lease(self, role: Role) -> Lease:
        return self._started().lease(role)

    def summary(self) -> Summary:
        """Waits until the results are final."""
        run = self._started()
        run.wait_until_settled()
        with self._summing:
            self._summary = self._summary or summarize(run.results)
            return self._summary

    def figures(self) -> dict[str, Any]:
        if not self._started().results.manifest.pairs:
            raise RunError("abgate_summary has no figures, since no pair was selected. Widen -k.")
        return self.summary().model_dump(mode="json")
