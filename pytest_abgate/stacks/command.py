"""The `command` kind: any server that speaks Chat Completions at `/v1` on the port that it is given."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import field_validator, model_validator

from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm
from pytest_abgate.stacks.engine import ENGINE_KEYS
from pytest_abgate.stacks.engines import ENGINES, an_engine_or
from pytest_abgate.stacks.kind import Kind, Launch, Place, Step, local_url
from pytest_abgate.stacks.plain import ScriptedArm, ScriptedKind
from pytest_abgate.stacks.scripting import harmony_environment

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_ENGINE_PLACEHOLDERS = ("{engine_url}", "{engine_port}")


class CommandArm(Arm):
    """The keys of a `command` arm."""

    command: v.Arguments
    ready_path: v.Word | None = None
    stop_command: v.Arguments = ()
    chat_template: v.ChatTemplate | None = None
    ep: v.Positive | None = None
    dp_attention: bool | v.Positive = False
    engine: Annotated[str, an_engine_or("scripted")] | None = None
    """A server that we start first, and in front of which the command stands."""

    @model_validator(mode="before")
    @classmethod
    def _an_engine_needs_gpus(cls, table: Any) -> Any:
        return {"gpus": "auto", **table} if isinstance(table, dict) and table.get("engine") in list(ENGINES) else table

    @field_validator("command")
    @classmethod
    def _not_empty(cls, command: tuple[str, ...]) -> tuple[str, ...]:
        if not command:
            raise ValueError('is empty. Write it like ["my-server", "--port", "{port}"]')
        return command

    @model_validator(mode="after")
    def _placeholders_fit(self) -> Self:
        texts = " ".join((*self.command, *self.env.values()))
        names_the_engine = any(each in texts for each in _ENGINE_PLACEHOLDERS)
        if self.engine and not names_the_engine:
            raise ValueError("has an engine that its server would never find. Put {engine_url} in its command or env")
        if names_the_engine and not self.engine:
            raise ValueError('names an engine in its command, but has none. Add engine = "vllm"')
        if self.chat_template and not self.engine and "{chat_template}" not in texts:
            raise ValueError("has a chat_template that its server would never get. Put {chat_template} in its command")
        return self

    @property
    def gpus_needed(self) -> int:
        if self.engine in ENGINES:
            return int(self.keys_for(ENGINES[self.engine].keys).gpus_needed)
        return super().gpus_needed

    def keys_for(self, table: type[Arm]) -> Any:
        """The keys for the engine behind the command. The variables that hold placeholders are the command's alone."""
        given = {key: getattr(self, key) for key in self.model_fields_set & table.model_fields.keys()}
        given["env"] = {name: value for name, value in self.env.items() if not _PLACEHOLDER.search(value)}
        return table.model_construct(**given)


class Command(Kind[CommandArm]):
    """The kind that runs the leg's own command, with placeholders such as `{port}` filled in."""

    name = "command"
    keys = CommandArm
    spans_nodes = True

    def for_arm(self, arm: CommandArm) -> Kind[Any]:
        if arm.engine is None:
            return self
        return BeforeTheScriptedModel() if arm.engine == "scripted" else BeforeAnEngine()

    def launch(self, arm: CommandArm, place: Place) -> Launch:
        return _launch(arm, place, {}, is_gateway=not place.gpus and arm.device != "cpu" and arm.nodes == 1)


class BeforeAnEngine(Command):
    """A command in front of an engine's own HTTP server, which gets the arm's parsers."""

    uses = ENGINE_KEYS
    loads_weights = True

    def engine_alone(self, arm: CommandArm) -> tuple[Kind[Any], Arm]:
        engine = ENGINES[str(arm.engine)]
        return engine.engine_alone(arm.keys_for(engine.keys))

    def launch(self, arm: CommandArm, place: Place) -> Launch:
        engine = ENGINES[str(arm.engine)]
        return _in_front_of(engine.launch(arm.keys_for(engine.keys), place), arm, place)


class BeforeTheScriptedModel(Command):
    """A command in front of the scripted model's faultless frontend."""

    always_scripted = True
    token_api = None

    def launch(self, arm: CommandArm, place: Place) -> Launch:
        return _in_front_of(ScriptedKind().launch(arm.keys_for(ScriptedArm), place), arm, place)


def _in_front_of(engine: Launch, arm: CommandArm, place: Place) -> Launch:
    values = {"engine_url": engine.url, "engine_port": str(engine.steps[-1].port)}
    own = _launch(arm, place, values, is_gateway=True)
    return dataclasses.replace(own, steps=(*engine.steps, *own.steps), dropped=engine.dropped)


def _launch(arm: CommandArm, place: Place, more: Mapping[str, str], *, is_gateway: bool) -> Launch:
    port, node = place.new_port(), place.node
    values = {"port": str(port), "model": arm.model, "gpus": ",".join(place.gpus), "tp": str(arm.tp), **more}
    values |= {"device": arm.device, "chat_template": str(arm.chat_template or "")}
    values |= {"ep": str(arm.ep or 1), "dp_attention": str(arm.dp_attention).lower()}
    values |= {"nodes": str(arm.nodes), "node_rank": str(node.rank), "node_addr": node.address}
    values |= {"head_addr": node.head_address, "head_port": str(node.head_port or place.new_port())}
    values["spare_port"] = str(place.new_port())

    def fill(text: str) -> str:
        # Not str.format: arguments often hold JSON.
        return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)

    step = Step(
        name="command",
        argv=tuple(map(fill, arm.command)),
        port=port,
        env=harmony_environment(place) | {name: fill(value) for name, value in arm.env.items()},
        ready_path=f"/{arm.ready_path.lstrip('/')}" if arm.ready_path else None,
        stop_command=tuple(map(fill, arm.stop_command)),
        is_gateway=is_gateway,
    )
    return Launch(local_url(port), (step,))
