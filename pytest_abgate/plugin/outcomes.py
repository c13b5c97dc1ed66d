"""Turns pairs and the verdict into test outcomes (docs/verdict.md)."""

from collections.abc import Iterator, Sequence

from pytest_abgate.plugin.desk import LocalDesk
from pytest_abgate.plugin.nodes import PairItem, Status, VerdictItem
from pytest_abgate.records import ROLES
from pytest_abgate.report import html
from pytest_abgate.report.cases import standing
from pytest_abgate.report.coverage import allowance
from pytest_abgate.report.pair import explanation, headline, reward_text
from pytest_abgate.report.summary import Summary
from pytest_abgate.report.text import one_line
from pytest_abgate.run.handle import Run
from pytest_abgate.run.results import Results


class PairQueue:
    """Hands out the pairs' items as their results come in."""

    def __init__(self, items: Sequence[PairItem], run: Run, desk: LocalDesk) -> None:
        self.waiting = {item.key: item for item in items}
        self._run = run
        self._desk = desk

    def __iter__(self) -> Iterator[PairItem]:
        results = self._run.results
        unscored: list[PairItem] = []
        allowed = allowance(results)
        for key in self._run.pairs():
            if results.pair(key).outcome != "unscored":
                yield self._told(self.waiting[key])
                continue
            # Whether it is skipped or an error depends on how many there are, so it waits until that is known.
            unscored.append(self.waiting[key])
            while len(unscored) > allowed:
                allowed = 0
                yield self._told(unscored.pop(0), "error")
        coverage = self._desk.summary().coverage
        status: Status = "skipped" if coverage and coverage.allowed else "error"
        for item in list(self.waiting.values()):
            yield self._told(item, status)

    def scored(self) -> Iterator[PairItem]:
        """What an interrupted run has finished, but not reported yet."""
        for item in list(self.waiting.values()):
            if self._run.results.pair(item.key).outcome != "unscored":
                yield self._told(item)

    def _told(self, item: PairItem, if_unscored: Status = "error") -> PairItem:
        del self.waiting[item.key]
        tell_pair(item, self._run.results, if_unscored)
        return item


def tell_pair(item: PairItem, results: Results, if_unscored: Status) -> None:
    pair = results.pair(item.key)
    status: Status = if_unscored if pair.outcome == "unscored" else "xfailed" if pair.outcome == "lost" else "passed"
    properties: dict[str, object] = {f"{role}_reward": reward_text(pair.reward(role)) for role in ROLES}
    properties |= {"outcome": pair.outcome} | (
        {"scripted": "no real model was scored"} if results.manifest.scripted else {}
    )
    if pair.cause:
        properties |= {"cause": pair.cause.name, "rerun": one_line(results.manifest.rerun_command(pair.key))}
    details = explanation(pair, results)
    if case := standing(pair, results.manifest.rules):
        properties |= {"case": case} | ({"report": "\n".join(details)} if details else {})
    item.tell(status, headline(pair, results), details, properties)
    episodes = [episode for role in ROLES if (episode := pair.episode(role))]
    item.seconds = max((episode.seconds for episode in episodes), default=0.0)
    item.html = html.pair_fragment(pair, results) if episodes else ""


def tell_verdict(item: VerdictItem, summary: Summary, *, gate: bool) -> None:
    verdict = summary.verdict
    status: Status = "failed" if verdict.state == "incomplete" else "passed"
    if verdict.state == "regression":
        status = "failed" if gate else "xfailed"
    first, *others = (one_line(line) for line in (*verdict.reasons, *verdict.causes))
    properties: dict[str, object] = {"verdict": verdict.state}
    for role in ROLES:
        for name, figure in (("pass1", summary.overall.pass1), ("passk", summary.overall.passk)):
            value = getattr(figure, role)
            properties[f"{role}_{name}"] = "unknown" if value is None else value
    properties |= {f"notice{number or ''}": one_line(notice) for number, notice in enumerate(summary.notices)}
    cause = f"; {one_line(verdict.causes[0])}" if verdict.causes and status == "xfailed" else ""
    item.tell(status, f"{verdict.state}: {first}{cause}", others, properties)
