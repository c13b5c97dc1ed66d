"""Reads and writes a server's command-line flags."""

import re
from collections.abc import Sequence


def flag(name: str, value: object) -> tuple[str, ...]:
    """The flag with its value, or nothing where the value is not set."""
    return (name, str(value)) if value else ()


def split_flags(arguments: Sequence[str]) -> list[list[str]]:
    """Group the arguments, so that each group is one flag followed by its values."""
    groups: list[list[str]] = []
    for argument in arguments:
        if re.match(r"--?[A-Za-z]", argument) or not groups:
            groups.append([])
        groups[-1].append(argument)
    return groups


def name_of(group: Sequence[str]) -> str:
    """The name of a group's flag. vLLM reads an underscore in it as a hyphen."""
    return group[0].partition("=")[0].replace("_", "-")


def value_in(arguments: Sequence[str], *spellings: str) -> str | None:
    """The last value that the arguments give to a flag. It is empty for a switch, and None if the flag is absent."""
    for group in reversed(split_flags(arguments)):
        if name_of(group) in spellings:
            return group[0].partition("=")[2] or "".join(group[1:2])
    return None


def size_in(arguments: Sequence[str], *spellings: str) -> int | None:
    """The whole number that the arguments give to a flag, if they give it one."""
    value = value_in(arguments, *spellings) or ""
    return int(value) if re.fullmatch("[0-9]{1,9}", value) else None
