"""Opens the folder of a run: a new one, one that is resumed, or one that takes an earlier run's baseline."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.judge.turns import signs_of
from pytest_abgate.plan.changes import differences, idle_keys
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.manifest import EarlierBaseline
from pytest_abgate.plan.paid_models import billed_models, prices_of
from pytest_abgate.records import ROLES, Blame, Charge, Episode, Manifest, PairKey, RouterCounts
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.store.writer import LATEST, RUNS, Attempt, RunWriter, new_folder, point_latest
from pytest_abgate.verdict.run_records import RunRecords

_AT_ONCE = 32


def _link_name(plan: LegPlan) -> str:
    """A check of a recording has a link of its own, so that `latest` still leads to the night."""
    return f"{LATEST}-recorded" if plan.suite.recording(plan.leg) else LATEST


def folder_to_resume(plan: LegPlan, cwd: Path, named: Path | None) -> Path:
    """Return the folder that the user named, or else that of the leg's latest run."""
    latest = cwd / RUNS / plan.leg.name / _link_name(plan)
    if named is None and not latest.exists():
        raise InputError(f"there is no run to resume at {latest}. Name one with --leg-dir, or leave --leg-resume out.")
    return named or latest.resolve()


def open_run(
    plan: LegPlan, manifest: Manifest, cwd: Path, named: Path | None, *, resume: bool, typed: Sequence[str] = ()
) -> RunWriter:
    """Open the run's folder and write its manifest. A resume is refused if the leg differs from the saved run.

    `typed` has pytest's arguments, from which the command that resumes the run is made.
    """
    prices_of(plan)  # A cap that cannot be kept is refused before there is a folder.
    home = cwd / RUNS / plan.leg.name
    path = folder_to_resume(plan, cwd, named) if resume else named or new_folder(home)
    writer = RunWriter(path, plan.secrets, resume=resume)
    try:
        if resume:
            earlier, manifest = _with_one_episode_timeout(writer.manifest(), manifest)
            if changes := differences(earlier, manifest, idle_keys(earlier, plan)):
                raise InputError(f"cannot resume {path}: {'; '.join(changes)}. Undo that, or start a new run.")
            # Damage that a resume cannot mend is reported here, before anything changes.
            records = RunRecords.load(writer)
            # Known failures, prices and floors judge results and do not make them, so today's apply.
            judging = ("cases", "known", "prices", "floors", "latency_tolerance", "logprobs")
            todays = {key: getattr(manifest.rules, key) for key in judging}
            manifest = earlier.model_copy(update={"rules": earlier.rules.model_copy(update=todays)})
        if typed:
            folder = [] if named else [f"--leg-dir={os.path.relpath(path, cwd)}"]
            words = ["pytest", *(each for each in typed if each != "--leg-resume"), *folder, "--leg-resume"]
            manifest = manifest.model_copy(update={"resume": shlex.join(words)})
        writer.begin(manifest)
        if resume:
            _charge_earlier_episodes(plan, writer)
            _void_unusable_episodes(records, writer)
        if earlier_baseline := EarlierBaseline.of(plan):
            _import_baseline(earlier_baseline.folder, manifest, writer)
    except InputError:
        writer.close()
        raise
    # Someone who always names the folder gets no abgate-runs.
    if manifest.judged and home.is_dir():
        point_latest(home, path.resolve(), _link_name(plan))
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


def _charge_earlier_episodes(plan: LegPlan, writer: RunWriter) -> None:
    """Charge for the tokens of the episodes so far, for each priced model whose calls no sitting has counted.

    That is so if its price was unknown until now, or if a release without `max_cost` began the run.
    """
    uncounted = prices_of(plan).by_model.keys() - {charge.model for charge in writer.charges()}
    if not uncounted:
        return
    for episode in writer.attempts():
        usages = [(plan.leg.user.model, episode.user), (plan.leg.judge.model, episode.judge)]
        usages += [(model, episode.agent) for model in billed_models(plan, episode.arm)[:1]]
        for model, usage in usages:
            if model in uncounted and usage.calls:
                writer.add_charge(Charge(model=model, prompt=usage.prompt or 0, completion=usage.completion or 0))


def _void_unusable_episodes(records: RunRecords, writer: RunWriter) -> None:
    """Take the score from each episode whose files are damaged, or that failed in a run which measured nothing."""
    scored = [episode for episode in records.episodes.values() if episode.reward is not None]
    damaged = [each for each in scored if writer.wire(each) is None or records.turns(each) is None]
    if records.manifest.rules.logprobs:
        # The baseline's scores belong to the candidate's reply, so they go with it.
        gone = {each.key for each in damaged if each.arm == "candidate"}
        damaged += [each for each in scored if each.arm == "baseline" and each.key in gone and each not in damaged]
    voided = [_voided(each, "damage", "its files were missing or damaged") for each in damaged]
    voided += [_voided(each, "arm", each.cause) for each in _failed_throughout(records, scored)]
    writer.add_to_journal(voided)
    records.episodes |= {(each.arm, each.key): each for each in voided}
    # A sample names a turn of an episode, so it is worthless once that episode is gone or is played again.
    lost = {sample.key for sample in records.samples or () if not records.scored("baseline", sample.key)}
    is_pending = any(sample.key in lost for role in ROLES for sample in records.unreplayed(role))
    if is_pending or any(each.arm == "baseline" and each.key in lost for each in voided):
        writer.discard_replay()


def _voided(episode: Episode, blame: Blame, cause: str | None) -> Episode:
    return episode.model_copy(update={"reward": None, "blame": blame, "cause": cause})


def _failed_throughout(records: RunRecords, scored: list[Episode]) -> list[Episode]:
    """If the baseline's requests mostly failed, list those episodes, and the candidate's that failed beside them."""
    reference = records.manifest.roles[0]
    failed = [each for each in scored if each.blame == "arm" and signs_of(records.turns(each) or ()).failed_request]
    keys: set[PairKey] = {each.key for each in failed if each.arm == reference}
    if 2 * len(keys) <= sum(each.arm == reference for each in scored):
        return []
    # The candidate may have failed further episodes before the run stopped, for the same reason.
    return [each for each in failed if each.key in keys or not records.scored(reference, each.key)]


def _import_baseline(source: RunFolder, manifest: Manifest, writer: RunWriter) -> None:
    """Copy each episode that this run has no score for. A resume so takes up what that run has finished since."""
    theirs, ours = RunRecords.load(source), RunRecords.load(writer)
    episodes = [theirs.episodes.get(("baseline", key)) for key in ours.missing("baseline")]
    wanted = [each for each in episodes if each]
    for start in range(0, len(wanted), _AT_ONCE):
        batch = wanted[start : start + _AT_ONCE]
        writer.add_episodes(
            [Attempt(each, theirs.wire("baseline", each.key), theirs.transcript_of(each)) for each in batch]
        )
    # A router's counts cannot be divided among the pairs.
    if set(manifest.pairs) == set(theirs.manifest.pairs):
        for (role, sitting), routing in theirs.router_counts.items():
            if role == "baseline":
                writer.add_router_counts(RouterCounts(arm=role, sitting=sitting, routing=routing))
