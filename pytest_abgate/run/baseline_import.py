"""Copies a `recorded` baseline's episodes into the run's own folder, which then needs no other."""

from pytest_abgate.records import Manifest, RouterCounts
from pytest_abgate.results.records import RunRecords
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.store.writer import Attempt, RunWriter

_AT_ONCE = 32


def import_baseline(source: RunFolder, manifest: Manifest, writer: RunWriter) -> None:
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
