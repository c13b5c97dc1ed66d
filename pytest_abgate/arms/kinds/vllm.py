"""The `vllm` kind: `vllm serve`, with its own frontend and parsers."""

from collections.abc import Mapping

from pytest_abgate.arms.engines.engine import ENGINE_KEYS, EngineArm
from pytest_abgate.arms.engines.vllm import VLLM
from pytest_abgate.arms.engines.vllm_install import parser_names
from pytest_abgate.arms.kind import Kind, Launch, Place, Step
from pytest_abgate.host.programs import Installed


class VllmArm(EngineArm):
    """The keys of a `vllm` arm."""

    @property
    def gpus_needed(self) -> int:
        return VLLM.gpus_needed(self)


class Vllm(Kind[VllmArm]):
    """The kind that starts vLLM as a whole server, with no gateway in front of it."""

    name = "vllm"
    keys = VllmArm
    uses = ENGINE_KEYS
    loads_weights = True
    spans_nodes = True

    def launch(self, arm: VllmArm, place: Place) -> Launch:
        return VLLM.server(arm, place)

    def cannot_record(self, arm: VllmArm) -> str | None:
        return None

    def cannot_play_back(self, arm: VllmArm) -> str | None:
        return None

    def parsers(self, step: Step, program: Installed) -> Mapping[str, list[str]]:
        return parser_names(step, program)
