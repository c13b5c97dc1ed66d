"""Builds the summary from a run's results."""

from collections.abc import Collection, Sequence

from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.diagnose.turns import known_sum
from pytest_abgate.records import ROLES, Episode, Replayed, Role, Usage
from pytest_abgate.report import summary as s
from pytest_abgate.report.accounting import account, router_findings, summed, tokens
from pytest_abgate.report.cases import case_verdict, count_cases
from pytest_abgate.report.coverage import coverage
from pytest_abgate.report.faults import FaultTally, loss_causes, tally
from pytest_abgate.run.results import Results
from pytest_abgate.stats.faults import ANY, excess_faults
from pytest_abgate.stats.figures import TaskRewards
from pytest_abgate.stats.scores import Comparison, Scores, score
from pytest_abgate.stats.verdict import all_zero_gap, decide

_NO_VERDICT = "no verdict: these pairs were picked by node id or by outcome, so they are no fair sample"


def summarize(results: Results) -> s.Summary:
    manifest = results.manifest
    pairs = [results.pair(key) for key in manifest.pairs]
    domains: dict[str, list[TaskRewards]] = {key.domain: [] for key in manifest.pairs}
    for (domain, _), keys in results.trials().items():
        if rewards := results.rewards(keys):
            domains[domain].append(rewards)
    comparison = score(domains, manifest.rules.trials)
    answers = list(results.answered_samples())
    faults = tally(pairs, answers)
    covered, gaps, incomplete = coverage(results, pairs)
    if broken := all_zero_gap(comparison, manifest.rules.all_zero_from):
        gaps += broken
        incomplete = dict.fromkeys((manifest.baseline.name, manifest.candidate.name), gaps[-1]) | incomplete

    episodes = list(results.episodes.values())
    simulated = [usage for episode in episodes for usage in (episode.user, episode.judge)]
    arms = {role: _arm(results, role, comparison, faults) for role in ROLES}
    verdict = _verdict(results, comparison, pairs, faults, gaps)
    findings = [*verdict.findings, *(finding for arm in arms.values() for finding in router_findings(arm))]
    if comparison.all_zero and not broken and not manifest.rules.cases:
        findings.append("both arms scored 0 throughout, so the scores show nothing")
    return s.Summary(
        leg=manifest.leg,
        verdict=verdict.model_copy(update={"findings": tuple(findings)}),
        baseline=arms["baseline"],
        candidate=arms["candidate"],
        incomplete=incomplete,
        per_domain=tuple(_domain(name, scores, comparison) for name, scores in comparison.domains.items()),
        overall=s.Overall(
            **dict(_figures(comparison.overall, comparison)),
            n={role: _episodes(comparison.overall, role) for role in ROLES},
            tasks=comparison.overall.tasks,
        ),
        k=comparison.k,
        binary=comparison.binary,
        tolerance=manifest.rules.tolerance,
        scripted=manifest.scripted,
        harness=manifest.harness,
        notices=manifest.notices,
        coverage=covered,
        lost=tuple(loss for pair in pairs if (loss := _loss(results, pair))),
        simulator=s.SimulatorSummary(
            calls=sum(usage.calls for usage in simulated),
            retries=sum(episode.simulator_retries for episode in episodes),
            tokens=tokens(summed(simulated), Usage(prompt=0, completion=0)),
        ),
        replay=replay_summary(answers),
        cases=count_cases(pairs, manifest.rules) if manifest.rules.cases else None,
    )


def _verdict(
    results: Results, comparison: Comparison, pairs: Sequence[Pair], faults: FaultTally, gaps: Sequence[str]
) -> s.VerdictSummary:
    rules = results.manifest.rules
    causes = dict(loss_causes(pairs))
    if not results.manifest.judged:
        return s.VerdictSummary(state=None, reasons=(*gaps, _NO_VERDICT), causes=tuple(causes.values()))
    if rules.cases:
        return case_verdict(pairs, rules, rules.cases, gaps)
    excess = excess_faults(faults.by_task["baseline"], faults.by_task["candidate"], rules.known_faults)
    stopped_after = results.ending.stopped_after if results.ending else None
    verdict = decide(comparison, rules.tolerance, faults=excess, gaps=gaps, stopped_after=stopped_after)
    causes = {**causes, **{name: causes.get(name) or faults.example(name) for name, *_ in excess if name != ANY}}
    return s.VerdictSummary(
        state=verdict.state,
        reasons=verdict.reasons,
        causes=tuple(causes.values()),
        findings=(*verdict.findings, *fault_findings(faults, explained=causes)),
        p=comparison.p if comparison.overall.tasks else None,
        bare_rule=verdict.bare_rule,
    )


def fault_findings(faults: FaultTally, explained: Collection[str]) -> list[str]:
    """The faults that the candidate has more of, short of deciding anything."""
    baseline = faults.totals("baseline")
    findings = [
        faults.drift if name == "prompt_drift" and faults.drift else faults.example(name)
        for name, count in faults.totals("candidate").items()
        if count > baseline.get(name, 0) and name not in explained
    ]
    return [*findings, *filter(None, [faults.changes])]


def replay_summary(answers: Sequence[tuple[Replayed, Replayed]]) -> s.ReplaySummary | None:
    changed = {role: sum(both[side].changed for both in answers) for side, role in enumerate(ROLES)}
    return s.ReplaySummary(requests=len(answers), changed=changed) if answers else None


def _episodes(scores: Scores, role: Role) -> int:
    return scores.baseline_episodes if role == "baseline" else scores.candidate_episodes


def _figures(scores: Scores, comparison: Comparison) -> s.Figures:
    return s.Figures(
        pass1=scores.pass1,
        passk=comparison.passk(scores),
        pass_at=scores.pass_at,
        wins=scores.wins,
        losses=scores.losses,
    )


def _domain(name: str, scores: Scores, comparison: Comparison) -> s.DomainSummary:
    sizes = {role: s.Size(tasks=scores.tasks, sims=_episodes(scores, role)) for role in ROLES}
    return s.DomainSummary(**dict(_figures(scores, comparison)), domain=name, n=sizes)


def _arm(results: Results, role: Role, comparison: Comparison, faults: FaultTally) -> s.ArmSummary:
    episodes: list[Episode] = [episode for episode in results.episodes.values() if episode.arm == role]
    arm = results.manifest.arm(role)
    return s.ArmSummary(
        **dict(arm),
        scores={
            name: s.ArmScores(
                pass1=getattr(scores.pass1, role),
                passk=getattr(comparison.passk(scores), role),
                n_tasks=scores.tasks,
                n_sims=_episodes(scores, role),
            )
            for name, scores in comparison.domains.items()
        },
        timed_out=tuple(sorted({episode.domain for episode in episodes if episode.blame == "deadline"})),
        # Saved results may come without their transcripts.
        faults=faults.totals(role) if arm.kind != "saved" or any(each.turns for each in episodes) else None,
        retries=known_sum([episode.retries for episode in episodes]),
        **account(results, role, episodes),
    )


def _loss(results: Results, pair: Pair) -> s.Loss | None:
    if not pair.cause or not pair.candidate:
        return None
    return s.Loss(
        **pair.key._asdict(),
        cause=pair.cause.name,
        turn=pair.cause.turn,
        detail=pair.cause.detail,
        failed_checks=pair.candidate.failed_checks,
        rerun=results.manifest.rerun_command(pair.key),
    )
