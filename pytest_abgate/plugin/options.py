"""Reads pytest's options, and answers bad ones in pytest's way."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_abgate.errors import InputError
from pytest_abgate.report.text import one_line


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    """Turn an `InputError` that is raised inside into pytest's usage error."""
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(one_line(str(error))) from None


def option_path(config: pytest.Config, value: str) -> Path:
    """Make an option's path absolute, from the folder in which pytest was started."""
    return Path(os.path.abspath(config.invocation_params.dir / os.path.expanduser(value)))


def leg_dir(config: pytest.Config) -> Path | None:
    return option_path(config, config.option.leg_dir) if config.option.leg_dir else None


def leg_shard(config: pytest.Config) -> tuple[int, int] | None:
    """Return I and N of `--leg-shard I/N`, or None without that option."""
    if config.option.leg_shard is None:
        return None
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", config.option.leg_shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--leg-shard {config.option.leg_shard}: expected I/N with I from 1 to N, such as 1/3.")
    return int(found[1]), int(found[2])
