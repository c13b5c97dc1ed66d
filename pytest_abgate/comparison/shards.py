"""Joins the shards of one leg into the results that an unsplit run would have had."""

import shutil
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from pytest_abgate.errors import InputError
from pytest_abgate.files import write_atomically
from pytest_abgate.judge import replay
from pytest_abgate.plan.changes import differences
from pytest_abgate.records import ROLES, Manifest, RouterCounts
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.store.writer import Attempt, RunWriter
from pytest_abgate.verdict.run_records import RunRecords

Part = tuple[RunFolder, Manifest]
_ONE_NIGHT = timedelta(hours=12)


def nights(parts: Iterable[Part]) -> list[list[Part]]:
    """Group shards by the run that they belong to.

    A shard begins a new run if it started over 12 hours after the run's first shard, or if it repeats a shard that was
    not cut short.
    """
    found: list[dict[str, Part]] = []
    current: dict[tuple[str, int], dict[str, Part]] = {}
    for folder, manifest in sorted(parts, key=lambda part: part[1].started):
        assert manifest.shard is not None
        leg = (manifest.leg, manifest.shard.of)
        night = current.get(leg, {})
        first = min((each.started for _, each in night.values()), default=manifest.started)
        late = datetime.fromisoformat(manifest.started) - datetime.fromisoformat(first) > _ONE_NIGHT
        earlier = night.get(str(manifest.shard))
        if not night or late or (earlier and not earlier[0].ending()):
            night = current[leg] = {}
            found.append(night)
        night[str(manifest.shard)] = (folder, manifest)
    return [sorted(night.values(), key=lambda part: part[1].started) for night in found]


def join(folders: Sequence[RunFolder]) -> RunRecords:
    """Return the records of the whole run, or raise `InputError` if these shards do not make one."""
    parts = [RunRecords.load(folder) for folder in folders]
    manifest = _joined_manifest({folder: part.manifest for folder, part in zip(folders, parts, strict=True)})
    shard_of = {key: part for part in parts for key in part.manifest.pairs}
    joined = RunRecords(
        manifest,
        {key: episode for part in parts for key, episode in part.episodes.items()},
        lambda episode: shard_of[episode.key].transcript_of(episode),
        ending=next((part.ending for part in parts if part.ending), None),
        router_counts={key: routing for part in parts for key, routing in part.router_counts.items()},
        wire_of=lambda episode: shard_of[episode.key].wire_of(episode),
        dropped={role: [each for part in parts for each in part.dropped[role]] for role in manifest.roles},
        checks={key: check for part in parts for key, check in part.checks.items()},
        details_of=lambda key: shard_of[key].details_of(key),
    )
    if all(part.samples is not None for part in parts):
        baseline = (episode for episode in joined.episodes.values() if episode.arm == "baseline")
        joined.samples = replay.draw(baseline, manifest.rules.replay_turns)
        for sample in joined.samples:
            for role in ROLES:
                if replayed := shard_of[sample.key].replays.get((role, sample)):
                    joined.replays[role, sample] = replayed
    return joined


def _joined_manifest(manifests: dict[RunFolder, Manifest]) -> Manifest:
    (first_folder, first), *_ = manifests.items()
    seen: dict[int, RunFolder] = {}
    for folder, manifest in manifests.items():
        if (shard := manifest.shard) is None or first.shard is None:
            raise InputError(f"{folder.path} is a whole run, not a shard. Name it alone, or use `abgate collect`.")
        if shard.of != first.shard.of:
            raise InputError(f"{folder.path} is shard {shard}, and {first_folder.path} is {first.shard}: they overlap.")
        whole = [each.model_copy(update={"pairs": each.whole}) for each in (first, manifest)]
        if changes := differences(whole[0], whole[1]):
            raise InputError(f"{folder.path} does not go with {first_folder.path}: {'; '.join(changes)}.")
        if (earlier := seen.setdefault(shard.number, folder)) is not folder:
            raise InputError(f"{earlier.path} and {folder.path} overlap: both are shard {shard}. Name one of them.")
    assert first.shard is not None
    if absent := [f"{number}/{first.shard.of}" for number in range(1, first.shard.of + 1) if number not in seen]:
        raise InputError(
            f"there is a gap: shard {', '.join(absent)} of {first.leg} is missing. Run it with --leg-shard."
        )
    started = max(each.started for each in manifests.values())
    rules = manifests[seen[1]].rules
    if rules.cross_check and rules.cross_check.turns is not None:
        turns = sum(each.rules.cross_check.turns or 0 for each in manifests.values() if each.rules.cross_check)
        rules = rules.model_copy(update={"cross_check": rules.cross_check.model_copy(update={"turns": turns})})
    joined = {"pairs": first.whole, "shard": None, "started": started, "rules": rules}
    return manifests[seen[1]].model_copy(update=joined)


def store(records: RunRecords, folders: Sequence[RunFolder], writer: RunWriter) -> None:
    """Write joined records as a run's folder, whose logs and dropped attempts' files stay with the shards."""
    writer.begin(records.manifest)
    writer.free_reserve()
    writer.add_to_journal([each for dropped in records.dropped.values() for each in dropped])
    episodes = list(records.episodes.values())
    for start in range(0, len(episodes), 32):
        batch = episodes[start : start + 32]
        writer.add_episodes(
            [Attempt(each, records.wire(each.arm, each.key), records.transcript_of(each)) for each in batch]
        )
    _store_recording(records, folders, writer)
    if records.samples is not None:
        writer.write_samples(records.samples)
    for replayed in records.replays.values():
        writer.add_replay(replayed)
    for (role, sitting), routing in records.router_counts.items():
        writer.add_router_counts(RouterCounts(arm=role, sitting=sitting, routing=routing))
    if records.ending:
        writer.write_ending(records.ending)


def _store_recording(records: RunRecords, folders: Sequence[RunFolder], writer: RunWriter) -> None:
    """Copy the tokens, the model's files and the cross-check, so that the joined folder is a recording too."""
    for folder in folders:
        for episode in folder.episodes().values():
            if (tokens := folder.tokens_path(episode)).is_file():
                write_atomically(writer.tokens_path(episode), tokens.read_bytes())
        if folder.models.is_dir():
            shutil.copytree(folder.models, writer.models, dirs_exist_ok=True)
    for key, check in records.checks.items():
        writer.add_check(check, records.details_of(key))
