"""Says where a run's recording falls short, and how to check it again."""

from collections.abc import Iterator
from pathlib import Path

from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.results.records import RunRecords


def recording_findings(records: RunRecords) -> Iterator[str]:
    """Yield a finding for each arm that has turns without token ids, or whose model's files were not kept."""
    for role in records.manifest.rules.recorded:
        arm = records.manifest.arm(role)
        scored = [each for each in records.episodes.values() if each.arm == role and each.reward is not None]
        if missing := sum(each.unrecorded or 0 for each in scored):
            turns = sum(each.agent.calls for each in scored)
            yield f"recording: the token ids of {missing:,} of {arm.name}'s {turns:,} turns could not be recorded"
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
