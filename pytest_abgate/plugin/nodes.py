"""A leg as pytest nodes, `legs.toml::<leg>::<domain>::task-<id>.t<trial>`, and the queue that gives them results.

The items do no work. Each is told its result, and only then run, so pytest-timeout never charges it for the wait.
"""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plugin.fixture_values import LocalRunAccess
from pytest_abgate.plugin.internals import keep_only_the_count
from pytest_abgate.records import PairKey, slug
from pytest_abgate.report.outcomes import VERDICT, Outcome, Status, of_pair
from pytest_abgate.run.background import BackgroundRun
from pytest_abgate.verdict.coverage import allowance


class LegsFile(pytest.File):
    """The node of the legs file, which holds the one leg that is run."""

    def __init__(self, *, plan: LegPlan, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.leg = LegNode.from_parent(self, name=plan.leg.name, plan=plan)

    @classmethod
    def of(cls, session: pytest.Session, plan: LegPlan) -> "LegsFile":
        """Make the node under the session and with a fixed name, so that no folder or file name matches `-k retail`."""
        path = plan.request.file
        nodeid = os.path.relpath(path, session.config.rootpath)
        return cls.from_parent(session, path=path, name="legs.toml", nodeid=nodeid, plan=plan)

    def collect(self) -> Iterator[pytest.Collector]:
        yield self.leg


class LegNode(pytest.Collector):
    """The node of a leg, which holds its domains and its verdict."""

    def __init__(self, *, plan: LegPlan, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._pairs = plan.tasks.pairs
        self.verdict = VerdictItem.from_parent(self, name=VERDICT)

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        for domain, keys in itertools.groupby(self._pairs, key=lambda key: key.domain):
            yield DomainNode.from_parent(self, name=slug(domain), keys=list(keys))
        yield self.verdict


class DomainNode(pytest.Collector):
    """The node of a domain, which holds its pairs."""

    def __init__(self, *, keys: list[PairKey], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._keys = keys

    def collect(self) -> Iterator[pytest.Item]:
        return (PairItem.from_parent(self, name=key.name, key=key) for key in self._keys)


class LegItem(pytest.Item):
    """A test that only reports an outcome that was worked out elsewhere."""

    status: Status = "error"
    text = "this item has no result, since another plugin ran it by itself"
    seconds = 0.0

    def tell(self, outcome: Outcome) -> None:
        """Give the item the outcome that it will report when it is run."""
        status, reason = outcome.status, outcome.reason
        self.status, self.text, self.seconds = status, "\n".join([reason, *outcome.details]), outcome.seconds
        self.user_properties += (_shared(*each) for each in outcome.properties.items())
        if status == "xfailed":
            # Not pytest.xfail(), which --runxfail would turn into a pass.
            self.add_marker(pytest.mark.xfail(reason=reason, strict=False))
        elif status == "skipped":
            self.add_marker(pytest.mark.skip(reason=reason))

    def setup(self) -> None:
        if self.status == "error":
            pytest.fail(self.text, pytrace=False)

    def runtest(self) -> None:
        if self.status != "passed":
            pytest.fail(self.text, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        # pytest -v would print the dots of a name that ends the node id as "::".
        return self.path, 0, " ".join(node.name for node in self.listchain()[2:])


@functools.lru_cache(maxsize=64, typed=True)
def _shared(name: str, value: object) -> tuple[str, object]:
    """Most tests have the same few properties, and pytest keeps each test's to the end."""
    return name, value


class PairItem(LegItem):
    """The test that reports one pair."""

    __slots__ = ("key",)

    def __init__(self, *, key: PairKey, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.key = key


class VerdictItem(LegItem):
    """The test that reports the leg's verdict."""


def free_passed_pairs(session: pytest.Session) -> None:
    """Let go of the items and the reports of the pairs that have passed. They are most of a large leg's memory."""
    passed = [item for item in session.items if _is_a_passed_pair(item)]
    session.items[:] = [item for item in session.items if not _is_a_passed_pair(item)]
    keep_only_the_count(session.config, {item.nodeid for item in passed})
    for item in passed:
        # The keywords point back at their item, and the garbage collector skips all that collection made.
        item.keywords = {}


def _is_a_passed_pair(item: pytest.Item) -> bool:
    return isinstance(item, PairItem) and item.status == "passed"


class PairQueue:
    """Yields each pair's item once its outcome is known, ready to be run."""

    def __init__(self, items: Sequence[PairItem], run: BackgroundRun, access: LocalRunAccess) -> None:
        self.waiting = {item.key: item for item in items}
        self._run = run
        self._access = access

    def __iter__(self) -> Iterator[PairItem]:
        results = self._run.results
        unscored: list[PairItem] = []
        allowed = allowance(results.records)
        for key in self._run.pairs():
            # A request's logprobs are judged by the noise of its whole domain, so it waits for the end of the run.
            if results.manifest.rules.logprobs:
                continue
            outcome = results.pair(key).outcome
            # A lost pair waits for the end of the run, when the cross-check has found its exact cause.
            if outcome == "lost" and results.records.awaits_cross_check(key):
                continue
            if outcome != "unscored":
                yield self._tell_outcome(self.waiting[key])
                continue
            # Unscored pairs are skipped while they are few, and are all errors once there are too many, so they wait.
            unscored.append(self.waiting[key])
            while len(unscored) > allowed:
                allowed = 0
                yield self._tell_outcome(unscored.pop(0), "error")
        coverage = self._access.summary().coverage
        status: Status = "skipped" if coverage and coverage.allowed else "error"
        for item in list(self.waiting.values()):
            yield self._tell_outcome(item, status)

    def scored(self) -> Iterator[PairItem]:
        """Yield the items of the pairs that an interrupted run has scored, but not reported yet."""
        for item in list(self.waiting.values()):
            if self._run.results.pair(item.key).outcome != "unscored":
                yield self._tell_outcome(item)

    def _tell_outcome(self, item: PairItem, if_unscored: Status = "error") -> PairItem:
        del self.waiting[item.key]
        item.tell(of_pair(item.key, self._run.results, if_unscored))
        return item
