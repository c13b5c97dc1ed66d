"""Keeps what the user typed beside what TOML reads in it, since only a key's type can tell 1.10 from "1.10"."""

import datetime
import types
from pathlib import Path
from typing import Annotated, Any, Self, Union, get_args, get_origin

from pydantic import BaseModel


class TypedFloat(float):
    """A number from a legs file, which remembers how it was written."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number


class TypedText(str):
    """The value of a `--leg-set`, with what it means to a key that takes no text."""

    value: Any

    def __new__(cls, text: str, value: Any = None) -> Self:
        typed = super().__new__(cls, text)
        # No key takes a time or a date, but Slurm's limits look like one.
        typed.value = text.strip() if isinstance(value, datetime.time | datetime.date) else value
        return typed


def as_its_key_takes_it(given: Any, annotation: Any) -> Any:
    """Replace each typed value within `given` by its text or by its value, as the key's type `annotation` needs."""
    members = _members(annotation)
    if isinstance(given, dict):
        return {key: as_its_key_takes_it(each, _type_within(members, key)) for key, each in given.items()}
    if isinstance(given, list):
        return [as_its_key_takes_it(each, _type_within(members, None)) for each in given]
    if isinstance(given, TypedText):
        text, value = str(given), as_its_key_takes_it(given.value, annotation)
    elif isinstance(given, TypedFloat):
        text, value = given.text, float(given)
    else:
        return given
    if members & {str, Path}:
        # Where a key takes both, as a label does, a number is text if reading it would lose a digit.
        is_wanted = type(value) in members and str(value).lower() == text.strip() and not isinstance(value, str)
        return value if is_wanted else text
    is_list_of_text = _members(_type_within(members, None)) in ({str}, {Path})
    return text if is_list_of_text and not isinstance(value, list) else value


def _members(annotation: Any) -> set[Any]:
    """The types that an annotation allows, without their validators."""
    if get_origin(annotation) is Annotated:
        return _members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, types.UnionType):
        return set().union(*map(_members, get_args(annotation)))
    return {annotation}


def _type_within(members: set[Any], key: str | None) -> Any:
    """The type of a table's key, or with None that of a list's items. It is `Any` if the members do not say."""
    for member in members:
        origin, arguments = get_origin(member), get_args(member)
        if key is None and origin in (list, tuple):
            return arguments[0]
        if key is not None and origin is dict:
            return arguments[1]
        if origin is None and isinstance(member, type) and issubclass(member, BaseModel) and key in member.model_fields:
            return member.model_fields[key].annotation
    return Any
