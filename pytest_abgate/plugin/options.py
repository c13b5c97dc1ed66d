"""Reads pytest's options, and answers bad ones in pytest's way."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_abgate.errors import InputError
from pytest_abgate.report.text import one_line


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(one_line(str(error))) from None


def option_path(config: pytest.Config, value: str) -> Path:
    return Path(os.path.abspath(config.invocation_params.dir / os.path.expanduser(value)))


def leg_dir(config: pytest.Config) -> Path | None:
    return option_path(config, config.option.leg_dir) if config.option.leg_dir else None
