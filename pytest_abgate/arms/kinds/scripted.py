"""The `scripted` kind: the built-in stand-in model, behind a faultless frontend."""

from pytest_abgate.arms.kind import Kind, Launch, Place, Step, local_url, own_program
from pytest_abgate.arms.scripting import script_environment
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm


class ScriptedArm(Arm):
    """The keys of a `scripted` arm, which needs no `model`."""

    model: v.Word = "scripted"
    chat_template: v.ChatTemplate | None = None


class Scripted(Kind[ScriptedArm]):
    """The kind that starts our own server for the scripted model."""

    name = "scripted"
    keys = ScriptedArm
    always_scripted = True

    def launch(self, arm: ScriptedArm, place: Place) -> Launch:
        port = place.new_port()
        argv = own_program("scripted.server", place.source, "--served-model-name", arm.model, "--port", str(port))
        return Launch(local_url(port), (Step("scripted", argv, port, script_environment(arm)),))
