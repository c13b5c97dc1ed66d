"""The nightly script's score files. They hold only each domain's means, so only the bare rule applies to them."""

import statistics
from collections.abc import Sequence
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.judge.turns import known_sum
from pytest_abgate.legs import values as v
from pytest_abgate.records import ROLES, Record, Role
from pytest_abgate.stats.scores import ALL_ZERO_FROM, Figure
from pytest_abgate.verdict import summary as s
from pytest_abgate.verdict.scores import BARE_RULE_DROP, State, domain_at_zero, points

_NOTICE = (
    "Score files hold only each domain's means, so this is the bare rule only, with no test: it calls about a third of "
    "healthy nights a regression. Compare the τ² result files for a paired test."
)


class DomainScores(Record):
    """One domain's pass^1 and pass^k, with its numbers of tasks and episodes where the file gives them."""

    pass1: v.Share
    passk: v.Share
    n_tasks: v.Count | None = None
    n_sims: v.Count | None = None


class ScoreFile(Record):
    """One arm's score file: its scores by domain, and the domains that timed out."""

    name: str
    scores: dict[str, DomainScores]
    timed_out: tuple[str, ...] = ()


def read_scores(document: Any) -> ScoreFile | None:
    """Read a JSON document as a score file, or return None if it is something else."""
    if isinstance(document, dict) and "name" in document and isinstance(document.get("scores"), dict):
        return ScoreFile.model_validate(document)
    return None


Both = tuple[DomainScores, DomainScores]
"""One domain's scores on the baseline and on the candidate."""


def summarize_scores(baseline: ScoreFile, candidate: ScoreFile, tolerance: float) -> s.Summary:
    files = dict(zip(ROLES, (baseline, candidate), strict=True))
    names = {role: file.name if baseline.name != candidate.name else role for role, file in files.items()}
    all_domains = list(dict.fromkeys([*baseline.scores, *candidate.scores, *baseline.timed_out, *candidate.timed_out]))
    incomplete = {names[role]: gap for role, file in files.items() if (gap := _gap(file, all_domains))}
    unfinished = {*baseline.timed_out, *candidate.timed_out}
    unfinished |= {name for file in files.values() for name, scores in file.scores.items() if scores.n_sims == 0}
    domains = {
        name: (baseline.scores[name], candidate.scores[name])
        for name in all_domains
        if name in baseline.scores and name in candidate.scores and name not in unfinished
    }
    for name, (first, second) in domains.items():
        if first.n_tasks != second.n_tasks:
            raise InputError(f"the two sides have different tasks: {first.n_tasks} and {second.n_tasks} in {name}.")
        if first.n_sims != second.n_sims:
            short: Role = "baseline" if (first.n_sims or 0) < (second.n_sims or 0) else "candidate"
            incomplete.setdefault(names[short], f"{name} has {first.n_sims} and {second.n_sims} episodes")

    overall = _figures(list(domains.values()))
    tasks = known_sum([first.n_tasks for first, _ in domains.values()])
    if overall.pass1.baseline == overall.pass1.candidate == 0 and (tasks is None or tasks >= ALL_ZERO_FROM):
        incomplete = dict.fromkeys(names.values(), "it scored 0 throughout, as the other arm did") | incomplete
    drop = -(overall.passk.delta or 0.0)
    state: State = "regression" if drop > tolerance else "inconclusive"
    if incomplete or not domains:
        state = "incomplete"
    rule = f"by the bare rule only: pass^k changed by {-drop * 100:+.1f} points; the tolerance is {points(tolerance)}"
    doubts = [domain_at_zero(name) for name, (first, second) in domains.items() if first.pass1 == second.pass1 == 0]
    gaps = [f"{name}: {gap}" for name, gap in incomplete.items()]
    reasons = (*(gaps or doubts), rule if domains else "no domain has both scores")
    arms = {role: _arm(names[role], file) for role, file in files.items()}
    return s.Summary(
        leg="compare",
        verdict=s.VerdictSummary(state=state, reasons=reasons, bare_rule=drop > BARE_RULE_DROP if domains else None),
        baseline=arms["baseline"],
        candidate=arms["candidate"],
        incomplete=incomplete,
        per_domain=tuple(_domain(name, both) for name, both in domains.items()),
        overall=s.Overall(
            **dict(overall),
            n={role: known_sum([both[side].n_sims for both in domains.values()]) for side, role in enumerate(ROLES)},
            tasks=tasks,
        ),
        k=None,
        binary=True,
        tolerance=tolerance,
        scripted=False,
        harness=None,
        notices=(_NOTICE,),
        coverage=None,
        lost=(),
        simulator=s.SimulatorSummary(),
    )


def _gap(file: ScoreFile, domains: Sequence[str]) -> str | None:
    """Say which of the domains a score file lacks, or return None if it has them all."""
    if file.timed_out:
        return f"timed out in {', '.join(file.timed_out)}"
    absent = [name for name in domains if name not in file.scores or file.scores[name].n_sims == 0]
    return f"no scores for {', '.join(absent)}" if absent else None


def _figure(domains: Sequence[Both], name: str) -> Figure:
    if not domains:
        return Figure()
    baseline, candidate = (statistics.fmean(getattr(both[side], name) for both in domains) for side in (0, 1))
    return Figure(baseline=baseline, candidate=candidate, delta=round(candidate - baseline, 12))


def _figures(domains: Sequence[Both]) -> s.Figures:
    return s.Figures(
        pass1=_figure(domains, "pass1"), passk=_figure(domains, "passk"), pass_at={}, wins=None, losses=None
    )


def _domain(name: str, both: Both) -> s.DomainSummary:
    sizes = {role: s.Size(tasks=each.n_tasks, sims=each.n_sims) for role, each in zip(ROLES, both, strict=True)}
    return s.DomainSummary(**dict(_figures([both])), domain=name, n=sizes)


def _arm(name: str, file: ScoreFile) -> s.ArmSummary:
    scores = {domain: s.ArmScores(**dict(each)) for domain, each in file.scores.items()}
    return s.ArmSummary(
        name=name, kind="saved", scores=scores, timed_out=file.timed_out, faults=None, retries=None, tokens=s.Tokens()
    )
