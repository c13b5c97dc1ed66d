"""The vLLM engine's flags and environment, which both arms of a leg must share."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import field_validator

from pytest_abgate.arms.kind import Node, Place
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm
from pytest_abgate.scripted import o200k
from pytest_abgate.scripted.agent import SETTINGS_VARIABLE
from pytest_abgate.scripted.folder import PLUGIN

_PARALLELISM = (("--tensor-parallel-size", "-tp"), ("--data-parallel-size", "-dp"), ("--pipeline-parallel-size", "-pp"))
_NEEDS_GPU_OR_WEIGHTS = re.compile(
    r"-(tp|pp|dp|q|cc|O\d?)$|-cc\.|--([\w-]*parallel[\w-]*|gpu-memory-utilization|kv-[\w-]+|block-size|quantization|"
    r"dtype|load-format|speculative-config|compilation-config|[\w-]*(attention|moe|all2all)-backend|cpu-offload-gb|"
    r"distributed-executor-backend|tokenizer|tokenizer-mode|revision|hf-overrides|enable-lora|lora-modules)$"
)


class EngineArm(Arm):
    gpus: v.Gpus = "auto"

    @field_validator("gpus")
    @classmethod
    def _not_empty(cls, gpus: object) -> object:
        if not gpus:
            raise ValueError('is empty. List its GPUs, or use gpus = "auto"')
        return gpus

    @property
    def gpus_needed(self) -> int:
        return vllm_gpus(self)


def vllm_gpus(arm: Arm) -> int:
    tp, *others = sizes_in(arm.engine_args, _PARALLELISM)
    return math.prod((tp or arm.tp, *(size or 1 for size in others)))


def sizes_in(arguments: Sequence[str], flags: Sequence[Sequence[str]]) -> list[int | None]:
    """The number that each flag is given, under any of its spellings."""
    given = {_name(group): _value(group) for group in _groups(arguments)}
    found = (next((given[name] for name in names if name in given), "") for names in flags)
    return [int(size) if re.fullmatch("[0-9]{1,9}", size) else None for size in found]


def _groups(arguments: Sequence[str]) -> list[list[str]]:
    """Each flag with its values."""
    groups: list[list[str]] = []
    for argument in arguments:
        if re.match(r"--?[A-Za-z]", argument) or not groups:
            groups.append([])
        groups[-1].append(argument)
    return groups


def _name(group: list[str]) -> str:
    return group[0].partition("=")[0].replace("_", "-")


def _value(group: list[str]) -> str:
    return group[0].partition("=")[2] or "".join(group[1:2])


def serve_command(arm: Arm, place: Place, port: int, *mode: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """`vllm serve` without any frontend flag, and the flags that a scripted run has dropped from it."""
    groups = _groups(
        [
            *("--tensor-parallel-size", str(arm.tp)),
            *("--max-model-len", arm.max_model_len),
            *("--gpu-memory-utilization", str(arm.gpu_memory_utilization)),
            *_spanning(arm, place.node),
            *arm.engine_args,
        ]
    )
    dropped = [group for group in groups if place.scripted and _NEEDS_GPU_OR_WEIGHTS.match(_name(group))]
    kept = itertools.chain.from_iterable(group for group in groups if group not in dropped)
    address = ("--served-model-name", arm.model, "--host", LOOPBACK, "--port", str(port))
    return ("vllm", "serve", place.source, *mode, *address, *kept), tuple(" ".join(group) for group in dropped)


def _spanning(arm: Arm, node: Node) -> tuple[str, ...]:
    if not node.head_port:
        return ()
    meeting = ("--master-addr", node.head_address, "--master-port", str(node.head_port))
    return ("--nnodes", str(arm.nodes), "--node-rank", str(node.rank), *meeting, *["--headless"] * (node.rank > 0))


def script_environment(arm: Arm) -> dict[str, str]:
    return {**arm.env, SETTINGS_VARIABLE: json.dumps(arm.script.model_dump(exclude={"family", "tokenizer"}))}


def frontend_environment(place: Place) -> dict[str, str]:
    """A scripted run downloads nothing, so harmony's vocabulary comes from the generated folder."""
    has_vocabulary = place.scripted and Path(place.source, o200k.FILE).exists()
    return {o200k.FOLDER_VARIABLE: place.source} if has_vocabulary else {}


def engine_environment(arm: Arm, place: Place) -> dict[str, str]:
    environment = {
        "CUDA_VISIBLE_DEVICES": ",".join(place.gpus),
        # vLLM otherwise finds its own address by connecting to a public one.
        "VLLM_HOST_IP": place.node.address,
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        **arm.env,
    }
    if place.scripted:
        environment |= script_environment(arm) | frontend_environment(place)
        environment |= {"PYTHONPATH": f"{place.source}/{PLUGIN}", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
        # With no accelerator to upset, the engine's process need not import vLLM a second time.
        environment.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "fork")
    return environment


def flag(name: str, value: str | None) -> tuple[str, ...]:
    return (name, value) if value else ()
