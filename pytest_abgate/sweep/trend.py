"""The section on one leg's runs over time."""

from collections.abc import Iterator, Sequence

from pytest_abgate.records import when
from pytest_abgate.stats.verdict import chance
from pytest_abgate.sweep.collection import standing
from pytest_abgate.sweep.nights import Pool, arrivals, build_name
from pytest_abgate.sweep.section import Section, Text, both_arms, change_text, to_report, without_empty_columns
from pytest_abgate.sweep.status import RunStatus

_NIGHTS_SHOWN = 14
_HEADER = ["started", "status", "not a night", "baseline", "candidate", "new defects", "scored pairs", "score"]
_HEADER += ["change (95% interval)", "tokens/s per GPU"]


def trend(leg: str, history: Sequence[RunStatus], pool: Pool | None) -> Section:
    marks = standing(history).marks
    came = list(arrivals([run for run in history if run.marks == marks]))
    counts = {run.folder: str(len(defects)) for run, defects, _ in came}
    rows = [_row(run, counts.get(run.folder, "-")) for run in history[-_NIGHTS_SHOWN:]]
    lines = [line for each in came for line in _arrival(*each)]
    table = without_empty_columns([_HEADER, *rows])
    return Section(f"trend: {leg}", table, lines, left=len(table[0]), lead=_pooled(pool) if pool else "")


def _row(run: RunStatus, new_defects: str) -> list[Text]:
    coverage = run.summary and run.summary.coverage
    builds = [build_name(run.manifest, role) if run.manifest else "unknown" for role in ("baseline", "candidate")]
    return [
        to_report(when(run.started) if run.started else "unknown", run),
        run.outcome,
        ", ".join(run.marks) or "-",
        *(build.replace("unknown", "-") for build in builds),
        new_defects,
        f"{coverage.scored} of {coverage.pairs}" if coverage else "-",
        both_arms(run.scores, share=True),
        change_text(run.change),
        both_arms(run.throughput, share=False),
    ]


def _arrival(run: RunStatus, defects: Sequence[str], changes: Sequence[str]) -> Iterator[Text]:
    yield from (to_report(f"first on {when(run.started)}: {defect}", run) for defect in defects)
    yield f"changed then: {'; '.join(changes) or 'nothing that a run records'}"


def _pooled(pool: Pool) -> str:
    verdict = "which shows a drop" if pool.shows_a_drop else "which shows no drop beyond chance and the tolerance"
    return (
        f"Over {len(pool.nights)} like nights and {pool.tasks} tasks, the score changed by {change_text(pool.change)} "
        f"points, {chance(pool.p)}, {verdict}. That spans the candidate's builds {'; '.join(pool.builds)}, and decides "
        "nothing."
    )
