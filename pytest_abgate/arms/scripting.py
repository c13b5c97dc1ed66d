"""The scripted model that stands in for an arm's weights: its folder, and the variables that it runs with."""

import functools
import importlib.util
import json
import os
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.arms import harmony_vocabulary
from pytest_abgate.arms.family_choice import family_for, template_of
from pytest_abgate.arms.flags import flag, value_in
from pytest_abgate.arms.kind import Launch, Place, Step, grpc_url, own_program
from pytest_abgate.arms.model_files import needs_trust, small_files, trusts_code
from pytest_abgate.arms.real_files import RealFiles, real_files
from pytest_abgate.errors import InputError
from pytest_abgate.host.places import cache_dir
from pytest_abgate.legs.schema import Arm
from pytest_abgate.scripted import mailbox
from pytest_abgate.scripted.agent import SETTINGS_VARIABLE
from pytest_abgate.scripted.card_making import UnusableError, generated_card, real_card
from pytest_abgate.scripted.families import HARMONY
from pytest_abgate.scripted.family import Family
from pytest_abgate.scripted.folder import PLUGIN, model_folder


class StandIn(NamedTuple):
    """The generated model folder that takes the place of an arm's weights."""

    folder: Path
    notice: str | None
    """What the reports should say about the folder's tokenizer and chat template, if anything."""


def stand_in(arm: Arm) -> StandIn:
    """Write the arm's stand-in folder, or reuse it. It has the model's real small files where those can be used."""
    family = family_for(arm)
    real = RealFiles() if family is HARMONY else real_files(arm)
    try:
        return _stand_in(family, real, arm.template_text, cache_dir(), with_code=trusts_code(arm))
    except UnusableError as error:
        raise InputError(f"{arm.model}: {error}.") from None
    except OSError as error:
        raise InputError(f"cannot write the scripted model to {cache_dir()}: {error}. Set XDG_CACHE_HOME.") from None


@functools.cache
def _stand_in(family: Family, real: RealFiles, own: str | None, cache: Path, *, with_code: bool) -> StandIn:
    """Build the stand-in. `own` is the arm's `chat_template`, which takes the place of the real or generated one."""
    template = template_of(own, real.folder)
    parts, notice = "tokenizer and chat template" if template and not own else "tokenizer", None
    if real.folder:
        files = {name: data for name, data in small_files(real.folder).items() if with_code or not needs_trust(name)}
        try:
            folder = model_folder(cache, family, real_card(family, real.folder, template), files)
        except (UnusableError, ValueError) as error:
            # A family that comes from the real template needs that template's prompts.
            template = template if "template" in (family.origin or ()) else own
            parts = "tokenizer" if template else "tokenizer and chat template"
            notice = f"A generated {parts} had to stand in for what {real.folder} holds: {error}."
        else:
            verb = "is the real one" if parts == "tokenizer" else "are the real ones"
            return StandIn(folder, f"The {parts} {verb}, from {real.folder}.")
    elif real.problem:
        notice = f"Generated files stand in for the model's own, since {real.problem}."
    return StandIn(model_folder(cache, family, generated_card(family, template)), notice)


def script_environment(arm: Arm, place: Place) -> dict[str, str]:
    """The variables of a scripted engine, which tell it the arm's `script` table, or where to find recorded outputs."""
    if place.playback:
        return {**arm.env, mailbox.VARIABLE: place.mailbox or ""}
    return {**arm.env, SETTINGS_VARIABLE: json.dumps(arm.script.model_dump(exclude={"family", "tokenizer"}))}


def plugin_environment(arm: Arm, place: Place) -> dict[str, str]:
    """The variables with which a program in another environment imports the scripted model from the model's folder."""
    search_path = os.pathsep.join(filter(None, (f"{place.source}/{PLUGIN}", arm.env.get("PYTHONPATH"))))
    own = {"PYTHONPATH": search_path, "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    return harmony_vocabulary.from_the_model(place) | script_environment(arm, place) | own


def builtin_worker(arm: Arm, place: Place) -> Launch:
    """Plan the launch of the scripted model as a small gRPC worker, which starts far sooner than an engine."""
    port = place.new_port()
    argv = own_program("scripted.grpc_worker", place.source, "--served-model-name", arm.model, "--port", str(port))
    for name in ("--reasoning-parser", "--generation-config", "--override-generation-config"):
        argv += flag(name, value_in(arm.engine_args, name))
    if value_in(arm.engine_args, "--sampling-defaults") == "openai":  # SGLang's way to ignore the model's own.
        argv += ("--generation-config", "vllm")
    return Launch(grpc_url(port), (Step("worker", argv, port, script_environment(arm, place)),))


def has_builtin_worker() -> bool:
    """Whether the gRPC stubs that the built-in worker and the relay need are installed."""
    return importlib.util.find_spec("smg_grpc_proto") is not None
