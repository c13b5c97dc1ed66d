"""The `scripted` kind: the built-in stand-in model, behind a faultless frontend."""

from pytest_abgate.arms.family_choice import family_for
from pytest_abgate.arms.kind import Kind, Launch, Place, Step, local_url, own_program
from pytest_abgate.arms.scripting import script_environment
from pytest_abgate.arms.tickets import through_mailbox
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm
from pytest_abgate.scripted import mailbox
from pytest_abgate.scripted.families import HARMONY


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
        environment = script_environment(arm, place)
        if place.mailbox:
            environment[mailbox.VARIABLE] = place.mailbox
        step = Step("scripted", argv, port, environment)
        return Launch(local_url(port), (step,), tokens=through_mailbox(place.mailbox))

    def cannot_record(self, arm: ScriptedArm) -> str | None:
        return "a scripted arm cannot render harmony's prompts" if family_for(arm) is HARMONY else None

    def cannot_play_back(self, arm: ScriptedArm) -> str | None:
        return self.cannot_record(arm)
