"""The `sglang` kind: `sglang serve`, with its own frontend and parsers."""

from pytest_abgate.arms.engines.engine import ENGINE_KEYS
from pytest_abgate.arms.engines.sglang import SGLANG, SglangArm
from pytest_abgate.arms.kind import Kind, Launch, Place


class Sglang(Kind[SglangArm]):
    """The kind that starts SGLang as a whole server, with no gateway in front of it."""

    name = "sglang"
    keys = SglangArm
    uses = ENGINE_KEYS
    loads_weights = True
    spans_nodes = True

    def launch(self, arm: SglangArm, place: Place) -> Launch:
        return SGLANG.server(arm, place)

    def cannot_record(self, arm: SglangArm) -> str | None:
        return None

    def cannot_play_back(self, arm: SglangArm) -> str | None:
        return None
