"""The `dynamo` kind: NVIDIA Dynamo's frontend in front of one worker, which find each other through a folder."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from pytest_abgate.host.flags import flag, name_of, split_flags, value_in
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm
from pytest_abgate.scripted.folder import PACKAGE
from pytest_abgate.stacks.engine import ENGINE_KEYS
from pytest_abgate.stacks.engines import ENGINES, GatewayArm
from pytest_abgate.stacks.kind import Kind, Launch, Place, Step, local_url
from pytest_abgate.stacks.scripting import harmony_environment, plugin_environment

_DISTRIBUTION = "ai-dynamo"
_WITHOUT_SERVICES = ("--discovery-backend", "file", "--event-plane", "zmq")
"""By default, Dynamo needs etcd and NATS."""
_HOSTS = ("DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_EVENT_PLANE_HOST", "DYN_SYSTEM_HOST")
"""Each of these would otherwise be a public address, or every address."""


class DynamoArm(GatewayArm):
    """The keys of a `dynamo` arm."""

    gateway_args: v.Arguments = ()
    nodes: v.Positive = Field(1, le=1)


class Dynamo(Kind[DynamoArm]):
    """The kind that starts a Dynamo worker, and then Dynamo's frontend."""

    name = "dynamo"
    keys = DynamoArm
    uses = ENGINE_KEYS
    loads_weights = True

    def engine_alone(self, arm: DynamoArm) -> tuple[Kind[Any], Arm]:
        return ENGINES[arm.engine].engine_alone(arm)

    def launch(self, arm: DynamoArm, place: Place) -> Launch:
        port = place.new_port()
        shared = dict.fromkeys(_HOSTS, LOOPBACK) | harmony_environment(place)
        # Dynamo links an S3 client, which would ask the cloud's metadata service for credentials.
        shared |= {"DYN_FILE_KV": f"{place.scratch}/dynamo-{port}", "AWS_EC2_METADATA_DISABLED": "true"}
        argv: tuple[str, ...] = ("python", "-P", "-m", "dynamo.frontend", *_WITHOUT_SERVICES, "--enable-anthropic-api")
        argv += ("--http-host", LOOPBACK, "--http-port", str(port), *arm.gateway_args)
        frontend = Step("dynamo", argv, port, shared | arm.env, "/health", package=_DISTRIBUTION, is_gateway=True)
        groups = split_flags(arm.engine_args) if place.scripted else []
        dropped = tuple(" ".join(group) for group in groups if name_of(group) != "--reasoning-parser")
        return Launch(local_url(port), (_worker(arm, place, shared), frontend), dropped)


def _worker(arm: DynamoArm, place: Place, shared: Mapping[str, str]) -> Step:
    """Plan the worker. It names the parsers and the template, and the frontend applies them."""
    environment: Mapping[str, str]
    if place.scripted:
        argv: tuple[str, ...] = (f"{PACKAGE}.dynamo_worker", place.source, "--served-model-name", arm.model)
        argv += flag("--reasoning-parser", value_in(arm.engine_args, "--reasoning-parser"))
        environment = plugin_environment(arm, place)
    else:
        flags, environment = ENGINES[arm.engine].as_a_library(arm, place)
        argv = (f"dynamo.{arm.engine}", *_WITHOUT_SERVICES, *flags)
    argv += flag("--dyn-tool-call-parser", arm.tool_parser) + flag("--dyn-reasoning-parser", arm.reasoning_parser)
    argv += flag("--custom-jinja-template", arm.chat_template)
    port = place.new_port()
    # The worker opens this port once its engine is up.
    environment = {**shared, **environment, "DYN_TCP_RPC_PORT": str(port)}
    return Step("worker", ("python", "-P", "-m", *argv), port, environment, package=_DISTRIBUTION)
