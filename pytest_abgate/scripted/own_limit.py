"""Tells our own limits from a program's failures. The scripted engines use internals, which any release may change."""

import contextlib
from collections.abc import Iterator

CANNOT_DRIVE = "pytest-abgate cannot drive this"


class OwnLimitError(RuntimeError):
    """A program's internals are not as our scripted engine expects them."""


@contextlib.contextmanager
def driving(program: str) -> Iterator[None]:
    """Report a changed name or signature in a program's internals as our limit. This also works as a decorator."""
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        raise OwnLimitError(f"{CANNOT_DRIVE} {program}: {error}") from error
