"""Builds the summary from a run's results."""

from collections.abc import Collection, Sequence

from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.diagnose.turns import known_sum
from pytest_abgate.records import ROLES, Episode, Manifest, Replayed, Role, Usage
from pytest_abgate.report import summary as s
from pytest_abgate.report.accounting import account, router_findings, summed, tokens
from pytest_abgate.report.cases import case_verdict, count_cases
from pytest_abgate.report.coverage import coverage
from pytest_abgate.report.faults import FaultTally, loss_causes, tally
from pytest_abgate.report.floors import candidate_alone, lone_verdict, with_floors
from pytest_abgate.report.throughput import levels, speed_verdict
from pytest_abgate.run.results import Results
from pytest_abgate.stats.faults import ANY, excess_faults
from pytest_abgate.stats.figures import TaskRewards
from pytest_abgate.stats.scores import Comparison, Scores, score
from pytest_abgate.stats.verdict import all_zero_gap, decide

_NO_VERDICT = "no verdict: these pairs were picked by node id or by outcome, so they are no fair sample"


def summarize(results: Results) -> s.Summary:
    manifest, rules = results.manifest, results.manifest.rules
    pairs = [results.pair(key) for key in manifest.pairs]
    comparison = _compare(results)
    answers = list(results.answered_samples())
    faults = tally(pairs, answers, manifest.candidate.uses)
    covered, gaps, incomplete = coverage(results, pairs)
    if broken := all_zero_gap(comparison, rules.all_zero_from if manifest.baseline else None):
        gaps += broken
        incomplete = {manifest.arm(role).name: gaps[-1] for role in manifest.roles} | incomplete

    episodes = list(results.episodes.values())
    simulated = [usage for episode in episodes for usage in (episode.user, episode.judge)]
    arms = {role: _arm(results, role, comparison, faults) for role in manifest.roles}
    verdict = _verdict(results, comparison, pairs, faults, gaps)
    findings = [*verdict.findings, *(finding for arm in arms.values() for finding in router_findings(arm))]
    if comparison.all_zero and manifest.baseline and not broken and not rules.cases:
        findings.append("both arms scored 0 throughout, so the scores show nothing")
    return s.Summary(
        leg=manifest.leg,
        verdict=verdict.model_copy(update={"findings": tuple(findings)}),
        baseline=arms.get("baseline"),
        candidate=arms["candidate"],
        incomplete=incomplete,
        per_domain=tuple(_domain(name, scores, comparison, manifest) for name, scores in comparison.domains.items()),
        overall=s.Overall(
            **dict(_figures(comparison.overall, comparison, manifest)),
            n={role: _episodes(comparison.overall, role) if role in arms else None for role in ROLES},
            tasks=comparison.overall.tasks,
        ),
        k=comparison.k,
        binary=comparison.binary and not rules.speed,
        tolerance=rules.tolerance,
        scripted=manifest.scripted,
        scripted_parties=manifest.scripted_parties,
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
        cases=count_cases(pairs, rules) if rules.cases else None,
        throughput=tuple(levels(pairs, manifest)) if rules.speed else None,
        min_score=rules.floors,
    )


def _compare(results: Results) -> Comparison:
    manifest = results.manifest
    domains: dict[str, list[TaskRewards]] = {}
    for (domain, _), keys in results.trials().items() if not manifest.rules.speed else ():
        domains.setdefault(domain, []).extend(filter(None, [results.rewards(keys)]))
    comparison = score(domains, manifest.rules.trials)
    return comparison if manifest.baseline else candidate_alone(comparison)


def _verdict(
    results: Results, comparison: Comparison, pairs: Sequence[Pair], faults: FaultTally, gaps: Sequence[str]
) -> s.VerdictSummary:
    manifest, rules = results.manifest, results.manifest.rules
    if not manifest.judged or manifest.shard:
        why = (
            f"no verdict: this is shard {manifest.shard}. `abgate report` joins them" if manifest.shard else _NO_VERDICT
        )
        causes = tuple(sentence for _, sentence in loss_causes(pairs, faults.uses))
        return s.VerdictSummary(
            state="incomplete" if gaps and manifest.shard else None, reasons=(*gaps, why), causes=causes
        )
    scores = {name: each.pass1.candidate for name, each in comparison.domains.items()}
    if rules.speed:
        scores = {pairs[0].key.domain: max(filter(None, (pair.reward("candidate") for pair in pairs)), default=None)}
    if manifest.baseline is None:
        verdict = lone_verdict(scores, rules.floors, gaps)
    elif rules.speed:
        verdict = speed_verdict(pairs, list(levels(pairs, manifest)), rules.tolerance, gaps)
    elif rules.cases:
        verdict = case_verdict(pairs, rules, rules.cases, gaps, faults.uses)
    else:
        verdict = _paired_verdict(results, comparison, pairs, faults, gaps)
    return with_floors(verdict, scores, rules.floors)


def _paired_verdict(
    results: Results, comparison: Comparison, pairs: Sequence[Pair], faults: FaultTally, gaps: Sequence[str]
) -> s.VerdictSummary:
    rules, causes = results.manifest.rules, dict(loss_causes(pairs, faults.uses))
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


def _figures(scores: Scores, comparison: Comparison, manifest: Manifest) -> s.Figures:
    return s.Figures(
        pass1=scores.pass1,
        passk=comparison.passk(scores),
        pass_at=scores.pass_at,
        wins=scores.wins if manifest.baseline else None,
        losses=scores.losses if manifest.baseline else None,
    )


def _domain(name: str, scores: Scores, comparison: Comparison, manifest: Manifest) -> s.DomainSummary:
    sizes = dict.fromkeys(ROLES, s.Size(tasks=None, sims=None))
    sizes |= {role: s.Size(tasks=scores.tasks, sims=_episodes(scores, role)) for role in manifest.roles}
    return s.DomainSummary(**dict(_figures(scores, comparison, manifest)), domain=name, n=sizes)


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
        # Results that did not pass the tap may come without their transcripts.
        faults=faults.totals(role) if results.manifest.rules.tapped or any(each.turns for each in episodes) else None,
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
