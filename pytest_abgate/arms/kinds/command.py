"""Any server that speaks Chat Completions at `/v1` on the port that it is given."""

import re

from pydantic import field_validator

from pytest_abgate.arms.kind import Kind, Launch, Place, Step, local_url
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm


class CommandArm(Arm):
    command: v.Arguments
    ready_path: v.Word | None = None
    stop_command: v.Arguments = ()

    @field_validator("command")
    @classmethod
    def _not_empty(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        if not command:
            raise ValueError('is empty. Write it like ["my-server", "--port", "{port}"]')
        return command


class Command(Kind[CommandArm]):
    name = "command"
    keys = CommandArm
    spans_nodes = True

    def launch(self, arm: CommandArm, place: Place) -> Launch:
        port, node = place.new_port(), place.node
        values = {"port": str(port), "model": arm.model, "gpus": ",".join(place.gpus), "tp": str(arm.tp)}
        values |= {"nodes": str(arm.nodes), "node_rank": str(node.rank), "node_addr": node.address}
        values |= {"head_addr": node.head_address, "head_port": str(node.head_port or place.new_port())}

        def fill(text: str) -> str:
            # Not str.format: arguments often hold JSON.
            return re.sub(r"(?<!\$)\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)

        devices = {"CUDA_VISIBLE_DEVICES": values["gpus"]} if place.gpus else {}
        step = Step(
            name="command",
            argv=tuple(map(fill, arm.command)),
            port=port,
            env=devices | {name: fill(value) for name, value in arm.env.items()},
            ready_path=f"/{arm.ready_path.lstrip('/')}" if arm.ready_path else None,
            stop_command=tuple(map(fill, arm.stop_command)),
        )
        return Launch(local_url(port), (step,))
