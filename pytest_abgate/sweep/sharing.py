"""Lets the cells of a sweep that have the same baseline play it once."""

import dataclasses
import json
from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.resolve.changes import MAY_CHANGE
from pytest_abgate.resolve.earlier_baseline import EarlierBaseline
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.results.records import RunRecords

_NOT_THE_BASELINE_S = {*MAY_CHANGE, "name", "baseline", "candidate", "tolerance", "known_faults", "cases", "stop_early"}


def baseline_of(resolved: ResolvedLeg) -> str | None:
    """Return a text that is the same for legs that can share their baseline, or None for a leg that shares none."""
    leg = resolved.leg
    plays_both = resolved.live_players == ("baseline", "candidate")
    if not leg.share_baseline or not plays_both or resolved.suite.needs_quiet_arms:
        return None
    plan = resolved.plans["baseline"]
    keys = leg.model_dump(mode="json", exclude=_NOT_THE_BASELINE_S)
    return json.dumps([keys, plan.kind.deciding_keys(plan.arm), plan.backend], sort_keys=True)


def taking_baseline_from(resolved: ResolvedLeg, run: Path) -> ResolvedLeg:
    """The same leg, with a baseline that is recorded in this run's folder."""
    overrides = [*resolved.request.overrides, "baseline.kind=recorded", f"baseline.run={json.dumps(str(run))}"]
    # A scripted baseline makes its whole leg scripted, and a recorded one would not.
    if resolved.scripting.arms and not resolved.scripting.everything:
        overrides.append("scripted=true")
    return ResolvedLeg.load(dataclasses.replace(resolved.request, overrides=tuple(overrides)))


def has_its_baseline(resolved: ResolvedLeg) -> bool:
    """Whether the run from which this leg takes its baseline has played enough of it for a verdict."""
    try:
        if (earlier := EarlierBaseline.of(resolved)) is None:
            return True
        missing = RunRecords.load(earlier.folder).missing("baseline")
    except InputError:
        return False
    return len(missing) <= earlier.manifest.rules.max_unscored * len(earlier.manifest.pairs)
