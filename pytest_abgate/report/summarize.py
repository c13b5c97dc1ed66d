"""Builds the summary from a run's results."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pytest_abgate.errors import counted
from pytest_abgate.json_text import as_table, as_text
from pytest_abgate.judge.catalogue import catalogue_of
from pytest_abgate.judge.turns import known_sum
from pytest_abgate.records import ROLES, Manifest, Replayed, Role, Usage
from pytest_abgate.report.verdict import describe_gap, verdict_summary
from pytest_abgate.stats.scores import Comparison, Scores, TaskRewards
from pytest_abgate.verdict import speed
from pytest_abgate.verdict import summary as s
from pytest_abgate.verdict.accounting import account, dropped_attempts, router_findings, summed, tokens
from pytest_abgate.verdict.coverage import coverage, recording_findings
from pytest_abgate.verdict.decision import Decision, decide
from pytest_abgate.verdict.ledger import DefectGroup
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.pairs import Pair
from pytest_abgate.verdict.run_records import RunRecords


def summarize(results: Results) -> s.Summary:
    """Everything that the reports say of a run."""
    records, manifest, rules, pairs = results.records, results.manifest, results.manifest.rules, results.pairs()
    answers, stopped_after = list(records.answered_samples()), records.ending.stopped_after if records.ending else None
    covered, unfinished, incomplete = coverage(records, pairs)
    decision = decide(
        manifest,
        pairs,
        _rewards(records),
        answers,
        is_unfinished=bool(unfinished),
        stopped_after=stopped_after,
        engine_check=results.engine_check,
    )
    comparison, catalogue = decision.comparison, catalogue_of(rules)
    for gap in decision.gaps:
        incomplete = {manifest.arm(role).name: describe_gap(gap) for role in gap.roles} | incomplete
    episodes = list(records.episodes.values())
    simulated = [usage for episode in episodes for usage in (episode.user, episode.judge)]
    counts = {role: _fault_counts(decision, role) for role in manifest.roles}
    arms = {role: _arm(records, role, comparison, counts[role]) for role in manifest.roles}
    verdict = verdict_summary(decision, unfinished)
    findings = [*verdict.findings, *(finding for arm in arms.values() for finding in router_findings(arm))]
    findings += recording_findings(records)
    if damaged := [pair for pair in pairs if pair.damaged and not rules.logprobs]:
        findings.append(
            f"a missing or damaged transcript leaves the faults of {counted(len(damaged), 'pair')} unknown; "
            f"first at {damaged[0].key}. --leg-resume plays them again"
        )
    shown = sorted({name for each in counts.values() for name in each} & catalogue.keys())
    has_work = any(map(records.has_work, manifest.players)) or records.to_cross_check()
    resume = manifest.resume if has_work and decision.state == "incomplete" else None
    other_mean = comparison.mean_of_domains
    summary = s.Summary(
        format=manifest.format,
        leg=manifest.leg,
        suite=as_text(manifest.settings.get("suite")) or None,
        started=manifest.started or None,
        labels=as_table(manifest.settings.get("labels")),
        scoring=decision.scoring,
        verdict=verdict.model_copy(update={"findings": tuple(findings), "resume": resume}),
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
        fault_meanings={name: catalogue[name].meaning for name in shown},
    )
    return summary.model_copy(update=_figures_of_its_evidence(decision))


def _rewards(records: RunRecords) -> dict[str, list[TaskRewards]]:
    """Both arms' rewards on each task that has a scored pair, by domain."""
    domains: dict[str, list[TaskRewards]] = {}
    for (domain, _), keys in records.trials().items():
        tasks = domains.setdefault(domain, [])
        if rewards := records.rewards(keys):
            tasks.append(rewards)
    return domains


def _fault_counts(decision: Decision, role: Role) -> dict[str, int]:
    proven = decision.ledger.fault_counts(role) if decision.ledger and decision.agreement else {}
    return proven | decision.faults.totals(role)


def _figures_of_its_evidence(decision: Decision) -> dict[str, Any]:
    """The keys of the summary that only some runs have."""
    manifest, ledger, agreement = decision.manifest, decision.ledger, decision.agreement
    if decision.scoring == "speed":
        return {"binary": False, "throughput": tuple(speed.level_of(pair, manifest) for pair in decision.pairs)}
    if decision.engine_check:
        return {"binary": False, "logprobs": decision.engine_check.summary}
    if ledger is None:
        return {}
    defects = tuple(map(_defect, ledger.defects))
    if agreement:
        return {"defects": defects, "cross_check": agreement.counts, "cross_check_by_domain": agreement.by_domain()}
    if decision.scoring == "requests":
        return {"defects": defects}
    examples = tuple(_example(each, manifest) for each in ledger.defects)
    return {"defects": defects, "cases": _case_counts(decision.pairs), "defect_examples": examples}


def _defect(group: DefectGroup) -> s.Defect:
    assert group.status != "finding"
    return s.Defect(fault=group.fault, kind=group.kind, arm=group.arm, tests=len(group.tests), status=group.status)


def _example(group: DefectGroup, manifest: Manifest) -> s.DefectExample:
    key, detail = group.tests[0], group.instances[0].detail
    return s.DefectExample(defect=_defect(group), test=str(key), detail=detail, rerun=manifest.rerun_command(key))


def _case_counts(pairs: Sequence[Pair]) -> dict[str, s.CaseCounts]:
    groups: dict[str, Counter[str | None]] = {}
    for pair in pairs:
        groups.setdefault(pair.key.domain, Counter())[pair.status] += 1
    return {
        name: s.CaseCounts(
            tests=counts.total(),
            exact=counts["exact"],
            new=counts["new"],
            known=counts["known"],
            both_fail=counts["both fail"],
            baseline_fails=counts["only the baseline fails"],
            agree=counts["arms agree"],
            differ=counts["changed"],
            flaky=counts["flaky"],
            skipped=counts["skipped"],
        )
        for name, counts in groups.items()
    }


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
