"""Where a run falls short: the pairs that have no score, and the turns whose tokens were not recorded."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_abgate.errors import counted
from pytest_abgate.records import Episode, Role
from pytest_abgate.verdict.pairs import Pair
from pytest_abgate.verdict.run_records import RunRecords
from pytest_abgate.verdict.summary import Coverage, Unscored
from pytest_abgate.wire.chat import CHAT

NOT_RUN = "not run"

_ONLY_IN_CHAT = "vLLM and SGLang give token ids only in Chat Completions"


def allowance(records: RunRecords) -> int:
    """Return the number of pairs that may stay unscored in a complete run."""
    manifest = records.manifest
    return int(manifest.rules.max_unscored * len(manifest.pairs) + 1e-9)


def unscored_causes(pair: Pair, records: RunRecords) -> dict[Role, str]:
    """Say, for each arm that has no score in this pair, why it has none."""
    if why := records.why_unusable(pair.key):
        return {"candidate": why}
    unsettled = [role for role in records.manifest.players if not records.is_settled(role, pair.key)]
    episodes = {role: pair.episode(role) for role in unsettled}
    if episodes or records.is_complete(pair.key):
        return {role: (episode.cause if episode else None) or NOT_RUN for role, episode in episodes.items()}
    return {"candidate": f"a turn was not checked: {pair.check.why_unchecked}" if pair.check else NOT_RUN}


def coverage(records: RunRecords, pairs: Sequence[Pair]) -> tuple[Coverage, list[str], dict[str, str]]:
    """The coverage, the reasons why the run is incomplete, and the reason for each arm by its name."""
    manifest, ending = records.manifest, records.ending
    by_pair = [causes for pair in pairs if (causes := unscored_causes(pair, records))]
    unusable = manifest.rules.unusable.values()
    counts = Counter(item for causes in by_pair for item in causes.items()) - Counter(
        ("candidate", why) for why in unusable
    )
    failed = sum(set(causes.values()) != {NOT_RUN} for causes in by_pair)
    on_purpose = ending is not None and ending.stopped_after is not None

    gaps = [ending.reason] if ending and not on_purpose else []
    blamed: dict[Role, str] = {}
    if ending and gaps:
        stopped = [ending.arm] if ending.arm else [role for role in manifest.roles if records.has_work(role)]
        blamed = dict.fromkeys(stopped, ending.reason)
    # Where the cross-check is an arm's only test, a single unchecked turn is a gap.
    is_unchecked = bool(manifest.rules.rests_on_its_check and records.to_cross_check())
    if is_unchecked or failed > allowance(records) or (failed < len(by_pair) and not on_purpose):
        limit = f", and max_unscored allows {allowance(records)}" if failed == len(by_pair) and not is_unchecked else ""
        if len(unusable) == len(by_pair):
            gaps.append(f"{len(unusable)} of {len(pairs)} lines cannot be used{limit}. Remove them, or raise that key")
        else:
            gaps.append(f"{len(by_pair)} of {len(pairs)} pairs are unscored{limit}")
        for (role, cause), _ in counts.most_common():
            if cause != NOT_RUN or not ending:
                total = sum(count for (each, _), count in counts.items() if each == role)
                blamed.setdefault(role, f"{counted(total, 'episode')} unscored: {cause}")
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
        pairs=playable,
        scored=playable - len(by_pair),
        unscored=tuple(unscored),
        allowed=not gaps,
        skipped=skipped,
        unusable=tuple(unusable),
    )
    return summary, gaps, {manifest.arm(role).name: reason for role, reason in blamed.items()}


def _replay_unfinished(records: RunRecords, role: Role) -> bool:
    return records.manifest.rules.replay_turns > 0 and (records.samples is None or bool(records.unreplayed(role)))


def _spoke_another_api(records: RunRecords, episodes: list[Episode]) -> bool:
    """Look at the first episode that lacks ids. A harness speaks one API throughout."""
    episode = next(each for each in episodes if each.unrecorded)
    return any(each.party == "agent" and each.wire != CHAT.name for each in records.wire(episode.arm, episode.key))


def recording_findings(records: RunRecords) -> Iterator[str]:
    """Yield a finding for each arm that has turns without token ids, or whose model's files were not kept."""
    for role in records.manifest.rules.recorded:
        arm = records.manifest.arm(role)
        scored = [each for each in records.episodes.values() if each.arm == role and each.reward is not None]
        if missing := sum(each.unrecorded or 0 for each in scored):
            turns = sum(each.agent.calls for each in scored)
            yield f"recording: the token ids of {missing:,} of {arm.name}'s {turns:,} turns could not be recorded"
            if _spoke_another_api(records, scored):
                yield f"recording: {arm.name} was called through Responses or Messages, but {_ONLY_IN_CHAT}"
        if scored and arm.model_files is None:
            yield f"recording: the files of {arm.name}'s model could not be kept, so its tokens cannot be checked"
