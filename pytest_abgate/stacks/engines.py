"""The inference engines, and the keys of an arm that has a gateway in front of one."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from pytest_abgate.host.programs import Installed
from pytest_abgate.stacks.engine import Engine
from pytest_abgate.stacks.kind import Step
from pytest_abgate.stacks.sglang import Sglang, SglangArm
from pytest_abgate.stacks.vllm import Vllm

ENGINES: dict[str, Engine[Any]] = {engine.name: engine for engine in (Vllm(), Sglang())}
"""Each of these is an arm kind, and a value of the key `engine`."""


def engine_of(step: Step) -> Engine[Any] | None:
    """Find the engine that a step runs, whichever kind planned that step."""
    return next((engine for engine in ENGINES.values() if engine.package == step.package), None)


def packages_beside_an_engine(program: Installed) -> frozenset[str]:
    """The packages that can alter an engine's tokens. SMG's worker is installed there too, and belongs to SMG."""
    return frozenset(each for each in program.packages() if not each.startswith("smg"))


def an_engine_or(*others: str) -> AfterValidator:
    """Validate a key whose value is the name of an engine, or one of these other words."""

    def check(name: str) -> str:
        if name not in (*ENGINES, *others):
            raise ValueError(f"must be one of: {', '.join((*ENGINES, *others))}")
        return name

    return AfterValidator(check)


class GatewayArm(SglangArm):
    """The keys of an arm that has a gateway in front of an engine. They include SGLang's, since that may be it."""

    engine: Annotated[str, an_engine_or()] = "vllm"

    @model_validator(mode="after")
    def _keys_fit_the_engine(self) -> Self:
        if (self.ep > 1 or self.dp_attention) and "ep" not in ENGINES[self.engine].keys.model_fields:
            raise ValueError('has ep or dp_attention, which are SGLang\'s. Add engine = "sglang", or use engine_args')
        return self

    @property
    def gpus_needed(self) -> int:
        return int(ENGINES[self.engine].keys_from(self).gpus_needed)
