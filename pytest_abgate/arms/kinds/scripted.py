"""The built-in stand-in model, behind a faultless frontend."""

from pytest_abgate.arms.engine import script_environment
from pytest_abgate.arms.kind import Kind, Launch, Place, Step, local_url, own_program
from pytest_abgate.errors import InputError, suggest
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Arm
from pytest_abgate.scripted.families import FAMILIES, family_of
from pytest_abgate.scripted.family import Family


class ScriptedArm(Arm):
    model: v.Word = "scripted"


class Scripted(Kind[ScriptedArm]):
    name = "scripted"
    keys = ScriptedArm

    def launch(self, arm: ScriptedArm, place: Place) -> Launch:
        port = place.new_port()
        # No parser reads this arm's markup, so any family will do for a model that has none.
        family = family_for(arm, FAMILIES["qwen"])
        options = ("--served-model-name", arm.model, "--family", family.name, "--port", str(port))
        step = Step("scripted", own_program("scripted.server", *options), port, script_environment(arm))
        return Launch(local_url(port), (step,))


def family_for(arm: Arm, fallback: Family | None = None) -> Family:
    """Whose markup the scripted model writes: `script.family`, or else the one that the model's id suggests."""
    if (name := arm.script.family) is not None:
        if name not in FAMILIES:
            raise InputError(f'script.family "{name}" is unknown. {suggest(name, FAMILIES)}')
        return FAMILIES[name]
    if family := family_of(arm.model) or fallback:
        return family
    raise InputError(f'the scripted model has no markup for "{arm.model}". Set script.family: {", ".join(FAMILIES)}.')
