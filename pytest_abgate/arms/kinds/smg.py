"""SMG in front of a gRPC worker: vLLM, or SGLang."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from pytest_abgate.arms.engine import (
    engine_environment,
    flag,
    frontend_environment,
    script_environment,
    serve_command,
    vllm_gpus,
)
from pytest_abgate.arms.kind import Kind, Launch, Place, Step, local_url, own_program
from pytest_abgate.arms.sglang import SglangArm, sglang_step
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.host.programs import Installed
from pytest_abgate.legs import values as v

_PARSER_FLAGS = {"tool_parser": "--tool-call-parser", "reasoning_parser": "--reasoning-parser"}


class SmgArm(SglangArm):
    engine: Literal["vllm", "sglang"] = "vllm"
    gateway_args: v.Arguments = ()
    gateway_command: v.Arguments = Field(("smg", "launch"), min_length=1)
    scripted_worker: Literal["auto", "vllm", "builtin"] = "auto"

    @model_validator(mode="after")
    def _keys_fit_the_engine(self) -> Self:
        if self.engine == "vllm" and (self.ep > 1 or self.dp_attention):
            raise ValueError('has ep or dp_attention, which are SGLang\'s. Add engine = "sglang", or use engine_args')
        return self

    @property
    def gpus_needed(self) -> int:
        return vllm_gpus(self) if self.engine == "vllm" else super().gpus_needed


class Smg(Kind[SmgArm]):
    name = "smg"
    keys = SmgArm
    loads_weights = True
    spans_nodes = True

    def launch(self, arm: SmgArm, place: Place) -> Launch:
        worker, dropped = _worker(arm, place)
        port = place.new_port()
        command = arm.gateway_command
        if len(command) == 1 and Path(command[0]).name == "smg":
            command += ("launch",)
        argv = (
            *(*command, "--model-path", place.source, "--worker-urls", f"grpc://{LOOPBACK}:{worker.port}"),
            *("--host", LOOPBACK, "--port", str(port)),
            # The metrics port otherwise listens everywhere, and collides between runs.
            *("--prometheus-host", LOOPBACK, "--prometheus-port", str(place.new_port())),
            *flag("--tool-call-parser", arm.tool_parser),
            *flag("--reasoning-parser", arm.reasoning_parser),
            *("--shutdown-grace-period-secs", "0", *arm.gateway_args),
        )
        # SMG answers /health before it has a worker. It notices a late worker only after 30 s, so it starts second.
        package = "smg" if Path(command[0]).name == "smg" else None
        gateway = Step(
            "smg", argv, port, arm.env | frontend_environment(place), ready_path="/readiness", package=package
        )
        return Launch(local_url(port), (worker, gateway), dropped)

    def parsers(self, step: Step, program: Installed) -> Mapping[str, list[str]]:
        usage = (program.ask("launch", "--help") if step.package == "smg" else None) or ""
        found = {key: re.search(rf"{name}\s+\{{([^}}]+)\}}", usage) for key, name in _PARSER_FLAGS.items()}
        return {key: choices[1].split(",") for key, choices in found.items() if choices}


def _worker(arm: SmgArm, place: Place) -> tuple[Step, tuple[str, ...]]:
    port = place.new_port()
    builtin = arm.scripted_worker == "builtin" or (arm.scripted_worker == "auto" and place.frontend_only)
    if place.scripted and (builtin or arm.engine == "sglang"):
        argv = own_program("scripted.grpc_worker", place.source, "--served-model-name", arm.model, "--port", str(port))
        return Step("worker", argv, port, script_environment(arm)), ()
    if arm.engine == "sglang":
        # The sidecar would take the next port, which may be someone else's.
        mode = ("--smg-grpc-mode", "--smg-http-sidecar-port", str(place.new_port()))
        step = sglang_step("worker", arm, place, port, *mode)
        return dataclasses.replace(step, env={"SMG_SGLANG_SERVICER_WARMUP": "off", **step.env}), ()
    command, dropped = serve_command(arm, place, port, *["--grpc"] * (place.node.rank == 0))
    # The worker otherwise opens a ZMQ publisher on every interface, whatever --host says.
    environment = engine_environment(arm, place) | {"SMG_VLLM_SERVICER_KV_EVENTS": "0"}
    # Its own warm-up loads the engine for up to 300 s after SMG has begun to route to it, and the baseline has none.
    environment.setdefault("SMG_VLLM_SERVICER_WARMUP", "off")
    return Step("worker", command, port, environment, package="vllm"), dropped
