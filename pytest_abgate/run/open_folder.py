"""Opens the folder of a new run, or of a run that is resumed."""

from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.records import ROLES, Manifest
from pytest_abgate.resolve.changes import differences
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.results.records import RunRecords
from pytest_abgate.store.writer import LATEST, RUNS, RunWriter, new_folder, point_latest


def folder_to_resume(resolved: ResolvedLeg, cwd: Path, named: Path | None) -> Path:
    """Return the folder that the user named, or else that of the leg's latest run."""
    latest = cwd / RUNS / resolved.leg.name / LATEST
    if named is None and not latest.exists():
        raise InputError(f"there is no run to resume at {latest}. Name one with --leg-dir, or leave --leg-resume out.")
    return named or latest.resolve()


def open_run(resolved: ResolvedLeg, manifest: Manifest, cwd: Path, named: Path | None, *, resume: bool) -> RunWriter:
    """Open the run's folder and write its manifest. A resume is refused if the leg differs from the saved run."""
    home = cwd / RUNS / resolved.leg.name
    path = folder_to_resume(resolved, cwd, named) if resume else named or new_folder(home)
    writer = RunWriter(path, resolved.secrets, resume=resume)
    try:
        if resume:
            earlier = writer.manifest()
            if changes := differences(earlier, manifest):
                raise InputError(f"cannot resume {path}: {'; '.join(changes)}. Undo that, or start a new run.")
            _prepare_resume(writer)
            # Known failures, prices and floors judge results and do not make them, so today's apply.
            todays = {key: getattr(manifest.rules, key) for key in ("cases", "prices", "floors")}
            manifest = earlier.model_copy(update={"rules": earlier.rules.model_copy(update=todays)})
        writer.begin(manifest)
    except InputError:
        writer.close()
        raise
    # Someone who always names the folder gets no abgate-runs.
    if manifest.judged and home.is_dir():
        point_latest(home, path.resolve())
    return writer


def _prepare_resume(writer: RunWriter) -> None:
    """Check that the saved run is whole, and discard a replay that has lost its recordings.

    Damage is reported before anything changes. A user may have deleted lines, to have their episodes played again.
    """
    records = RunRecords.load(writer)
    for episode in records.episodes.values():
        for path in (writer.wire_path(episode), writer.transcript_path(episode)):
            if not path.exists():
                raise InputError(f"cannot resume: {path} is missing. Restore it, or start a new run.")
    # A request that is still to be replayed has to be on record.
    if not all(records.scored("baseline", sample.key) for role in ROLES for sample in records.unreplayed(role)):
        writer.discard_replay()
