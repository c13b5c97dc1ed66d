"""The errors that users see. Each message names the place, the cause and the remedy."""

import difflib
from collections.abc import Collection, Iterable


class AbgateError(Exception):
    """The base of all our errors."""


class InputError(AbgateError, ValueError):
    """A file, option or folder that cannot be used. Nothing was started, and the exit code is 4."""


class RunError(AbgateError):
    """Something that a run depends on failed, so the run stops and is incomplete."""

    def __init__(self, message: str, *, arm: str | None = None, line: str | None = None) -> None:
        super().__init__(message)
        self.line = line
        """The line of a log that says why."""
        self.arm = arm
        """The role of the arm at fault, if it was an arm."""


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """The remedy for a name that is not among `known`: the nearest one, or else `otherwise` or all of them."""
    names = list(known)
    near = difflib.get_close_matches(word.lower(), names, n=1)
    return f'Did you mean "{near[0]}"?' if near else otherwise or f"Choose from: {', '.join(names) or '(none)'}."


def refuse_misspelt(key: str, names: Collection[str], domains: Collection[str]) -> None:
    """For a table by domain. It may name one that `--leg-set` left out, but a near miss would be ignored."""
    for name in (name for name in names if name not in domains):
        if near := difflib.get_close_matches(name.lower(), [each for each in domains if each not in names], n=1):
            raise InputError(f'{key} names "{name}", which is not among the domains. Did you mean "{near[0]}"?')
