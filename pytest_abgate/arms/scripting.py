"""The scripted model that stands in for an arm's weights: its family, and its tokenizer and chat template."""

import functools
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.arms import weights
from pytest_abgate.errors import InputError, suggest
from pytest_abgate.host.places import cache_dir
from pytest_abgate.legs.schema import Arm
from pytest_abgate.scripted.families import FAMILIES, family_of, harmony
from pytest_abgate.scripted.family import Family
from pytest_abgate.scripted.folder import UnusableError, generated_card, model_folder, real_card


class StandIn(NamedTuple):
    folder: Path
    notice: str | None


def family_for(arm: Arm) -> Family:
    """Whose markup the scripted model writes: `script.family`, or else the one that the model's id suggests."""
    if (name := arm.script.family) is not None:
        if name not in FAMILIES:
            raise InputError(f'script.family "{name}" is unknown. {suggest(name, FAMILIES)}')
        return FAMILIES[name]
    # No parser reads a scripted arm's markup, so any family will do for a model that has none.
    if family := family_of(arm.model) or (FAMILIES["qwen"] if arm.kind == "scripted" else None):
        return family
    raise InputError(f'the scripted model has no markup for "{arm.model}". Set script.family: {", ".join(FAMILIES)}.')


def stand_in(arm: Arm) -> StandIn:
    family = family_for(arm)
    wants_real = arm.script.tokenizer == "auto" and family is not harmony.FAMILY
    try:
        return _stand_in(family, (weights.staged(arm) or weights.cached_tokenizer(arm.model)) if wants_real else None)
    except UnusableError as error:
        raise InputError(f"{error}.") from None
    except OSError as error:
        raise InputError(f"cannot write the scripted model to {cache_dir()}: {error}. Set XDG_CACHE_HOME.") from None


@functools.cache
def _stand_in(family: Family, real: Path | None) -> StandIn:
    notice = None
    if real:
        try:
            folder = model_folder(cache_dir(), family, real_card(family, real), real)
        except UnusableError as error:
            notice = f"A generated tokenizer and chat template stand in for those of {real}: {error}."
        else:
            return StandIn(folder, f"The tokenizer and chat template are the real ones, from {real}.")
    return StandIn(model_folder(cache_dir(), family, generated_card(family)), notice)
