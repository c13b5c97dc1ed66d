"""The run from which a `recorded` baseline takes its episodes, in a suite that plays them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.errors import InputError
from pytest_abgate.records import SIMULATORS, ArmRecord, Manifest, when
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.store.folder import RunFolder


class EarlierBaseline(NamedTuple):
    """A run whose baseline stands for this leg's."""

    folder: RunFolder
    manifest: Manifest

    @classmethod
    def of(cls, resolved: ResolvedLeg) -> "EarlierBaseline | None":
        if "baseline" not in resolved.players or "baseline" in resolved.started:
            return None
        folder = RunFolder(Path(resolved.leg.arm("baseline").model_dump()["run"]))
        with resolved.request.placing_errors():
            manifest = folder.manifest()
            if "baseline" not in manifest.players:
                raise InputError(f"baseline.run is {folder.path}, in which no baseline played.")
        return cls(folder, manifest)

    def arm(self, resolved: ResolvedLeg) -> ArmRecord:
        arm = self.manifest.arm("baseline")
        name = "baseline" if arm.name == resolved.leg.candidate.name else arm.name
        return arm.model_copy(update={"name": name, "kind": "recorded", "model_files": None, "gpus": ()})

    @property
    def notice(self) -> str:
        return (
            f"The baseline's episodes are those of {self.manifest.leg} from {when(self.manifest.started)}, so this run "
            "has no replay and no cross-check."
        )

    def require_fit(self, today: Manifest, resolved: ResolvedLeg) -> None:
        """Raise `InputError` unless that baseline played today's tasks in today's way."""
        if misfits := list(self._misfits(today, resolved)):
            raise InputError(f"baseline.run does not fit this leg: {'; '.join(misfits)}. Play the baseline again.")

    def _misfits(self, today: Manifest, resolved: ResolvedLeg) -> Iterator[str]:
        earlier = self.manifest
        if earlier.harness != today.harness:
            yield f"its harness was {earlier.harness}, and this one is {today.harness}"
        elif absent := set(today.pairs) - set(earlier.pairs):
            yield f"it lacks {len(absent)} pair(s), such as {min(absent)}"
        else:
            yield from (f"the {name} tasks differ" for name, now in today.tasks.items() if earlier.tasks[name] != now)
        uncalled = SIMULATORS.keys() - resolved.tasks.parties
        for key in resolved.leg.keys_of_an_episode():
            if key not in uncalled and earlier.settings.get(key) != today.settings.get(key):
                yield f"its {key} differs"
        simulators = [{*(each.scripted_parties or ())} - {"baseline", "candidate"} for each in (earlier, today)]
        if earlier.scripted_parties is not None and simulators[0] != simulators[1]:
            yield "the scripted model plays a simulator in only one of the two"
