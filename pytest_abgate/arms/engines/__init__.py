"""The inference engines, by the name that an arm's `engine` key takes."""

from typing import Any

from pytest_abgate.arms.engines.engine import Engine
from pytest_abgate.arms.engines.sglang import SGLANG
from pytest_abgate.arms.engines.vllm import VLLM

ENGINES: dict[str, Engine[Any]] = {"vllm": VLLM, "sglang": SGLANG}
