"""Reads from each run's folder how that run ended, as a status and as flat rows for a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue

from pytest_abgate.comparison import shards
from pytest_abgate.errors import InputError
from pytest_abgate.host.logs import fatal_line, remedy_for
from pytest_abgate.json_text import as_table
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.records import Ending, Manifest, MatrixCell, Record, Role
from pytest_abgate.report.files import JSON, JUNIT
from pytest_abgate.report.outcomes import users_own
from pytest_abgate.report.summarize import summarize
from pytest_abgate.stats.scores import Figure
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.run_records import RunRecords
from pytest_abgate.verdict.summary import Summary

Status = Literal["ok", "regressed", "changed", "incomplete", "could not run", "never reported", "checks failed"]
_STATUSES: dict[str | None, Status] = {"regression": "regressed", "changed": "changed"}
RECORDED = "recorded"
_USAGE_ERROR = 4
_NO_REPORT = "it left no report: it is still queued or running, or it was killed or lost"


Row = dict[str, Any]
_STAYS_TEXT = re.compile(r"(?!true$|false$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W?\d)[^\W\d]", re.I)
"""The start of a text that no spreadsheet reads as a formula, a number, a truth value or a date."""


class Failure(Record):
    """Where and why a run failed, with the remedy if we know one."""

    phase: str
    line: str
    """The fatal line of the log, or else our own reason."""
    cause: str
    """The text by which failures are grouped. It is the same for failures that one change would mend."""
    remedy: str | None = None
    arm: str | None = None


class RunStatus(Record):
    """One run's row in the table: its status, its verdict, its main figures and any failure."""

    leg: str
    status: Status
    runner: str | None = None
    started: str = ""
    folder: str | None = None
    verdict: str | None = None
    reasons: tuple[str, ...] = ()
    scores: dict[Role, float | None] = {}
    """Each arm's overall pass^1, or its mean reward."""
    throughput: dict[Role, float | None] = {}
    """Each arm's best throughput, in tokens a second per GPU."""
    kl: float | None = None
    """In the logprobs suite, the largest divergence of any domain."""
    defects: int | None = None
    """In a run with exact evidence, the number of defects and changes that count against the candidate."""
    scripted: bool = False
    scripted_parties: tuple[str, ...] | None = None
    failure: Failure | None = None
    suite: str | None = None
    model: str | None = None
    marks: tuple[str, ...] = ()
    """Why the run does not stand for a night: any of `smoke`, `scripted`, `partial` and `recorded`."""
    on_cpu: bool = False
    """Whether the leg is one for GPUs, and ran without them."""
    labels: dict[str, JsonValue] = {}
    cell: MatrixCell | None = None
    change: Figure | None = None
    """Both arms' overall pass^1, with their difference and its interval."""
    cost: dict[Role, float | None] = {}
    model_mix: dict[Role, dict[str, int] | None] = {}
    summary: Summary | None = Field(default=None, exclude=True, repr=False)
    manifest: Manifest | None = Field(default=None, exclude=True, repr=False)
    folders: tuple[Path, ...] = Field(default=(), exclude=True)
    """The run's folder, or those of its shards."""

    @property
    def outcome(self) -> str:
        """The status as a page shows it. An inconclusive run is not shown as good news."""
        return "inconclusive" if (self.status, self.verdict) == ("ok", "inconclusive") else self.status

    @property
    def finished(self) -> bool:
        return self.status in ("ok", "regressed", "changed")


def failure(phase: str, line: str, arm: str | None = None, uses: Collection[str] = ()) -> Failure:
    """Make the failure for a fatal line, looking up its remedy. `uses` has the arm's keys that advice may name."""
    remedy = remedy_for(line, uses)
    return Failure(
        phase=phase,
        line=line.removesuffix(remedy.advice).rstrip() if remedy else line,
        cause=remedy.cause if remedy else _generalised(line),
        remedy=remedy.advice if remedy else None,
        arm=arm,
    )


def _generalised(line: str) -> str:
    """Blank out what differs from run to run in a line, such as log paths, leg names, addresses and long numbers."""
    return re.sub(r'\(log: [^)]*\)|leg "[^"]*"|\b0x[0-9a-f]+|(?<=[: =])\d{4,}(\.\d+)?', "…", line)


def statuses_of(folders: Sequence[RunFolder]) -> Iterator[RunStatus]:
    """Yield the status of each run. Reruns of single pairs are left out, and each night's shards are joined."""
    split, whole = [], set()
    for folder in folders:
        try:
            manifest = folder.manifest() if folder.manifest_path.exists() else None
        except InputError as error:
            yield _unreported(folder, None, str(error))
            continue
        if manifest and manifest.shard:
            split.append((folder, manifest))
        elif manifest is None or manifest.judged:
            run = status_of(folder, manifest)
            yield run
            whole.add((run.leg, run.started))
    for night in shards.nights(split):
        folder, manifest = night[-1]
        # `abgate report` may have joined them already.
        if (manifest.leg, manifest.started) not in whole:
            try:
                joined = shards.join([folder for folder, _ in night])
                yield _reported([folder for folder, _ in night], manifest, summarize(Results(joined)), joined.ending)
            except InputError as error:
                yield _unreported(folder, manifest, str(error))


def status_of(folder: RunFolder, manifest: Manifest | None) -> RunStatus:
    report, job, unreported = folder.path / JSON, folder.job(), _unreported(folder, manifest, _NO_REPORT)
    # The job's record is read first, since a resume that was refused leaves the summary of the sitting before.
    if job and job.problem:
        return unreported.model_copy(update={"status": "could not run", "failure": failure("submitting", job.problem)})
    if job and job.exit is not None and (job.exit == _USAGE_ERROR or (job.exit >= 0 and manifest is None)):
        line = fatal_line(folder.job_log).removeprefix("ERROR: ")
        return unreported.model_copy(update={"status": "could not run", "failure": failure("checking", line)})
    try:
        summary = Summary.model_validate_json(report.read_bytes())
        # It may have been written before a cross-check that was then killed.
        if manifest and summary.cross_check and summary.cross_check.unchecked and summary.verdict.state != "incomplete":
            summary = summarize(Results(RunRecords.load(folder)))
        return _reported([folder], manifest, summary, folder.ending())
    except FileNotFoundError:
        return unreported
    except (OSError, ValueError):
        return _unreported(folder, manifest, f"{report} is damaged. `abgate report` rebuilds it")


def _failed_checks(folder: RunFolder) -> Iterator[str]:
    """Yield a line for each failure among the user's own tests in the run's junit.xml."""
    junit = folder.path / JUNIT
    if not junit.exists():
        return
    for case in users_own(junit.read_bytes()):
        for problem in (*case.iter("failure"), *case.iter("error")):
            yield f"{case.get('name')}: {problem.get('message', '')[:300]}"


def _bare_status(folder: RunFolder, manifest: Manifest | None, leg: str | None = None) -> RunStatus:
    """Return a status that only says which run this is, from its manifest or else from its job's record."""
    job = folder.job()
    if manifest:
        name, runner, started = manifest.leg, manifest.settings.get("runner"), manifest.started
    elif job:
        name, runner, started = job.leg, job.runner, job.queued
    else:
        name, runner, started = leg or folder.path.name, None, ""
    return RunStatus(
        leg=name,
        status="never reported",
        runner=None if runner is None else str(runner),
        started=started,
        folder=str(folder.path),
        folders=(folder.path,),
        **(_described(manifest) if manifest else {}),
    )


def _described(manifest: Manifest) -> dict[str, Any]:
    """The fields of a status that say what ran, and how."""
    settings = manifest.settings
    is_smoke = bool(manifest.rerun) and LegRequest.of_rerun(manifest.rerun).smoke
    marks = {"smoke": is_smoke, "scripted": manifest.scripted, "partial": manifest.partial and not is_smoke}
    marks[RECORDED] = manifest.is_of_a_recording
    arms = [as_table(settings.get(role)) for role in manifest.roles]
    is_replaced = manifest.scripted or settings.get("scripted") or any(arm.get("device") == "cpu" for arm in arms)
    used_gpus = any(manifest.arm(role).gpus for role in manifest.roles)
    return {
        "manifest": manifest,
        "suite": settings.get("suite"),
        "model": manifest.candidate.model,
        "marks": tuple(mark for mark, applies in marks.items() if applies),
        "on_cpu": bool(is_replaced and not used_gpus and any(arm.get("gpus") for arm in arms)),
        "labels": as_table(settings.get("labels")),
        "cell": manifest.cell,
    }


def _unreported(folder: RunFolder, manifest: Manifest | None, why: str) -> RunStatus:
    return _bare_status(folder, manifest).model_copy(update={"failure": failure("unknown", why)})


def _reported(
    folders: Sequence[RunFolder], manifest: Manifest | None, summary: Summary, ending: Ending | None
) -> RunStatus:
    verdict, failed = summary.verdict, None
    status = _STATUSES.get(verdict.state, "ok")
    if verdict.state == "incomplete":
        status = "incomplete" if summary.coverage and summary.coverage.scored else "could not run"
        if ending and ending.stopped_after is None:
            uses = summary.arms[ending.arm].uses if ending.arm else ()
            failed = failure(ending.phase, ending.line or ending.reason, ending.arm, uses)
        else:
            failed = failure("episodes", next(iter(summary.incomplete.values()), verdict.reasons[0]))
    elif check := next((line for folder in folders for line in _failed_checks(folder)), None):
        status, failed = "checks failed", failure("checks", check)
    # The share of conformance tests that pass is no score.
    change = Figure(baseline=None, candidate=None) if summary.scoring == "exact" else summary.overall.pass1
    failing = {(each.fault, each.kind) for each in summary.defects or () if each.status in ("new", "changed")}
    figures = {
        "defects": None if summary.defects is None else len(failing),
        "status": status,
        "verdict": verdict.state,
        "reasons": (*verdict.reasons, *verdict.causes),
        "scores": {role: getattr(change, role) for role in summary.arms},
        "throughput": {role: summary.best_throughput(role) for role in summary.arms},
        "kl": summary.logprobs.worst if summary.logprobs else None,
        "scripted": summary.scripted,
        "scripted_parties": summary.scripted_parties,
        "failure": failed,
        "change": change,
        "cost": {role: arm.cost.total for role, arm in summary.arms.items()},
        "model_mix": {role: arm.router and arm.router.models for role, arm in summary.arms.items()},
        "summary": summary,
        "folders": tuple(folder.path for folder in folders),
    }
    return _bare_status(folders[-1], manifest, summary.leg).model_copy(update=figures)


def rows_of(run: RunStatus) -> Iterator[Row]:
    """A run as flat rows, for a spreadsheet or a dashboard. Those of a throughput leg have InferenceX's keys."""
    shared: Row = run.model_dump(include={"leg", "suite", "model", "runner", "started", "status", "verdict", "folder"})
    shared["marks"] = " ".join(run.marks)
    shared |= {f"matrix.{key}": value for key, value in (run.cell.values if run.cell else {}).items()}
    shared |= {f"labels.{key}": value for key, value in run.labels.items()}
    summary = run.summary
    if summary and summary.logprobs:
        for name, domain in summary.logprobs.domains.items():
            yield shared | {"domain": name} | domain.model_dump(include={"kl", "noise", "limit", "tokens", "state"})
        return
    if summary is None or not summary.throughput:
        yield shared | _accuracy(run)
        return
    for role, arm in summary.arms.items():
        version = next((program.version for program in reversed(arm.programs) if program.version), None)
        for level in summary.throughput:
            own = {"role": role, "arm": arm.name, "model": arm.model, "version": version, "conc": level.conc}
            figures = getattr(level, role) or {}
            yield shared | own | figures | ({"hw": None} if run.on_cpu else {})


def _accuracy(run: RunStatus) -> Row:
    row: Row = {f"{role}_score": score for role, score in run.scores.items()}
    if run.change:
        row |= run.change.model_dump(include={"delta", "low", "high"})
    row |= {f"{role}_cost": cost for role, cost in run.cost.items()}
    return row | {f"{role}_model_mix": mix for role, mix in run.model_mix.items() if mix}


def as_csv(rows: Sequence[Row]) -> str:
    """Write the rows with a byte order mark, by which Excel knows UTF-8. An unknown figure is an empty cell."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    csv.writer(text).writerows([names, *([_cell(row.get(name)) for name in names] for row in rows)])
    return f"\ufeff{text.getvalue()}"


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and value and not _STAYS_TEXT.match(value) else value
