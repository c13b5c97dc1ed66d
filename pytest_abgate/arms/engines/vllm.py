"""vLLM's flags and environment, which both arms of a leg must share."""

import re
from pathlib import Path

from pytest_abgate.arms.engines.engine import CPU_BATCH_SECONDS, EngineArm, Library
from pytest_abgate.arms.flags import flag, name_of, size_in, split_flags
from pytest_abgate.arms.kind import Launch, Node, Place, Step, grpc_url, local_url
from pytest_abgate.arms.model_files import is_scripted
from pytest_abgate.arms.scripting import plugin_environment
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.scripted.card import ModelCard
from pytest_abgate.wire.vllm_ids import VllmIds

_NEEDS_GPU_OR_WEIGHTS = re.compile(
    r"-(tp|pp|dp|q|cc|O\d?)$|-cc\.|--([\w-]*parallel[\w-]*|gpu-memory-utilization|kv-[\w-]+|block-size|quantization|"
    r"dtype|load-format|speculative-config|compilation-config|[\w-]*(attention|moe|all2all)-backend|cpu-offload-gb|"
    r"distributed-executor-backend|tokenizer|tokenizer-mode|(tokenizer-|code-)?revision|hf-overrides|enable-lora|lora-modules)$"
)
_CPU_CACHE_BYTES = 4 << 30


class Vllm:
    """The `Engine` that runs `vllm serve`."""

    def gpus_needed(self, arm: EngineArm) -> int:
        tensor = size_in(arm.engine_args, "--tensor-parallel-size", "-tp") or arm.tp
        data = size_in(arm.engine_args, "--data-parallel-size", "-dp") or 1
        pipeline = size_in(arm.engine_args, "--pipeline-parallel-size", "-pp") or 1
        return tensor * data * pipeline

    def server(self, arm: EngineArm, place: Place) -> Launch:
        port = place.new_port()
        argv, dropped = _command(arm, place, port)
        if arm.tool_parser:
            argv += ("--enable-auto-tool-choice", "--tool-call-parser", arm.tool_parser)
        argv += flag("--reasoning-parser", arm.reasoning_parser) + flag("--chat-template", arm.chat_template)
        step = Step("vllm", argv, port, _environment(arm, place), ready_path="/health", package="vllm")
        return Launch(local_url(port), (step,), dropped, VllmIds)

    def grpc_worker(self, arm: EngineArm, place: Place) -> Launch:
        port = place.new_port()
        mode = ["--grpc"] if place.node.rank == 0 else []
        argv, dropped = _command(arm, place, port, *mode)
        environment = {
            # Its own warm-up loads the engine for up to 300 s after SMG has begun to route to it.
            "SMG_VLLM_SERVICER_WARMUP": "off",
            **_environment(arm, place),
            # The worker otherwise opens a ZMQ publisher on every interface, whatever --host says.
            "SMG_VLLM_SERVICER_KV_EVENTS": "0",
        }
        step = Step("worker", argv, port, environment, package="vllm", also_needs="smg-grpc-servicer")
        return Launch(grpc_url(port), (step,), dropped)

    def as_a_library(self, arm: EngineArm, place: Place) -> Library:
        flags = ("--model", place.source, "--served-model-name", arm.model, *_sizes(arm, place), *arm.engine_args)
        return Library(flags, _environment(arm, place))


def _command(arm: EngineArm, place: Place, port: int, *mode: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return `vllm serve` without any frontend flag, and the flags that a scripted run has dropped from it."""
    argv = ["vllm", "serve", place.source, *mode]
    argv += ["--served-model-name", arm.model, "--host", LOOPBACK, "--port", str(port)]
    dropped = []
    for group in split_flags([*_sizes(arm, place), *_spanning(arm, place.node), *arm.engine_args]):
        is_kept = name_of(group) == "--tokenizer-mode" and place.scripted and _has_real_tokenizer(place)
        if place.scripted and _NEEDS_GPU_OR_WEIGHTS.match(name_of(group)) and not is_kept:
            dropped.append(" ".join(group))
        else:
            argv += group
    return tuple(argv), tuple(dropped)


def _has_real_tokenizer(place: Place) -> bool:
    """Whether the folder has a real model's files, which can be read in the mode that makes its real prompts."""
    folder = Path(place.source)
    return ModelCard.read(folder).vocabulary == "real" if is_scripted(folder) else place.playback


def _sizes(arm: EngineArm, place: Place) -> list[str]:
    """The flags that set the context length, the memory and the tensor parallelism."""
    length = ["--max-model-len", arm.max_model_len]
    if arm.device == "cpu" and not place.scripted:
        # A CPU build otherwise takes nine tenths of the host's RAM, which leaves none for the other arm.
        return [*length, "--kv-cache-memory-bytes", str(_CPU_CACHE_BYTES)]
    return ["--tensor-parallel-size", str(arm.tp), *length, "--gpu-memory-utilization", str(arm.gpu_memory_utilization)]


def _spanning(arm: EngineArm, node: Node) -> list[str]:
    """The flags that join this node to the arm's other nodes. An arm of one node needs none."""
    if not node.head_port:
        return []
    flags = ["--nnodes", str(arm.nodes), "--node-rank", str(node.rank)]
    flags += ["--master-addr", node.head_address, "--master-port", str(node.head_port)]
    return [*flags, "--headless"] if node.rank > 0 else flags


def _environment(arm: EngineArm, place: Place) -> dict[str, str]:
    # Without VLLM_HOST_IP, vLLM finds its own address by connecting to a public one.
    environment = {"VLLM_HOST_IP": place.node.address, "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
    if arm.device == "cpu":
        # Each arm would otherwise pin its threads to the same cores.
        environment |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "GLOO_SOCKET_IFNAME": "lo"}
        environment["VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"] = str(CPU_BATCH_SECONDS)
    environment |= arm.env
    if place.scripted:
        environment |= plugin_environment(arm, place)
        # With no accelerator to upset, the engine's process need not import vLLM a second time.
        environment.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "fork")
    return environment


VLLM = Vllm()
