"""Chooses the family whose markup the scripted model writes for an arm."""

import functools
from pathlib import Path

from pytest_abgate.arms.family_file import read_family
from pytest_abgate.arms.real_files import real_files
from pytest_abgate.errors import InputError, suggest
from pytest_abgate.legs.schema import Arm
from pytest_abgate.scripted.card_making import GENERATED_NAMES
from pytest_abgate.scripted.derivation import NotDerivableError, derive
from pytest_abgate.scripted.families import FAMILIES, HARMONY, family_of
from pytest_abgate.scripted.family import Family
from pytest_abgate.scripted.model_facts import chat_template_in, special_tokens


def family_for(arm: Arm) -> Family:
    """Take `script.family`, or else derive the family from the real chat template, or else know it by the id."""
    if arm.script.family is not None:
        return _named(arm.script.family)
    known = family_of(arm.model)
    if known is HARMONY:
        return known
    real = real_files(arm)
    try:
        return _derived(arm.template_text, real.folder)
    except NotDerivableError as error:
        why = real.problem if real.problem and not arm.template_text else str(error)
    # No parser reads a scripted arm's markup, so any family will do for a model that has none.
    if known or arm.kind == "scripted":
        return known or FAMILIES["qwen"]
    raise InputError(
        f'the scripted model has no markup for "{arm.model}": {why}. Give it a chat_template that renders calls, or '
        f"set script.family to a family's TOML file or to one of {', '.join(FAMILIES)}."
    )


def template_of(own: str | None, real: Path | None) -> str | None:
    """The arm's own chat template, or else the one in the real model's folder."""
    try:
        return own or (chat_template_in(real) if real else None)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"the chat template in {real} cannot be read: {error}.") from None


@functools.cache
def _named(name: str) -> Family:
    if name.endswith(".toml"):
        return read_family(Path(name))
    if name not in FAMILIES:
        raise InputError(f'script.family "{name}" is no built-in family and no .toml file. {suggest(name, FAMILIES)}')
    return FAMILIES[name]


@functools.cache
def _derived(own: str | None, real: Path | None) -> Family:
    if (template := template_of(own, real)) is None:
        raise NotDerivableError("its id is unknown, and no chat template of it is at hand")
    try:
        names = special_tokens(real) if real else {}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"tokenizer_config.json in {real} cannot be read: {error}.") from None
    try:
        return derive(template, names or GENERATED_NAMES)
    except NotDerivableError as error:
        raise NotDerivableError(f"its chat template gives no family, since {error}") from None
