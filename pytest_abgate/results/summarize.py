"""Builds the summary from a run's results."""

from collections.abc import Sequence

from pytest_abgate import summary as s
from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.diagnose.turns import known_sum
from pytest_abgate.records import ROLES, Manifest, Replayed, Role, Usage
from pytest_abgate.results.accounting import account, dropped_attempts, router_findings, summed, tokens
from pytest_abgate.results.coverage import coverage
from pytest_abgate.results.pairs import Results
from pytest_abgate.results.recording import recording_findings
from pytest_abgate.results.records import RunRecords
from pytest_abgate.scoring.cause_lines import cause_fields
from pytest_abgate.scoring.faults import faults_seen, loss_causes
from pytest_abgate.scoring.floor import with_floors
from pytest_abgate.scoring.protocol import Evidence
from pytest_abgate.scoring.unmeasured import nothing_measured
from pytest_abgate.stats.figures import TaskRewards
from pytest_abgate.stats.scores import Comparison, Scores
from pytest_abgate.wire.loose import as_table, as_text

_NO_VERDICT = "no verdict: these pairs were picked by node id or by outcome, so they are no fair sample"


def summarize(results: Results) -> s.Summary:
    """Everything that the reports say of a run."""
    records, scoring, manifest, rules = results.records, results.scoring, results.manifest, results.manifest.rules
    pairs = results.pairs()
    comparison = scoring.compare(_rewards(records))
    answers = list(records.answered_samples())
    faults = faults_seen(pairs, answers, scoring.advice)
    covered, gaps, incomplete = coverage(records, pairs)
    for reason, roles in nothing_measured(manifest, pairs, comparison).items():
        gaps.append(reason)
        incomplete = {manifest.arm(role).name: reason for role in roles} | incomplete
    evidence = Evidence(pairs, comparison, faults, gaps, records.ending.stopped_after if records.ending else None)

    episodes = list(records.episodes.values())
    simulated = [usage for episode in episodes for usage in (episode.user, episode.judge)]
    counts = {role: scoring.fault_counts(evidence, role) for role in manifest.roles}
    arms = {role: _arm(records, role, comparison, counts[role]) for role in manifest.roles}
    verdict = _verdict(results, evidence)
    findings = [*verdict.findings, *(finding for arm in arms.values() for finding in router_findings(arm))]
    findings += recording_findings(records)
    if damaged := [pair for pair in pairs if pair.damaged]:
        findings.append(
            f"{len(damaged)} pair(s) have a missing or damaged transcript, so their faults are unknown; "
            f"first at {damaged[0].key}. --leg-resume plays them again"
        )
    shown = sorted({name for each in counts.values() for name in each} & scoring.faults.keys())
    other_mean = comparison.mean_of_domains
    summary = s.Summary(
        format=manifest.format,
        leg=manifest.leg,
        suite=as_text(manifest.settings.get("suite")) or None,
        started=manifest.started or None,
        labels=as_table(manifest.settings.get("labels")),
        scoring=scoring.name,
        verdict=verdict.model_copy(update={"findings": tuple(findings)}),
        baseline=arms.get("baseline"),
        candidate=arms["candidate"],
        incomplete=incomplete,
        per_domain=tuple(_domain(name, scores, comparison, manifest) for name, scores in comparison.domains.items()),
        overall=s.Overall(
            **dict(_figures(comparison.overall, comparison, manifest)),
            n={role: _episodes(comparison.overall, role) if role in manifest.players else None for role in ROLES},
            tasks=comparison.overall.tasks,
        ),
        mean_of_domains=_figures(other_mean, comparison, manifest) if other_mean else None,
        k=comparison.k,
        binary=comparison.binary,
        tolerance=rules.tolerance,
        scripted=manifest.scripted,
        scripted_parties=manifest.scripted_parties,
        harness=manifest.harness,
        notices=manifest.notices,
        coverage=covered,
        lost=tuple(loss for pair in pairs if (loss := _loss(manifest, pair))),
        simulator=s.SimulatorSummary(
            calls=sum(usage.calls for usage in simulated),
            retries=sum(episode.simulator_retries for episode in episodes),
            tokens=tokens(summed(simulated), Usage(prompt=0, completion=0)),
        ),
        replay=replay_summary(answers),
        min_score=rules.floors,
        fault_meanings={name: scoring.faults[name].meaning for name in shown},
    )
    return summary.model_copy(update=scoring.own_figures(evidence))


def _rewards(records: RunRecords) -> dict[str, list[TaskRewards]]:
    """Both arms' rewards on each task that has a scored pair, by domain."""
    domains: dict[str, list[TaskRewards]] = {}
    for (domain, _), keys in records.trials().items():
        tasks = domains.setdefault(domain, [])
        if rewards := records.rewards(keys):
            tasks.append(rewards)
    return domains


def _verdict(results: Results, evidence: Evidence) -> s.VerdictSummary:
    manifest, scoring = results.manifest, results.scoring
    if manifest.judged and not manifest.shard:
        return with_floors(scoring.verdict(evidence), scoring.candidate_scores(evidence), manifest.rules.floors)
    why = f"no verdict: this is shard {manifest.shard}. `abgate report` joins them" if manifest.shard else _NO_VERDICT
    causes = list(loss_causes(evidence.pairs, scoring.advice))
    return s.VerdictSummary(
        state="incomplete" if evidence.gaps and manifest.shard else None,
        reasons=(*evidence.gaps, why),
        **cause_fields(causes, manifest),
    )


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
        wins=scores.wins if manifest.players == ROLES else None,
        losses=scores.losses if manifest.players == ROLES else None,
    )


def _domain(name: str, scores: Scores, comparison: Comparison, manifest: Manifest) -> s.DomainSummary:
    sizes = dict.fromkeys(ROLES, s.Size(tasks=None, sims=None))
    sizes |= {role: s.Size(tasks=scores.tasks, sims=_episodes(scores, role)) for role in manifest.players}
    return s.DomainSummary(**dict(_figures(scores, comparison, manifest)), domain=name, n=sizes)


def _arm(records: RunRecords, role: Role, comparison: Comparison, faults: dict[str, int]) -> s.ArmSummary:
    episodes = [episode for episode in records.episodes.values() if episode.arm == role]
    arm, plays = records.manifest.arm(role), role in records.manifest.players
    return s.ArmSummary(
        **dict(arm),
        scores={
            name: s.ArmScores(
                pass1=getattr(scores.pass1, role),
                passk=getattr(comparison.passk(scores), role),
                n_tasks=scores.tasks if plays else None,
                n_sims=_episodes(scores, role) if plays else None,
            )
            for name, scores in comparison.domains.items()
        },
        timed_out=tuple(sorted({episode.domain for episode in episodes if episode.blame == "deadline"})),
        # Results that did not pass the tap may come without their transcripts.
        faults=faults if records.manifest.rules.tapped or any(each.turns for each in episodes) else None,
        retries=known_sum([episode.retries for episode in (*episodes, *records.dropped.get(role, ()))]),
        dropped_attempts=dropped_attempts(records, role),
        **account(records, role),
    )


def _loss(manifest: Manifest, pair: Pair) -> s.Loss | None:
    if not pair.cause:
        return None
    return s.Loss(
        **pair.key._asdict(),
        cause=pair.cause.name,
        turn=pair.cause.turn,
        detail=pair.cause.detail,
        failed_checks=pair.candidate.failed_checks if pair.candidate else (),
        rerun=manifest.rerun_command(pair.key),
        served_by=pair.served_by,
    )
