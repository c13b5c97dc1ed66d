"""The generated model folder that takes the place of an arm's weights in a scripted run."""

import functools
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.errors import InputError
from pytest_abgate.host.places import cache_dir
from pytest_abgate.legs.schema import Arm
from pytest_abgate.models.family_choice import PLAIN, family_for, template_of
from pytest_abgate.models.files import RealFiles, needs_trust, real_files, small_files, trusts_code
from pytest_abgate.scripted.families import HARMONY
from pytest_abgate.scripted.family import Family
from pytest_abgate.scripted.folder import UnusableError, generated_card, model_folder, real_card


class StandIn(NamedTuple):
    """The generated model folder that takes the place of an arm's weights."""

    folder: Path
    notice: str | None
    """What the reports should say about the folder's tokenizer and chat template, if anything."""


def stand_in(arm: Arm) -> StandIn:
    """Write the arm's stand-in folder, or reuse it. It has the model's real small files where those can be used."""
    family = family_for(arm)
    real = real_files(arm)
    try:
        made = _stand_in(family, real, arm.template_text, cache_dir(), with_code=trusts_code(arm))
    except UnusableError as error:
        raise InputError(f"{arm.model}: {error}.") from None
    except OSError as error:
        raise InputError(f"cannot write the scripted model to {cache_dir()}: {error}. Set XDG_CACHE_HOME.") from None
    if family is PLAIN:
        cannot = "The chat template has no tool turns, so no call can be scripted. For calls, set script.family."
        return made._replace(notice=f"{cannot} {made.notice or ''}".strip())
    return made


@functools.cache
def _stand_in(family: Family, real: RealFiles, own: str | None, cache: Path, *, with_code: bool) -> StandIn:
    """Build the stand-in. `own` is the arm's `chat_template`, which takes the place of the real or generated one."""
    template = template_of(own, real.folder)
    if family is HARMONY:
        # Every release of the model has one vocabulary, so only its template is taken.
        return StandIn(model_folder(cache, family, generated_card(family, template)), None)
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
