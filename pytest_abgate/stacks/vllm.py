"""vLLM 0.36: its flags and environment, what its installed files tell of it, and how it gives a turn's token ids."""

import ast
import importlib.metadata
import json
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pytest_abgate.host.flags import flag, name_of, size_in, split_flags
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.host.programs import Installed
from pytest_abgate.json_text import as_table, as_tables
from pytest_abgate.models.files import is_scripted
from pytest_abgate.records import Asked, TokenScores, TurnTokens
from pytest_abgate.scripted.card import ModelCard
from pytest_abgate.stacks.engine import CPU_BATCH_SECONDS, Engine, EngineArm, Library
from pytest_abgate.stacks.kind import Launch, Node, Place, Step, grpc_url, local_url
from pytest_abgate.stacks.scripting import plugin_environment
from pytest_abgate.stacks.token_api import Json, TokenApi, scores_of

_NEEDS_GPU_OR_WEIGHTS = re.compile(
    r"-(tp|pp|dp|q|cc|O\d?)$|-cc\.|--([\w-]*parallel[\w-]*|gpu-memory-utilization|kv-[\w-]+|block-size|quantization|"
    r"dtype|load-format|speculative-config|compilation-config|[\w-]*(attention|moe|all2all)-backend|cpu-offload-gb|"
    r"distributed-executor-backend|tokenizer|tokenizer-mode|(tokenizer-|code-)?revision|hf-overrides|enable-lora|lora-modules)$"
)
_CPU_CACHE_BYTES = 4 << 30

# Where vLLM 0.36 lists its parsers. Its --help takes 16 CPU-s, and has only the tool parsers.
_PARSER_TABLES = {
    "tool_parser": ("vllm/tool_parsers/__init__.py", "_TOOL_PARSERS_TO_REGISTER"),
    "reasoning_parser": ("vllm/reasoning/__init__.py", "_REASONING_PARSERS_TO_REGISTER"),
}
_PLUGINS_WITHOUT_PARSERS = ("vllm", "smg-grpc-servicer")

_IDS_FIELD = "return_token_ids"
# Inside a JSON string each quote is escaped, so this matches no text of the model's.
_IDS = re.compile(rb'"(prompt_token_ids|token_ids)":\s*(\[[\d,\s]*\])')
_SILENT_STEP = b'"delta":{},"logprobs":null,"finish_reason":null'
"""What marks the event of an engine step that gave no text. vLLM sends those only to carry their ids."""


_FLAG_PARSER = """
import sys
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = FlexibleArgumentParser(prog="vllm")
ServeSubcommand().subparser_init(parser.add_subparsers())
parser.parse_args(sys.argv[1:])
"""


class VllmArm(EngineArm):
    """The keys of a `vllm` arm."""

    @property
    def gpus_needed(self) -> int:
        tensor = size_in(self.engine_args, "--tensor-parallel-size", "-tp") or self.tp
        data = size_in(self.engine_args, "--data-parallel-size", "-dp") or 1
        pipeline = size_in(self.engine_args, "--pipeline-parallel-size", "-pp") or 1
        return tensor * data * pipeline


class VllmTokenApi(TokenApi):
    """vLLM scores a prompt through `prompt_logprobs`, which skips the prefix cache. Its logprobs are the raw ones."""

    can_score = scores_when_scripted = True

    def score_request(self, model: str, prompt: Sequence[int], reply: Sequence[int], likeliest: int) -> Json:
        request = self.sample_request(model, [*prompt, *reply], Asked(), 1, None)
        return request | {"logprobs": None, "return_token_ids": False, "prompt_logprobs": likeliest}

    def read_scores(self, answer: Json, reply: Sequence[int], likeliest: int) -> TokenScores:
        listed = next(iter(as_tables(answer.get("choices"))), {}).get("prompt_logprobs")
        places = [as_table(place) for place in listed[-len(reply) :]] if isinstance(listed, list) else []
        logprobs = [as_table(place.get(str(token))).get("logprob") for token, place in zip(reply, places, strict=False)]
        tops = [
            [(int(token), as_table(each).get("logprob")) for token, each in place.items() if token.isdecimal()]
            for place in places
        ]
        return scores_of(reply, list(reply), logprobs or None, tops, likeliest)


class Vllm(Engine[VllmArm]):
    """The engine that `vllm serve` starts.

    What we need to know of an installed vLLM is read from its files, since importing it takes many seconds.
    """

    name = package = "vllm"
    keys = VllmArm
    token_api = VllmTokenApi()
    logprobs_flags = ("--enable-prompt-tokens-details",)
    flag_parser_source = _FLAG_PARSER
    scripted_internals = {
        "v1/executor/abstract.py": "def sample_tokens(",
        "v1/engine/output_processor.py": "class RequestOutputCollector",
        "v1/outputs.py": "class ModelRunnerOutput",
    }

    def launch(self, arm: EngineArm, place: Place) -> Launch:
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

    def cannot_record(self, arm: EngineArm) -> str | None:
        return None

    def cannot_play_back(self, arm: EngineArm) -> str | None:
        return None

    def parsers(self, step: Step, program: Installed) -> Mapping[str, list[str]]:
        """The valid values of `tool_parser` and `reasoning_parser`. They are unknown if a plugin may add some."""
        installed = program.distribution("vllm")
        if installed is None or any("parser-plugin" in argument for argument in step.argv):
            return {}
        root = Path(str(installed.locate_file("")))
        for package in importlib.metadata.distributions(path=[str(root)]):
            plugins = package.entry_points.select(group="vllm.general_plugins")
            if plugins and package.name.replace("_", "-") not in _PLUGINS_WITHOUT_PARSERS:
                return {}
        found = {key: _keys_of_a_table(root / path, table) for key, (path, table) in _PARSER_TABLES.items()}
        return {key: names for key, names in found.items() if names}

    def cpu_problems(self, step: Step, program: Installed) -> Iterator[str]:
        """Say if this step would run a vLLM that is built for GPUs. vLLM itself tells a CPU build by its version."""
        installed = program.distribution("vllm")
        told = "cpu" in (step.env.get("VLLM_TARGET_DEVICE"), program.environment.get("VLLM_TARGET_DEVICE"))
        if installed and "cpu" not in installed.version and not told:
            yield (
                f'device = "cpu" needs a CPU build of vLLM, and {program.path} is version {installed.version}. '
                "Name the environment of such a build in venv, or use SGLang, whose usual build runs on a CPU."
            )

    def gpu_warnings(self, step: Step, program: Installed) -> Iterator[str]:
        """Warn if this step's vLLM would compile FlashInfer's kernels as it starts on a GPU."""
        flashinfer = program.distribution("flashinfer-python")
        if flashinfer is None:
            return
        wanted = flashinfer.version.partition("+")[0]
        for name in ("flashinfer-cubin", "flashinfer-jit-cache"):
            kernels = program.distribution(name)
            if kernels is None or kernels.version.partition("+")[0] != wanted:
                yield (
                    f"{name} {wanted} is not installed beside {program.path}, so vLLM may compile kernels for minutes "
                    "as it starts. Run `vllm download-kernels` in that environment."
                )
                return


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


def _keys_of_a_table(source: Path, table: str) -> list[str]:
    """Read the keys of the dictionary named `table` from a source file, or return an empty list if that fails."""
    try:
        for node in ast.parse(source.read_bytes()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == table:
                return list(ast.literal_eval(node.value))
    except (OSError, SyntaxError, ValueError):
        pass
    return []


class VllmIds:
    """The `TokenRequest` that asks vLLM for the ids, and takes them out of its answer again."""

    def __init__(self, body: bytes) -> None:
        request = json.loads(body)
        self._harness_asked = bool(request.get(_IDS_FIELD))
        self._has_one_choice = request.get("n") in (None, 1)
        self.body = json.dumps({**request, _IDS_FIELD: True}).encode()
        self.headers: Mapping[str, str] = {}

    def take(self, answer: bytes) -> tuple[bytes, TurnTokens | None]:
        prompt, output = array("I"), array("I")
        for name, numbers in _IDS.findall(answer):
            (output if name == b"token_ids" else prompt).extend(json.loads(numbers))
        tokens = TurnTokens(prompt, output) if prompt and output and self._has_one_choice else None
        if self._harness_asked:
            return answer, tokens
        # Unasked, vLLM gives both fields as null.
        events = _IDS.sub(rb'"\1":null', answer).split(b"\n\n")
        return b"\n\n".join(event for event in events if _SILENT_STEP not in event), tokens
