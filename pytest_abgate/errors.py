"""The errors that users see. Each message names the place, the cause and the remedy."""

import difflib
import importlib.util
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
        """The line of a log that states the failure, if there is one."""
        self.arm = arm
        """The role of the arm at fault, if it was an arm."""


class HostError(AbgateError):
    """This process ran out of something, such as open files. That is never an arm's doing."""


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """The remedy for a name that is not among `known`.

    It offers the nearest known name. If none is near, it is `otherwise`, or else a list of all the known names.
    """
    names = list(known)
    near = difflib.get_close_matches(word.lower(), names, n=1)
    if near:
        return f'Did you mean "{near[0]}"?'
    return otherwise or f"Choose from: {', '.join(names) or '(none)'}."


def refuse_misspelt(key: str, names: Collection[str], domains: Collection[str]) -> None:
    """Raise InputError if the table `key`, whose `names` should be domains, has a name that looks misspelt.

    Other unknown names are allowed, because `--leg-set` may have left their domains out. A misspelt name would be
    ignored in the same way, and nobody would notice.
    """
    unknown = [name for name in names if name not in domains]
    unnamed = [domain for domain in domains if domain not in names]
    for name in unknown:
        if near := difflib.get_close_matches(name.lower(), unnamed, n=1):
            raise InputError(f'{key} names "{name}", which is not among the domains. Did you mean "{near[0]}"?')


def require_extra(extra: str, module: str, feature: str) -> None:
    """Raise InputError unless `module`, which our `extra` installs, can be imported."""
    if importlib.util.find_spec(module) is None:
        raise InputError(f'{feature} needs {module}. Install our {extra} extra: pip install "pytest-abgate[{extra}]"')


def counted(number: int, noun: str) -> str:
    """Write a number with its noun, as in "1 defect" and "2 defects"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
