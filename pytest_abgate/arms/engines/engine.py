"""What an inference engine provides, so that a kind can start it alone or put a gateway in front of it."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, TypeVar

from pydantic import field_validator

from pytest_abgate.arms.kind import Launch, Place
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm

ENGINE_KEYS = ("tool_parser", "reasoning_parser", "tp", "max_model_len", "gpu_memory_utilization", "model_cache")
"""The common arm keys that every engine obeys."""
CPU_BATCH_SECONDS = 24 * 3600
"""The time that an engine on a CPU gets for one batch. By default, both engines exit once a batch has run for 300 s."""


class EngineArm(Arm):
    """The keys of an arm that runs an engine."""

    gpus: v.Gpus = "auto"
    chat_template: v.ChatTemplate | None = None

    @field_validator("gpus")
    @classmethod
    def _not_empty(cls, gpus: object) -> object:
        if not gpus:
            raise ValueError('is empty. List its GPUs, use gpus = "auto", or set device = "cpu" in its place')
        return gpus


class Library(NamedTuple):
    """The flags and variables of an engine that another program runs within its own process."""

    flags: tuple[str, ...]
    environment: Mapping[str, str]


Keys = TypeVar("Keys", bound=EngineArm, contravariant=True)


class Engine(Protocol[Keys]):
    """A program that turns prompt tokens into output tokens, with real weights or scripted ones."""

    def gpus_needed(self, arm: Keys) -> int:
        """Count the GPUs that the arm's keys and `engine_args` ask for, over all its nodes."""

    def server(self, arm: Keys, place: Place) -> Launch:
        """Plan the launch of the engine with its own HTTP frontend and parsers."""

    def grpc_worker(self, arm: Keys, place: Place) -> Launch:
        """Plan the launch of the engine as a gateway's worker. The launch's `url` is its gRPC address."""

    def as_a_library(self, arm: Keys, place: Place) -> Library:
        """Plan the engine on real weights, for a worker that takes the engine's own flags."""
