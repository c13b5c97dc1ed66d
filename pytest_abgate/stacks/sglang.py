"""SGLang 0.5 and 1.0: its keys, its flags and environment, and how it gives a turn's token ids."""

import dataclasses
import json
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from pytest_abgate.host import programs
from pytest_abgate.host.flags import flag, name_of, size_in, split_flags
from pytest_abgate.host.places import cached_file
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.json_text import as_count, as_table
from pytest_abgate.legs import values as v
from pytest_abgate.records import Asked, TokenScores, TurnTokens
from pytest_abgate.scripted import sglang_entry
from pytest_abgate.scripted.folder import PACKAGE
from pytest_abgate.stacks.engine import CPU_BATCH_SECONDS, Engine, EngineArm, Library
from pytest_abgate.stacks.kind import Launch, Place, Step, grpc_url, local_url
from pytest_abgate.stacks.scripting import plugin_environment
from pytest_abgate.stacks.token_api import (
    BadLogprobsError,
    Json,
    Sampled,
    TokenApi,
    checked,
    every_setting,
    new_cache,
    scores_of,
)

_DP_ATTENTION_PORTS = (13, *range(233, 240))
"""With DP attention, SGLang also binds the ports that lie this far above its own."""
_ATTENTION_GROUPS = ("--attn-dp-size", "--attention-data-parallel-size")
_PROGRAM = ("sglang", "serve")
_CPU_CACHE_TOKENS = 16_384
_SCRIPTED_CACHE_TOKENS = 1 << 20
_SCRIPTED_FLAGS = (
    *("--load-format", "dummy", "--disable-radix-cache", "--skip-server-warmup", "--mem-fraction-static", "0.9"),
    *("--chunked-prefill-size", "-1", "--max-prefill-tokens", str(_SCRIPTED_CACHE_TOKENS)),
)
_OF_THE_FRONTEND = re.compile(
    r"--([\w-]*(template|parser|grammar|constrained|stream|thinking|reasoning|api-key|sampling-(defaults|params))[\w-]*"
    r"|log-[\w-]+|trust-remote-code|context-length|allow-auto-truncate|enable-cache-report|enable-metrics)$"
)
"""The flags that a scripted run keeps. Most of SGLang's others need a GPU or weights."""

_IDS_HEADERS = {"x-sglext-return-input-ids": "1", "x-sglext-return-output-ids": "1"}
_ASKED_BY = {"input_ids": "return_input_ids_in_sglext", "output_ids": "return_output_ids_in_sglext"}
"""The request fields through which a harness may ask for the same ids."""
_DATA = b"data: "


_FLAG_PARSER = """
import argparse, sys
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import ServerArgs
load_plugins()
parser = argparse.ArgumentParser(prog="sglang serve")
ServerArgs.add_cli_args(parser)
parser.parse_args(sys.argv[2:])
"""


class SglangArm(EngineArm):
    """The keys of an arm whose engine is, or may be, SGLang."""

    ep: v.Positive = 1
    dp_attention: bool | v.Positive = False

    @property
    def attention_groups(self) -> int:
        """The number of DP attention groups. `true` means one for each GPU."""
        return self.tp if self.dp_attention is True else int(self.dp_attention)

    @property
    def gpus_needed(self) -> int:
        tensor = size_in(self.engine_args, "--tensor-parallel-size", "--tp-size", "--tp") or self.tp
        data = size_in(self.engine_args, "--data-parallel-size", "--dp-size", "--dp") or 1
        pipeline = size_in(self.engine_args, "--pipeline-parallel-size", "--pp-size") or 1
        # DP attention divides the GPUs of tp among its groups, where plain data parallelism multiplies them.
        # Before 1.0, a switch made the one flag mean either.
        return tensor * pipeline if _has_dp_attention(self) else tensor * pipeline * data

    @model_validator(mode="after")
    def _divides(self) -> Self:
        for key, size in (("ep", self.ep), ("dp_attention", self.attention_groups)):
            if size and self.tp % size:
                raise ValueError(f"has {key} = {size}, which does not divide tp = {self.tp}")
        return self


class SglangTokenApi(TokenApi):
    """SGLang's `/generate`, which gives each logprob as a row of its value, its token's id and its text.

    Since 1.0, a sampled token's logprob comes after the temperature, so it is the model's own only at 1.
    """

    path = "/generate"
    can_score = True

    def sample_request(self, model: str, prompt: Sequence[int], asked: Asked, tokens: int, cache: str | None) -> Json:
        return {
            "input_ids": list(prompt),
            "sampling_params": every_setting(asked) | {"max_new_tokens": tokens},
            "return_logprob": True,
            "extra_key": cache or new_cache(),
        }

    def endless_stream(self, request: Json) -> Json:
        settings = request["sampling_params"] | {"ignore_eos": True}
        return request | {"sampling_params": settings, "stream": True, "return_logprob": False}

    def read_sampled(self, answer: Json) -> Sampled:
        facts = as_table(answer.get("meta_info"))
        ids, logprobs = checked(*_columns(facts.get("output_token_logprobs")))
        if answer.get("output_ids", ids) != ids:
            raise BadLogprobsError("its logprobs are out of step: they are not those of the tokens that it wrote")
        counts = (as_count(facts.get(name)) for name in ("prompt_tokens", "completion_tokens", "cached_tokens"))
        return Sampled(ids, logprobs, *counts)

    def score_request(self, model: str, prompt: Sequence[int], reply: Sequence[int], likeliest: int) -> Json:
        # The first token that is listed has no logprob, so the list starts one token before the reply.
        request = self.sample_request(model, [*prompt, *reply], Asked(), 0, None)
        return request | {"logprob_start_len": len(prompt) - 1, "top_logprobs_num": likeliest}

    def read_scores(self, answer: Json, reply: Sequence[int], likeliest: int) -> TokenScores:
        facts = as_table(answer.get("meta_info"))
        own, listed = (_after_the_first(facts.get(name)) for name in ("input_token_logprobs", "input_top_logprobs"))
        tops = [[(row[1], row[0]) for row in _rows(top)] for top in listed]
        return scores_of(reply, *_columns(own), tops, likeliest)


def _after_the_first(rows: object) -> list[Any]:
    return rows[1:] if isinstance(rows, list) else []


def _rows(rows: object) -> list[list[Any]]:
    return [row for row in rows if isinstance(row, list) and len(row) > 1] if isinstance(rows, list) else []


def _columns(rows: object) -> tuple[list[Any], list[Any] | None]:
    """Split rows into their ids and their logprobs. The logprobs are None if there is no row."""
    return [row[1] for row in _rows(rows)], [row[0] for row in _rows(rows)] or None


class Sglang(Engine[SglangArm]):
    """The engine that `sglang serve` starts."""

    name = package = "sglang"
    keys = SglangArm
    token_api = SglangTokenApi()
    flag_parser_source = _FLAG_PARSER
    scripted_internals = {
        "srt/plugins/hook_registry.py": "class HookRegistry",
        "srt/managers/tp_worker.py": "def forward_batch_generation(",
    }

    def launch(self, arm: SglangArm, place: Place) -> Launch:
        port = _new_port(arm, place)
        frontend = flag("--tool-call-parser", arm.tool_parser) + flag("--reasoning-parser", arm.reasoning_parser)
        frontend += flag("--chat-template", _named_jinja(arm.chat_template))
        step, dropped = _step("sglang", arm, place, port, *frontend)
        return Launch(local_url(port), (dataclasses.replace(step, ready_path="/health"),), dropped, SglangIds)

    def grpc_worker(self, arm: SglangArm, place: Place) -> Launch:
        port = _new_port(arm, place)
        # The sidecar would take the next port, which may be someone else's.
        mode = ("--smg-grpc-mode", "--smg-http-sidecar-port", str(place.new_port()))
        step, dropped = _step("worker", arm, place, port, *mode)
        environment = {"SMG_SGLANG_SERVICER_WARMUP": "off", **step.env}
        worker = dataclasses.replace(step, env=environment, also_needs="smg-grpc-servicer")
        return Launch(grpc_url(port), (worker,), dropped)

    def as_a_library(self, arm: SglangArm, place: Place) -> Library:
        step, _ = _step("worker", arm, place, _new_port(arm, place))
        return Library(step.argv[len(_PROGRAM) :], step.env)

    def cannot_record(self, arm: SglangArm) -> str | None:
        return None

    def cannot_play_back(self, arm: SglangArm) -> str | None:
        return None

    def version_problems(self, step: Step, program: programs.Installed) -> Iterator[str]:
        """Say if this step needs SMG's gRPC worker from an SGLang that has none."""
        version = program.version_in_metadata() if "--smg-grpc-mode" in step.argv else None
        if version and not _is_before_1(version):
            yield (
                f"SMG cannot stand in front of SGLang {version}. Since 1.0, SGLang has no gRPC worker for SMG, and "
                'SMG 1.13 does not speak its own protocol, sglang.api.v1. Use mode = "shadow", which tests SMG on '
                "the baseline's tokens, or give this arm a venv with SGLang 0.5."
            )


def _installed_version(arm: SglangArm) -> str | None:
    path = programs.find(_PROGRAM[0], arm.venv)
    return programs.Installed(path, {}).version_in_metadata() if path else None


def _is_before_1(version: str | None) -> bool:
    """An unknown version counts as the newest. So does 0.0, which is that of a checkout without its tags."""
    return bool(version and re.match(r"0\.[1-9]", version))


def _has_dp_attention(arm: SglangArm) -> bool:
    return bool(arm.dp_attention) or "--enable-dp-attention" in arm.engine_args


def _has_attention_groups(arm: SglangArm) -> bool:
    return _has_dp_attention(arm) or (size_in(arm.engine_args, *_ATTENTION_GROUPS) or 1) > 1


def _new_port(arm: SglangArm, place: Place) -> int:
    return place.new_port(*_DP_ATTENTION_PORTS) if _has_attention_groups(arm) else place.new_port()


def _named_jinja(template: Path | None) -> Path | None:
    """Return the template under a name that ends in .jinja, copying it if need be. SGLang reads any other as JSON."""
    if template is None or template.suffix == ".jinja":
        return template
    return cached_file("templates", ".jinja", template.read_text(encoding="utf-8"))


def _step(name: str, arm: SglangArm, place: Place, port: int, *mode: str) -> tuple[Step, tuple[str, ...]]:
    """Build the `sglang serve` process, and list the flags that a scripted run drops from it.

    `mode` holds the flags that make it a whole server or a gRPC worker.
    """
    argv = [*_PROGRAM, "--model-path", place.source, "--served-model-name", arm.model]
    argv += ["--host", LOOPBACK, "--port", str(port)]
    own_flags, dropped = arm.engine_args, []
    if place.scripted:
        argv += [*_cpu_flags(arm, _SCRIPTED_CACHE_TOKENS), *_SCRIPTED_FLAGS]
        groups = split_flags([*_gpu_flags(arm), *arm.engine_args])
        own_flags = tuple(word for group in groups if _OF_THE_FRONTEND.match(name_of(group)) for word in group)
        dropped = [group for group in groups if not _OF_THE_FRONTEND.match(name_of(group))]
    else:
        argv += _cpu_flags(arm, _CPU_CACHE_TOKENS) if arm.device == "cpu" else _gpu_flags(arm)
    if arm.max_model_len != "auto":
        argv += ["--context-length", arm.max_model_len]
    node = place.node
    if node.head_port:
        argv += ["--nnodes", str(arm.nodes), "--node-rank", str(node.rank)]
        argv += ["--dist-init-addr", f"{node.head_address}:{node.head_port}"]
    else:
        argv += ["--nccl-port", str(place.new_port())]

    # Without SGLANG_HOST_IP, SGLang finds its own address by connecting to a public one.
    environment = {"SGLANG_HOST_IP": node.address, "DO_NOT_TRACK": "1"}
    if arm.device == "cpu" or place.scripted:
        environment |= {
            "GLOO_SOCKET_IFNAME": "lo",
            # Ranks that meet in a file need no TCP store, which would listen on every interface.
            "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{place.scratch}/sglang-{port}",
            # /health would otherwise generate a token, and report a failure during each long prompt.
            "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0",
        }
    environment |= arm.env
    if place.scripted:
        environment |= _scripted_environment(arm, place, port, dropped)
    step = Step(name, (*argv, *mode, *own_flags), port, environment, package="sglang")
    return step, tuple(" ".join(group) for group in dropped)


def _scripted_environment(arm: SglangArm, place: Place, port: int, dropped: list[list[str]]) -> dict[str, str]:
    return plugin_environment(arm, place) | {
        "SGLANG_EXTERNAL_MODEL_PACKAGE": f"{PACKAGE}.sglang_models",
        # The cross-check's ticket reaches the scheduler as the request's id.
        "SGLANG_ENABLE_REQUEST_HEADER_OVERRIDES": "1",
        "OMP_NUM_THREADS": "1",
        sglang_entry.CONFIG_VARIABLE: f"{place.scratch}/sglang-{port}-model",
        sglang_entry.DROPPED_VARIABLE: json.dumps([word for group in dropped for word in group]),
    }


def _gpu_flags(arm: SglangArm) -> list[str]:
    flags = ["--tensor-parallel-size", str(arm.tp)]
    if arm.ep > 1:
        flags += ["--ep-size", str(arm.ep)]
    if arm.attention_groups:
        if _is_before_1(_installed_version(arm)):
            flags += ["--data-parallel-size", str(arm.attention_groups), "--enable-dp-attention"]
        else:
            flags += [_ATTENTION_GROUPS[0], str(arm.attention_groups)]
    # SGLang works its own default out from the GPU, so vLLM's is not forced on it.
    if "gpu_memory_utilization" in arm.model_fields_set:
        flags += ["--mem-fraction-static", str(arm.gpu_memory_utilization)]
    return flags


def _cpu_flags(arm: SglangArm, cache_tokens: int) -> list[str]:
    """Flags that work on any CPU, with SGLang's usual build. Its cache would otherwise fill most of the host's RAM."""
    context = int(arm.max_model_len) if arm.max_model_len.isdecimal() else 0
    flags = ["--device", "cpu", "--dtype", "float32", "--attention-backend", "torch_native"]
    flags += ["--max-total-tokens", str(max(context, cache_tokens)), "--max-running-requests", "16"]
    flags += ["--disable-overlap-schedule", "--sleep-on-idle", "--watchdog-timeout", str(CPU_BATCH_SECONDS)]
    return flags


class SglangIds:
    """The `TokenRequest` that asks SGLang for the ids, and takes them out of its answer again."""

    def __init__(self, body: bytes) -> None:
        request = json.loads(body)
        self._unasked = [name for name, field in _ASKED_BY.items() if not request.get(field)]
        self.body = body
        self.headers: Mapping[str, str] = _IDS_HEADERS

    def take(self, answer: bytes) -> tuple[bytes, TurnTokens | None]:
        """Take the ids from a whole reply, or from the event of a stream that holds them."""
        parts = answer.split(b"\n\n")
        place = next((place for place, part in enumerate(parts) if b'"sglext":' in part), None)
        if place is None:
            return answer, None
        completion = json.loads(parts[place].removeprefix(_DATA))
        extension = completion.pop("sglext") or {}
        prompt, outputs = extension.get("input_ids"), extension.get("output_ids") or []
        tokens = TurnTokens(array("I", prompt), array("I", outputs[0])) if prompt and len(outputs) == 1 else None
        if rest := {name: value for name, value in extension.items() if name not in self._unasked}:
            completion["sglext"] = rest
        if rest or completion["choices"]:
            start = _DATA if parts[place].startswith(_DATA) else b""
            parts[place] = start + json.dumps(completion, ensure_ascii=False, separators=(",", ":")).encode()
        else:
            del parts[place]
        return b"\n\n".join(parts), tokens
