"""The `url` kind: a server that is already running. We start nothing, and stop nothing."""

from pytest_abgate.arms.kind import Kind, Launch, Place
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm


class UrlArm(Arm):
    """The keys of a `url` arm."""

    url: v.Url

    @property
    def gpus_needed(self) -> int:
        return 0


class Url(Kind[UrlArm]):
    """The kind that attaches to a running server."""

    name = "url"
    keys = UrlArm
    hosted = True

    def launch(self, arm: UrlArm, place: Place) -> Launch:
        return Launch(arm.url)
