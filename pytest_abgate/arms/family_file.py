"""Reads a family's TOML file that a user wrote (docs/families.md)."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from pytest_abgate.errors import InputError
from pytest_abgate.legs import values as v
from pytest_abgate.legs.file import read_toml
from pytest_abgate.legs.schema import Table
from pytest_abgate.legs.validation import validate
from pytest_abgate.scripted.cue import Output
from pytest_abgate.scripted.family import Family
from pytest_abgate.scripted.family_table import family_from
from pytest_abgate.scripted.probing import CALL, TEXT

Token = Annotated[str, Field(min_length=1)]
Edits = dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,22}$")], tuple[v.Edit, ...]]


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


def read_family(path: Path) -> Family:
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
