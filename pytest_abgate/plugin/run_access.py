"""The run as the owning process sees it, for its own tests and for those of xdist's workers."""

import threading
from typing import Any

from pytest_abgate.errors import RunError
from pytest_abgate.records import Role
from pytest_abgate.report.summarize import summarize
from pytest_abgate.run.background import BackgroundRun, ReadyArm
from pytest_abgate.summary import Summary


class LocalRunAccess:
    """The `RunAccess` of the process that owns the run."""

    def __init__(self) -> None:
        self.run: BackgroundRun | None = None
        self._summary: Summary | None = None
        self._summary_lock = threading.Lock()

    def _started(self) -> BackgroundRun:
        if self.run is None:
            raise RunError("the leg is not running. Name its fixtures among the test's arguments.")
        return self.run

    def ready_arm(self, role: Role) -> ReadyArm:
        return self._started().ready_arm(role)

    def summary(self) -> Summary:
        """Wait until the results are final, and return their summary, which is computed once."""
        run = self._started()
        run.wait_until_settled()
        with self._summary_lock:
            self._summary = self._summary or summarize(run.results)
            return self._summary

    def figures(self) -> dict[str, Any]:
        if not self._started().results.manifest.pairs:
            raise RunError("abgate_summary has no figures, since no pair was selected. Widen -k.")
        return self.summary().model_dump(mode="json")
