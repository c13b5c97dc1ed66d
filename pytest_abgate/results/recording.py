"""Says where a run's recording falls short, and how to check it again."""

from collections.abc import Iterator
from pathlib import Path

from pytest_abgate.records import Episode
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.results.records import RunRecords
from pytest_abgate.wire.chat import CHAT

_ONLY_IN_CHAT = "vLLM and SGLang give token ids only in Chat Completions"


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


def check_again_command(resolved: ResolvedLeg, records: RunRecords, folder: Path) -> str | None:
    """The command that puts this run's recording through the leg's frontends, or None if it would be refused."""
    episodes = [each for each in records.episodes.values() if each.reward is not None and each.unrecorded is not None]
    if not any(each.agent.calls > (each.unrecorded or 0) for each in episodes):
        return None
    unable = [role for role, plan in resolved.plans.items() if plan.kind.cannot_play_back(plan.arm)]
    if "candidate" in unable:
        return None
    overrides = [f"{role}.kind=recorded" for role in unable]
    return resolved.secrets.redact(resolved.request.check_command(folder, *overrides))
