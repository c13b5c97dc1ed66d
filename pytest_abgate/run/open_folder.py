"""Opens the folder of a new run, or of a run that is resumed."""

from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.records import Manifest
from pytest_abgate.resolve.changes import differences, idle_keys
from pytest_abgate.resolve.earlier_baseline import EarlierBaseline
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.paid_models import prices_of
from pytest_abgate.results.records import RunRecords
from pytest_abgate.run.baseline_import import import_baseline
from pytest_abgate.run.resuming import charge_earlier_episodes, void_unusable_episodes
from pytest_abgate.store.writer import LATEST, RUNS, RunWriter, new_folder, point_latest


def _link_name(resolved: ResolvedLeg) -> str:
    """A check of a recording has a link of its own, so that `latest` still leads to the night."""
    return LATEST if resolved.players else f"{LATEST}-recorded"


def folder_to_resume(resolved: ResolvedLeg, cwd: Path, named: Path | None) -> Path:
    """Return the folder that the user named, or else that of the leg's latest run."""
    latest = cwd / RUNS / resolved.leg.name / _link_name(resolved)
    if named is None and not latest.exists():
        raise InputError(f"there is no run to resume at {latest}. Name one with --leg-dir, or leave --leg-resume out.")
    return named or latest.resolve()


def open_run(resolved: ResolvedLeg, manifest: Manifest, cwd: Path, named: Path | None, *, resume: bool) -> RunWriter:
    """Open the run's folder and write its manifest. A resume is refused if the leg differs from the saved run."""
    prices_of(resolved)  # A cap that cannot be kept is refused before there is a folder.
    home = cwd / RUNS / resolved.leg.name
    path = folder_to_resume(resolved, cwd, named) if resume else named or new_folder(home)
    writer = RunWriter(path, resolved.secrets, resume=resume)
    try:
        if resume:
            earlier, manifest = _with_one_episode_timeout(writer.manifest(), manifest)
            if changes := differences(earlier, manifest, idle_keys(earlier, resolved)):
                raise InputError(f"cannot resume {path}: {'; '.join(changes)}. Undo that, or start a new run.")
            # Damage that a resume cannot mend is reported here, before anything changes.
            records = RunRecords.load(writer)
            # Known failures, prices and floors judge results and do not make them, so today's apply.
            judging = ("cases", "known", "prices", "floors", "latency_tolerance")
            todays = {key: getattr(manifest.rules, key) for key in judging}
            manifest = earlier.model_copy(update={"rules": earlier.rules.model_copy(update=todays)})
        writer.begin(manifest)
        if resume:
            charge_earlier_episodes(resolved, writer)
            void_unusable_episodes(records, writer)
        if earlier_baseline := EarlierBaseline.of(resolved):
            import_baseline(earlier_baseline.folder, manifest, writer)
    except InputError:
        writer.close()
        raise
    # Someone who always names the folder gets no abgate-runs.
    if manifest.judged and home.is_dir():
        point_latest(home, path.resolve(), _link_name(resolved))
    return writer


def _with_one_episode_timeout(earlier: Manifest, today: Manifest) -> tuple[Manifest, Manifest]:
    """Have a resume without `--timeout` keep the run's limit. A run that recorded no such key takes today's."""

    def limited_like(manifest: Manifest, model: Manifest) -> Manifest:
        rules = manifest.rules.model_copy(update={"episode_timeout": model.rules.episode_timeout})
        return manifest.model_copy(update={"rules": rules})

    if today.rules.episode_timeout is None:
        return earlier, limited_like(today, earlier)
    if "episode_timeout" not in earlier.rules.model_fields_set:
        return limited_like(earlier, today), today
    return earlier, today
