"""What stands behind an arm, and what it needs of the host. This is worked out once, before anything starts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pytest_abgate.arms import weights
from pytest_abgate.arms.kind import Kind
from pytest_abgate.arms.scripting import StandIn, stand_in
from pytest_abgate.legs.schema import Arm
from pytest_abgate.resolve.scripting import Scripting

Backend = Literal["weights", "scripted", "playback", "external"]
"""What answers: weights that we load, the scripted model, recorded tokens, or a model that is not in our hands."""
WantedGpus = tuple[int, ...] | int
"""The numbers of the GPUs that a leg lists, or how many of them to pick."""


@dataclass(frozen=True)
class ArmPlan:
    """One arm of a run: its keys, its kind, its backend, and the GPUs and nodes that it takes."""

    arm: Arm
    kind: Kind[Any]
    backend: Backend
    gpus: WantedGpus
    nodes: int

    @property
    def stand_in(self) -> StandIn | None:
        """The generated model folder that takes the place of weights. A router's scripted models need none."""
        needs_folder = self.kind.loads_weights or self.kind.always_scripted
        return stand_in(self.arm) if self.backend == "scripted" and needs_folder else None

    def source(self, fetched: Path | None = None) -> str:
        """Return what the arm's server is told to load. `fetched` is the folder of the weights, if downloaded."""
        if self.backend == "playback":
            return str(fetched or "RECORDED_MODEL")
        if generated := self.stand_in:
            return str(generated.folder)
        find = weights.on_disk if self.backend == "weights" else weights.staged
        return str(fetched or find(self.arm) or self.arm.model)

    @property
    def uses(self) -> tuple[str, ...]:
        """The arm's keys that reach its server in this run, and that advice may therefore name."""
        return tuple(key for key in self.kind.uses if self.gpus or key not in ("tp", "gpu_memory_utilization"))


def plan_arm(arm: Arm, kind: Kind[Any], scripting: Scripting) -> ArmPlan:
    """Work out one arm's plan from its keys, and from how much of the run is scripted."""
    backend: Backend = "weights" if kind.loads_weights else "external"
    if scripting.arms and kind.can_be_scripted(arm):
        backend = "scripted"
    # A `scripted` arm that lists GPUs takes their locks, which lets a host's set-up be tried without any weights.
    is_replaced = backend == "scripted" and (kind.loads_weights or scripting.everything)
    gpus: WantedGpus = arm.gpus_per_node if arm.gpus == "auto" else arm.gpus
    if is_replaced or arm.device == "cpu" or not arm.gpus_needed:
        gpus = ()
    spans_nodes = kind.spans_nodes and backend != "scripted" and arm.device != "cpu"
    return ArmPlan(arm, kind, backend, gpus, arm.nodes if spans_nodes else 1)


def plan_frontend(arm: Arm, kind: Kind[Any]) -> ArmPlan:
    """The plan of an arm whose frontend runs over recorded tokens, on the CPU of this host."""
    return ArmPlan(arm, kind, "playback", gpus=(), nodes=1)
