"""`min_score`, which judges the candidate by itself."""

from collections.abc import Mapping, Sequence

from pytest_abgate.report.summary import VerdictSummary
from pytest_abgate.stats.figures import Figure
from pytest_abgate.stats.scores import Comparison, Scores


def with_floors(
    verdict: VerdictSummary, scores: Mapping[str, float | None], floors: Mapping[str, float]
) -> VerdictSummary:
    under = tuple(
        f"{domain}: the candidate's {score:.4g} is under its min_score of {floors[domain]:g}"
        for domain, score in scores.items()
        if score is not None and domain in floors and score < floors[domain]
    )
    if not under or verdict.state is None:
        return verdict
    if verdict.state == "incomplete":
        return verdict.model_copy(
            update={"reasons": (*verdict.reasons, *(f"in the partial figures, {each}" for each in under))}
        )
    others = verdict.reasons if verdict.state == "regression" else ()
    return verdict.model_copy(update={"state": "regression", "reasons": (*under, *others)})


def lone_verdict(
    scores: Mapping[str, float | None], floors: Mapping[str, float], gaps: Sequence[str]
) -> VerdictSummary:
    """Before `with_floors`."""
    gaps = gaps or [f"{domain} has no score" for domain, score in scores.items() if score is None]
    if gaps:
        return VerdictSummary(state="incomplete", reasons=tuple(gaps))
    held = [
        f"{name}: {score:.4g} reaches its min_score of {floors[name]:g}"
        for name, score in scores.items()
        if name in floors
    ]
    if not held:
        return VerdictSummary(state="inconclusive", reasons=("measured, with no baseline or min_score to judge by",))
    return VerdictSummary(state="parity", reasons=tuple(held))


def candidate_alone(comparison: Comparison) -> Comparison:
    """Of a comparison in which a lone arm played both parts."""

    def own(scores: Scores) -> Scores:
        pass_at = {k: Figure(candidate=figure.candidate) for k, figure in scores.pass_at.items()}
        return scores.model_copy(update={"pass_at": pass_at})

    domains = {name: own(scores) for name, scores in comparison.domains.items()}
    return comparison.model_copy(update={"domains": domains, "overall": own(comparison.overall)})
