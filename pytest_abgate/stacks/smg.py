"""The `smg` kind: the SMG gateway in front of a gRPC worker, which is vLLM or SGLang."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from pytest_abgate.host import programs
from pytest_abgate.host.flags import flag, value_in
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.host.programs import Installed, own_program
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm
from pytest_abgate.stacks.engine import ENGINE_KEYS
from pytest_abgate.stacks.engines import ENGINES, GatewayArm, an_engine_or
from pytest_abgate.stacks.kind import Kind, Launch, Place, Step, grpc_url, local_url
from pytest_abgate.stacks.scripting import builtin_worker, harmony_environment, has_builtin_worker, through_mailbox

_PARSER_FLAGS = {"tool_parser": "--tool-call-parser", "reasoning_parser": "--reasoning-parser"}
PLAYBACK_TREE_TOKENS = 1 << 20
"""The prompt tokens that SMG remembers in a cross-check. It has only one worker, and its default takes 600 MB."""


class SmgArm(GatewayArm):
    """The keys of an `smg` arm."""

    gateway_args: v.Arguments = ()
    gateway_command: v.Arguments = Field(("smg", "launch"), min_length=1)
    scripted_worker: Annotated[str, an_engine_or("auto", "builtin")] = "auto"


class Smg(Kind[SmgArm]):
    """The kind that starts a gRPC worker, and then SMG in front of it."""

    name = "smg"
    keys = SmgArm
    uses = ENGINE_KEYS
    loads_weights = True
    spans_nodes = True

    def engine_alone(self, arm: SmgArm) -> tuple[Kind[Any], Arm]:
        return ENGINES[arm.engine].engine_alone(arm)

    def launch(self, arm: SmgArm, place: Place) -> Launch:
        worker = _worker(arm, place)
        if place.mailbox and not place.playback:
            worker = _behind_relay(worker, place.new_port(), place.mailbox)
        port = place.new_port()
        command = arm.gateway_command
        if len(command) == 1 and Path(command[0]).name == "smg":
            command += ("launch",)
        argv = (*command, "--model-path", place.source, "--worker-urls", worker.url)
        argv += ("--host", LOOPBACK, "--port", str(port))
        # The metrics port otherwise listens everywhere, and collides between runs.
        argv += ("--prometheus-host", LOOPBACK, "--prometheus-port", str(place.new_port()))
        argv += flag("--tool-call-parser", arm.tool_parser)
        argv += flag("--reasoning-parser", arm.reasoning_parser)
        argv += flag("--chat-template", arm.chat_template)
        if arm.device == "cpu":
            # SGLang's worker fails SMG's checks for as long as it reads a prompt, which can take minutes on a CPU.
            argv += ("--disable-health-check",)
        if place.playback and value_in((*command, *arm.gateway_args), "--max-tree-size") is None:
            argv += ("--max-tree-size", str(PLAYBACK_TREE_TOKENS))
        argv += ("--shutdown-grace-period-secs", "0", *arm.gateway_args)
        # SMG answers /health before it has a worker. It notices a late worker only after 30 s, so it starts second.
        package = "smg" if Path(command[0]).name == "smg" else None
        environment = harmony_environment(place) | arm.env
        gateway = Step("smg", argv, port, environment, ready_path="/readiness", package=package, is_gateway=True)
        return Launch(local_url(port), (*worker.steps, gateway), worker.dropped, through_mailbox(place.mailbox))

    def cannot_record(self, arm: SmgArm) -> str | None:
        if has_builtin_worker():
            return None
        return "SMG's token ids need smg-grpc-proto beside pytest. Install our grpc extra"

    def cannot_play_back(self, arm: SmgArm) -> str | None:
        return self.cannot_record(arm)

    def parsers(self, step: Step, program: Installed) -> Mapping[str, list[str]]:
        usage = (program.ask("launch", "--help") if step.package == "smg" else None) or ""
        found = {key: re.search(rf"{name}\s+\{{([^}}]+)\}}", usage) for key, name in _PARSER_FLAGS.items()}
        return {key: choices[1].split(",") for key, choices in found.items() if choices}


def _worker(arm: SmgArm, place: Place) -> Launch:
    """Plan the worker behind SMG: the arm's engine, or the built-in worker where a scripted run allows that."""
    if place.playback or (place.scripted and _takes_the_builtin_worker(arm, place)):
        return builtin_worker(arm, place)
    return ENGINES[arm.engine].grpc_worker(arm, place)


def _takes_the_builtin_worker(arm: SmgArm, place: Place) -> bool:
    if arm.scripted_worker != "auto":
        return arm.scripted_worker == "builtin"
    # A scripted run with SGLang behind SMG also works on a host that lacks SGLang.
    return place.frontend_only or (arm.engine == "sglang" and not programs.find("sglang", arm.venv))


def _behind_relay(worker: Launch, port: int, mailbox: str) -> Launch:
    """Put the relay that reports each turn's token ids in front of a worker."""
    argv = own_program("stacks.smg_relay", worker.url, "--port", str(port), "--mailbox", mailbox)
    relay = Step("relay", argv, port, relays=(grpc_url(port), worker.url))
    return Launch(grpc_url(port), (*worker.steps, relay), worker.dropped)
