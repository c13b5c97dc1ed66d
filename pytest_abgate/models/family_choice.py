"""Chooses the family whose markup the scripted model writes: a built-in one, a derived one, or a user's file."""

import functools
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.legs import values as v
from pytest_abgate.legs.file import read_toml
from pytest_abgate.legs.schema import Arm, Table
from pytest_abgate.legs.validation import validate
from pytest_abgate.models.files import real_files
from pytest_abgate.scripted.cue import Output
from pytest_abgate.scripted.derivation import CALL, TEXT, NotDerivableError, NoToolTurnsError, derive
from pytest_abgate.scripted.families import FAMILIES, HARMONY, family_of
from pytest_abgate.scripted.family import Family, family_from
from pytest_abgate.scripted.folder import GENERATED_NAMES
from pytest_abgate.scripted.model_facts import chat_template_in, special_tokens

Token = Annotated[str, Field(min_length=1)]
Edits = dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,22}$")], tuple[v.Edit, ...]]


PLAIN = family_from("plain", {"calls": "{% for call in calls %}{{ call.name }}({{ call.arguments }}){% endfor %}"})
"""The family of a model whose chat template has no tool turns. It writes text, and no markup."""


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
        has_no_tool_turns = isinstance(error, NoToolTurnsError)
    # No parser reads a scripted arm's markup, so any family will do for a model that has none.
    if known or arm.kind == "scripted":
        return known or FAMILIES["qwen"]
    if has_no_tool_turns:
        return PLAIN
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
        return _read_family(Path(name))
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
        raise type(error)(f"its chat template gives no family, since {error}") from None


class MarkupTable(Table):
    """The `markup` table. Only the built-in families' patterns are used, but a copy of their files is valid."""

    call: str = ""
    call_bounds: tuple[tuple[str, str], ...] = ()
    call_opening: str = ""
    reasoning: str = ""
    end_token: str = ""
    value: str = ""


class FamilyTable(Table):
    """The keys of a family's file."""

    calls: Token
    answer: str = ""
    think: tuple[Token, Token] | None = None
    after_think: str = ""
    think_in_prompt: bool = False
    always_thinks: bool = False
    tokens: tuple[Token, ...] = ()
    ends: Annotated[tuple[Token, ...], Field(max_length=2)] = ()
    turn_marker: str = ""
    spellings: Edits = {}
    slips: Edits = {}
    json_spellings: Edits = {}
    matches: v.Text = ""
    markup: MarkupTable = MarkupTable()


def _read_family(path: Path) -> Family:
    """Read and try out a family. Its name is that of its file."""
    raw = read_toml(path, str(path))
    try:
        table = validate(FamilyTable, raw, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    family = family_from(path.name, table.model_dump(mode="json", exclude_none=True))
    for output in (Output(calls=(CALL,)), Output(text=TEXT)):
        if obstacle := family.obstacle_to(output):
            raise InputError(f"{path}: a plain turn cannot be written, since {obstacle}. Check calls and answer.")
    return family
