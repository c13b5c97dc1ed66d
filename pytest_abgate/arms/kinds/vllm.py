"""`vllm serve`, with its own frontend and parsers."""

from collections.abc import Mapping

from pytest_abgate.arms.engines.engine import ENGINE_KEYS, EngineArm
from pytest_abgate.arms.engines.vllm import VLLM
from pytest_abgate.arms.engines.vllm_install import parser_names
from pytest_abgate.arms.kind import Kind, Launch, Place, Step
from pytest_abgate.host.programs import Installed


class VllmArm(EngineArm):
    @property
    def gpus_needed(self) -> int:
        return VLLM.gpus_needed(self)


class Vllm(Kind[VllmArm]):
    name = "vllm"
    keys = VllmArm
    uses = ENGINE_KEYS
    loads_weights = True
    spans_nodes = True

    def launch(self, arm: VllmArm, place: Place) -> Launch:
        return VLLM.server(arm, place)

    def parsers(self, step: Step, program: Installed) -> Mapping[str, list[str]]:
        return parser_names(step, program)
