"""The `command` kind: any server that speaks Chat Completions at `/v1` on the port that it is given."""

import re
from typing import Self

from pydantic import field_validator, model_validator

from pytest_abgate.arms.kind import Kind, Launch, Place, Step, local_url
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm


class CommandArm(Arm):
    """The keys of a `command` arm."""

    command: v.Arguments
    ready_path: v.Word | None = None
    stop_command: v.Arguments = ()
    chat_template: v.ChatTemplate | None = None

    @field_validator("command")
    @classmethod
    def _not_empty(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        if not command:
            raise ValueError('is empty. Write it like ["my-server", "--port", "{port}"]')
        return command

    @model_validator(mode="after")
    def _template_is_passed_on(self) -> Self:
        placed = any("{chat_template}" in text for text in (*self.command, *self.env.values()))
        if self.chat_template and not placed:
            raise ValueError("has a chat_template that its server would never get. Put {chat_template} in its command")
        return self


class Command(Kind[CommandArm]):
    """The kind that runs the leg's own command, with placeholders such as `{port}` filled in."""

    name = "command"
    keys = CommandArm
    spans_nodes = True

    def launch(self, arm: CommandArm, place: Place) -> Launch:
        port, node = place.new_port(), place.node
        values = {"port": str(port), "model": arm.model, "gpus": ",".join(place.gpus), "tp": str(arm.tp)}
        values |= {"device": arm.device, "chat_template": str(arm.chat_template or "")}
        values |= {"nodes": str(arm.nodes), "node_rank": str(node.rank), "node_addr": node.address}
        values |= {"head_addr": node.head_address, "head_port": str(node.head_port or place.new_port())}

        def fill(text: str) -> str:
            # Not str.format: arguments often hold JSON.
            return re.sub(r"(?<!\$)\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)

        step = Step(
            name="command",
            argv=tuple(map(fill, arm.command)),
            port=port,
            env={name: fill(value) for name, value in arm.env.items()},
            ready_path=f"/{arm.ready_path.lstrip('/')}" if arm.ready_path else None,
            stop_command=tuple(map(fill, arm.stop_command)),
        )
        return Launch(local_url(port), (step,))
