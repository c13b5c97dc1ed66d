"""The keys of an arm that lets the leg choose its engine."""

from typing import Literal, Self

from pydantic import model_validator

from pytest_abgate.arms.engines import ENGINES
from pytest_abgate.arms.engines.sglang import SglangArm


class AnyEngineArm(SglangArm):
    """The keys of an arm that has a gateway in front of an engine. They include SGLang's, since that may be it."""

    engine: Literal["vllm", "sglang"] = "vllm"

    @model_validator(mode="after")
    def _keys_fit_the_engine(self) -> Self:
        if self.engine == "vllm" and (self.ep > 1 or self.dp_attention):
            raise ValueError('has ep or dp_attention, which are SGLang\'s. Add engine = "sglang", or use engine_args')
        return self

    @property
    def gpus_needed(self) -> int:
        return ENGINES[self.engine].gpus_needed(self)
