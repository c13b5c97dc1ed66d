"""The scripted model that stands in for an arm's weights: its family, and its tokenizer and chat template."""

import functools
import importlib.util
import json
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.arms import weights
from pytest_abgate.arms.kind import Launch, Place, Step, grpc_url, own_program
from pytest_abgate.errors import InputError, suggest
from pytest_abgate.host.places import cache_dir
from pytest_abgate.legs.schema import Arm
from pytest_abgate.scripted import mailbox, o200k
from pytest_abgate.scripted.agent import SETTINGS_VARIABLE
from pytest_abgate.scripted.families import FAMILIES, family_of, harmony
from pytest_abgate.scripted.family import Family
from pytest_abgate.scripted.folder import UnusableError, generated_card, model_folder, real_card


class StandIn(NamedTuple):
    """The generated model folder that takes the place of an arm's weights."""

    folder: Path
    notice: str | None
    """What the reports should say about the folder's tokenizer and chat template, if anything."""


def family_for(arm: Arm) -> Family:
    """The family whose markup the scripted model writes: `script.family`, or else a guess from the model's id."""
    if (name := arm.script.family) is not None:
        if name not in FAMILIES:
            raise InputError(f'script.family "{name}" is unknown. {suggest(name, FAMILIES)}')
        return FAMILIES[name]
    if family := family_of(arm.model):
        return family
    # No parser reads a scripted arm's markup, so any family will do for a model that has none.
    if arm.kind == "scripted":
        return FAMILIES["qwen"]
    raise InputError(f'the scripted model has no markup for "{arm.model}". Set script.family: {", ".join(FAMILIES)}.')


def stand_in(arm: Arm) -> StandIn:
    """Write the arm's stand-in folder, or reuse it. It has the model's real tokenizer where that can be used."""
    family = family_for(arm)
    real = None
    if arm.script.tokenizer == "auto" and family is not harmony.FAMILY:
        real = weights.tokenizer_folder(arm)
    try:
        return _stand_in(family, real, arm.template_text)
    except UnusableError as error:
        raise InputError(f"{error}.") from None
    except OSError as error:
        raise InputError(f"cannot write the scripted model to {cache_dir()}: {error}. Set XDG_CACHE_HOME.") from None


@functools.cache
def _stand_in(family: Family, real: Path | None, template: str | None) -> StandIn:
    """Build the stand-in, from the tokenizer in the folder `real` if there is one.

    `template` is the arm's own `chat_template`, which takes the place of the real or the generated template.
    """
    parts = "tokenizer" if template else "tokenizer and chat template"
    notice = None
    if real:
        try:
            folder = model_folder(cache_dir(), family, real_card(family, real, template), real)
        except UnusableError as error:
            notice = f"A generated {parts} had to stand in for what {real} holds: {error}."
        else:
            verb = "is the real one" if template else "are the real ones"
            return StandIn(folder, f"The {parts} {verb}, from {real}.")
    return StandIn(model_folder(cache_dir(), family, generated_card(family, template)), notice)


def script_environment(arm: Arm, place: Place) -> dict[str, str]:
    """The variables of a scripted engine, which tell it the arm's `script` table, or where to find recorded outputs."""
    if place.playback:
        return {**arm.env, mailbox.VARIABLE: place.mailbox or ""}
    return {**arm.env, SETTINGS_VARIABLE: json.dumps(arm.script.model_dump(exclude={"family", "tokenizer"}))}


def frontend_environment(place: Place) -> dict[str, str]:
    """The variables that make a frontend read harmony's vocabulary from the generated folder.

    A scripted run downloads nothing, so the frontend must not fetch that file. Other runs need no variables.
    """
    has_vocabulary = place.scripted and Path(place.source, o200k.FILE).exists()
    return {o200k.FOLDER_VARIABLE: place.source} if has_vocabulary else {}


def builtin_worker(arm: Arm, place: Place) -> Launch:
    """Plan the launch of the scripted model as a small gRPC worker, which starts far sooner than an engine."""
    port = place.new_port()
    argv = own_program("scripted.grpc_worker", place.source, "--served-model-name", arm.model, "--port", str(port))
    return Launch(grpc_url(port), (Step("worker", argv, port, script_environment(arm, place)),))


def has_builtin_worker() -> bool:
    """Whether the gRPC stubs that the built-in worker and the relay need are installed."""
    return importlib.util.find_spec("smg_grpc_proto") is not None
