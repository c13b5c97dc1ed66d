"""The kinds that run no outside program: a server at a `url`, the `scripted` model, and a `recorded` arm."""

from pydantic import ConfigDict

from pytest_abgate.host.programs import own_program
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm
from pytest_abgate.models.family_choice import family_for
from pytest_abgate.scripted import mailbox
from pytest_abgate.scripted.families import HARMONY
from pytest_abgate.stacks.kind import Kind, Launch, Place, Step, local_url
from pytest_abgate.stacks.scripting import script_environment, through_mailbox


class UrlArm(Arm):
    """The keys of a `url` arm."""

    url: v.Url

    @property
    def gpus_needed(self) -> int:
        return 0


class UrlKind(Kind[UrlArm]):
    """The kind that attaches to a running server."""

    name = "url"
    keys = UrlArm
    hosted = True

    def launch(self, arm: UrlArm, place: Place) -> Launch:
        return Launch(arm.url)


class ScriptedArm(Arm):
    """The keys of a `scripted` arm, which needs no `model`."""

    model: v.Word = "scripted"
    chat_template: v.ChatTemplate | None = None


class ScriptedKind(Kind[ScriptedArm]):
    """The kind that starts our own server for the scripted model."""

    name = "scripted"
    keys = ScriptedArm
    always_scripted = True
    token_api = None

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


class RecordedArm(Arm):
    """The keys of a `recorded` arm. It takes the place of any kind, so it ignores the keys that only that kind has."""

    model_config = ConfigDict(extra="ignore")

    model: v.Word = "recorded"
    run: v.Location | None = None

    @property
    def gpus_needed(self) -> int:
        return 0


class RecordedKind(Kind[RecordedArm]):
    """The kind that stands for an arm as it was in an earlier run."""

    name = "recorded"
    keys = RecordedArm
    is_recorded = True
    token_api = None

    def launch(self, arm: RecordedArm, place: Place) -> Launch:
        return Launch("")
