"""The `recorded` kind: an arm that starts nothing, because its prompts and replies are taken from a run."""

from pydantic import ConfigDict

from pytest_abgate.arms.kind import Kind, Launch, Place
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm


class RecordedArm(Arm):
    """The keys of a `recorded` arm. It takes the place of any kind, so it ignores the keys that only that kind has."""

    model_config = ConfigDict(extra="ignore")

    model: v.Word = "recorded"
    run: v.Location | None = None

    @property
    def gpus_needed(self) -> int:
        return 0


class Recorded(Kind[RecordedArm]):
    """The kind that stands for an arm as it was in an earlier run."""

    name = "recorded"
    keys = RecordedArm
    is_recorded = True

    def launch(self, arm: RecordedArm, place: Place) -> Launch:
        return Launch("")
