"""`min_score`, which judges the candidate by itself."""

from collections.abc import Mapping, Sequence

from pytest_abgate.records import Manifest
from pytest_abgate.scoring.protocol import Evidence, Scoring, Table
from pytest_abgate.scoring.score_table import score_table
from pytest_abgate.stats.figures import Domains, Figure
from pytest_abgate.stats.scores import Comparison
from pytest_abgate.stats.verdict import points
from pytest_abgate.summary import Figures, Summary, VerdictSummary


class Floor(Scoring):
    """The scoring of a lone candidate, which only has to reach its `min_score`."""

    name = "floor"

    @staticmethod
    def applies_to(manifest: Manifest) -> bool:
        return manifest.baseline is None

    def compare(self, rewards: Domains) -> Comparison:
        return super().compare(rewards).only_for("candidate")

    def verdict(self, evidence: Evidence) -> VerdictSummary:
        return lone_verdict(self.candidate_scores(evidence), self.rules.floors, evidence.gaps)

    @staticmethod
    def table(summary: Summary) -> Table:
        def own_score(figure: Figure) -> list[str]:
            return ["n/a" if figure.candidate is None else points(figure.candidate)]

        def floor(domain: str, figures: Figures) -> str:
            return points(summary.min_score[domain]) if domain in summary.min_score else ""

        return score_table(summary, ["min_score"], own_score, floor)


def with_floors(
    verdict: VerdictSummary, scores: Mapping[str, float | None], floors: Mapping[str, float]
) -> VerdictSummary:
    """Make the verdict a regression if a score is under its floor. This applies under every scoring."""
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
    return verdict.model_copy(
        update={"state": "regression", "reasons": (*under, *others), "only_under_floor": not others}
    )


def lone_verdict(
    scores: Mapping[str, float | None], floors: Mapping[str, float], gaps: Sequence[str]
) -> VerdictSummary:
    """The verdict on a lone candidate, as it stands unless `with_floors` finds a score under its floor."""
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
