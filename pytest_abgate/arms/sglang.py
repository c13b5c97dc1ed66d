"""SGLang 0.5's flags and environment."""

import math
from typing import Self

from pydantic import model_validator

from pytest_abgate.arms.engine import EngineArm, flag, sizes_in
from pytest_abgate.arms.kind import Place, Step
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.legs import values as v

_TP = ("--tensor-parallel-size", "--tp-size", "--tp")
_DP = ("--data-parallel-size", "--dp-size", "--dp")
_PP = ("--pipeline-parallel-size", "--pp-size")


class SglangArm(EngineArm):
    ep: v.Positive = 1
    dp_attention: bool | v.Positive = False

    @property
    def attention_groups(self) -> int:
        """`true` means one for each GPU."""
        return self.tp if self.dp_attention is True else int(self.dp_attention)

    @property
    def gpus_needed(self) -> int:
        tp, dp, pp = sizes_in(self.engine_args, (_TP, _DP, _PP))
        # DP attention divides the GPUs of tp among its groups, where plain data parallelism multiplies them.
        within = self.dp_attention or "--enable-dp-attention" in self.engine_args
        return math.prod((tp or self.tp, 1 if within else dp or 1, pp or 1))

    @model_validator(mode="after")
    def _divides(self) -> Self:
        for key, size in (("ep", self.ep), ("dp_attention", self.attention_groups)):
            if size and self.tp % size:
                raise ValueError(f"has {key} = {size}, which does not divide tp = {self.tp}")
        return self


def sglang_step(name: str, arm: SglangArm, place: Place, port: int, *mode: str) -> Step:
    node, groups = place.node, arm.attention_groups
    spanning = ("--nnodes", str(arm.nodes), "--node-rank", str(node.rank))
    meeting = ("--dist-init-addr", f"{node.head_address}:{node.head_port}")
    argv = (
        *("sglang", "serve", "--model-path", place.source, "--served-model-name", arm.model),
        *("--host", LOOPBACK, "--port", str(port), "--tensor-parallel-size", str(arm.tp)),
        *flag("--ep-size", str(arm.ep) if arm.ep > 1 else None),
        *(("--data-parallel-size", str(groups), "--enable-dp-attention") if groups else ()),
        *flag("--context-length", None if arm.max_model_len == "auto" else arm.max_model_len),
        # Its own default is worked out from the GPU, so vLLM's is not forced on it.
        *(
            ("--mem-fraction-static", str(arm.gpu_memory_utilization))
            if "gpu_memory_utilization" in arm.model_fields_set
            else ()
        ),
        *((*spanning, *meeting) if arm.nodes > 1 else ("--nccl-port", str(place.new_port()))),
        *mode,
        *arm.engine_args,
    )
    # It otherwise finds its own address by connecting to a public one.
    environment = {"CUDA_VISIBLE_DEVICES": ",".join(place.gpus), "SGLANG_HOST_IP": node.address, "DO_NOT_TRACK": "1"}
    return Step(name, argv, port, environment | arm.env, package="sglang")
