"""A run's progress as one line."""

from collections.abc import Mapping

from pytest_abgate.records import Role
from pytest_abgate.report.text import duration
from pytest_abgate.run.progress import ArmProgress, Progress


def _arm_text(arm: ArmProgress) -> str:
    if arm.phase == "episodes":
        return f"{arm.done}/{arm.total} done, {arm.in_flight} in flight"
    return f"replay {arm.done}/{arm.total}" if arm.phase == "replay" else arm.phase


def progress_line(progress: Progress, names: Mapping[Role, str], elapsed: float) -> str:
    if progress.phase:
        return f"[{duration(elapsed)}] {progress.phase}"
    parts = [f"{names[role]} {_arm_text(arm)}" for role, arm in progress.arms.items()]
    if (left := progress.seconds_left()) is not None:
        parts.append(f"about {duration(left)} left")
    return f"[{duration(elapsed)}] {'; '.join(parts)}"
