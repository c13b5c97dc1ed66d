"""The `recorded` suite: the cross-check alone, on an earlier run's recording. Nobody plays an episode."""

import functools
import hashlib
from pathlib import Path
from typing import Any, ClassVar

from pydantic import ValidationInfo, model_validator

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Leg
from pytest_abgate.models.files import is_scripted
from pytest_abgate.records import ROLES, Episode, Harness, PairKey, Role
from pytest_abgate.stacks.plain import RecordedArm
from pytest_abgate.store.recording import Recording
from pytest_abgate.suites.protocol import Catalog, Suite, Task


class RecordedLeg(Leg):
    """A leg of the recorded suite, whose domains and trials are by default the recording's."""

    takes_gpus: ClassVar[bool] = False
    recording: v.Location

    @model_validator(mode="before")
    @classmethod
    def _as_recorded(cls, table: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if not isinstance(table.get("recording"), str):
            raise InputError("recording is missing. Name a run's folder there, or with --leg-from.")
        recording = Recording.open((info.context or {})["base"] / Path(table["recording"]).expanduser())
        manifest = recording.manifest
        defaults: dict[str, Any] = {
            "domains": list(dict.fromkeys(key.domain for key in manifest.pairs)),
            "trials": manifest.rules.trials,
        }
        fixed = {"recording": str(recording.folder.path), "mode": "concurrent", "max_unscored": 0, "min_score": None}
        # A lone candidate has only its own recording to be compared with.
        baseline = table["baseline"] or RecordedArm(kind="recorded", name="recorded", model=table["candidate"].model)
        if not table["baseline"]:
            defaults["strict"] = True
        return defaults | table | fixed | {"baseline": baseline}

    @functools.cached_property
    def opened(self) -> Recording:
        return Recording.open(self.recording)


class RecordedSuite(Suite[RecordedLeg]):
    """The suite that puts a recording's turns through a leg's frontends, with one test for each recorded pair."""

    name = "recorded"
    keys = RecordedLeg
    always_scripted = True
    own_keys = ("domains", "tasks", "trials", "checks")

    def recording(self, leg: RecordedLeg) -> Recording:
        return leg.opened

    def catalog(self, leg: RecordedLeg) -> Catalog:
        recording = self.recording(leg)
        manifest = recording.manifest
        for role in ROLES:
            _require_fit(leg, role, recording)
        as_recorded = [role for role, arm in leg.arms.items() if isinstance(arm, RecordedArm)]
        episodes = {key: recording.episodes(key, as_recorded) for key in manifest.pairs}
        pairs = [key for key, each in episodes.items() if each]
        recorded_domains = dict.fromkeys(key.domain for key in manifest.pairs)
        if unknown := next((domain for domain in leg.domains if domain not in recorded_domains), None):
            raise InputError(f'domain "{unknown}" is not in the recording. {suggest(unknown, recorded_domains)}')
        tasks = dict.fromkeys(Task(*key.task_key) for key in pairs)
        notices = [f"This run checks the recording of {manifest.leg} from {manifest.started}, and has no scores."]
        if left_out := len(episodes) - len(pairs):
            notices.append(f"{left_out} of that run's {len(episodes)} pairs were not scored, so they are not checked.")
        return Catalog(
            harness=Harness(name="recorded", version=manifest.leg, fingerprint=manifest.started),
            tasks={domain: [task for task in tasks if task.domain == domain] for domain in leg.domains},
            fingerprints={domain: _fingerprint(episodes, domain) for domain in leg.domains},
            notices=tuple(notices),
            only_pairs=set(pairs),
        )


def _require_fit(leg: RecordedLeg, role: Role, recording: Recording) -> None:
    """Raise `InputError` unless this arm can read the recording's tokens."""
    arm, manifest = leg.arm(role), recording.manifest
    recorded = manifest.arm(role if role in manifest.roles else "candidate")
    if arm.model != recorded.model:
        raise InputError(
            f'its {role} serves "{arm.model}", but the recording holds the tokens of "{recorded.model}". '
            "Name a leg or a recording of the same model."
        )
    if (kept := recording.model_folder(role)) is None:
        raise InputError(f"{recording.folder.path} lacks its model's files, which belong in model/. Copy all of it.")
    if arm.kind == "scripted" and not is_scripted(kept):
        raise InputError(f"its {role} is a scripted arm, which has no parser for a real model's tokens.")
    if isinstance(arm, RecordedArm) and arm.run and Recording.open(arm.run).folder.path != recording.folder.path:
        raise InputError(f"{role}.run is not the recording, so it holds no replies to these turns. Leave it out.")


def _fingerprint(episodes: dict[PairKey, list[Episode]], domain: str) -> str:
    attempts = [
        (each.key, each.arm, each.attempt) for key in episodes if key.domain == domain for each in episodes[key]
    ]
    return hashlib.sha256(repr(attempts).encode()).hexdigest()[:12]
