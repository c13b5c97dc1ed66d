"""Which pairs have no score, why, and whether that makes the run incomplete."""

from collections import Counter
from collections.abc import Sequence

from pytest_abgate.records import Role
from pytest_abgate.results.records import RunRecords
from pytest_abgate.summary import Coverage, Unscored
from pytest_abgate.verdict.pairs import Pair

NOT_RUN = "not run"


def allowance(records: RunRecords) -> int:
    """Return the number of pairs that may stay unscored in a complete run."""
    manifest = records.manifest
    return int(manifest.rules.max_unscored * len(manifest.pairs) + 1e-9)


def unscored_causes(pair: Pair, records: RunRecords) -> dict[Role, str]:
    """Say, for each arm that has no score in this pair, why it has none."""
    unsettled = [role for role in records.manifest.players if not records.is_settled(role, pair.key)]
    episodes = {role: pair.episode(role) for role in unsettled}
    if episodes or records.is_complete(pair.key):
        return {role: (episode.cause if episode else None) or NOT_RUN for role, episode in episodes.items()}
    return {"candidate": f"a turn was not checked: {pair.check.why_unchecked}" if pair.check else NOT_RUN}


def coverage(records: RunRecords, pairs: Sequence[Pair]) -> tuple[Coverage, list[str], dict[str, str]]:
    """The coverage, the reasons why the run is incomplete, and the reason for each arm by its name."""
    manifest, ending = records.manifest, records.ending
    by_pair = [causes for pair in pairs if (causes := unscored_causes(pair, records))]
    counts = Counter(item for causes in by_pair for item in causes.items())
    failed = sum(set(causes.values()) != {NOT_RUN} for causes in by_pair)
    on_purpose = ending is not None and ending.stopped_after is not None

    gaps = [ending.reason] if ending and not on_purpose else []
    blamed: dict[Role, str] = {}
    if ending and gaps:
        stopped = [ending.arm] if ending.arm else [role for role in manifest.roles if records.has_work(role)]
        blamed = dict.fromkeys(stopped, ending.reason)
    # Where the cross-check is an arm's only test, a single unchecked turn is a gap.
    is_unchecked = bool(manifest.rules.idle and records.to_cross_check())
    if is_unchecked or failed > allowance(records) or (failed < len(by_pair) and not on_purpose):
        limit = f", and max_unscored allows {allowance(records)}" if failed == len(by_pair) and not is_unchecked else ""
        gaps.append(f"{len(by_pair)} of {len(pairs)} pairs are unscored{limit}")
        for (role, cause), _ in counts.most_common():
            if cause != NOT_RUN or not ending:
                total = sum(count for (each, _), count in counts.items() if each == role)
                blamed.setdefault(role, f"{total} episode(s) unscored: {cause}")
    elif not ending:
        unfinished = [role for role in manifest.roles if _replay_unfinished(records, role)]
        if unfinished:
            gaps.append("the replay did not finish")
            blamed = dict.fromkeys(unfinished, gaps[-1])

    unscored = [
        Unscored(arm=manifest.arm(role).name, cause=cause, episodes=n) for (role, cause), n in counts.most_common()
    ]
    skipped = sum(pair.outcome == "skipped" for pair in pairs)
    playable = len(pairs) - skipped
    summary = Coverage(
        pairs=playable, scored=playable - len(by_pair), unscored=tuple(unscored), allowed=not gaps, skipped=skipped
    )
    return summary, gaps, {manifest.arm(role).name: reason for role, reason in blamed.items()}


def _replay_unfinished(records: RunRecords, role: Role) -> bool:
    return records.manifest.rules.replay_turns > 0 and (records.samples is None or bool(records.unreplayed(role)))
