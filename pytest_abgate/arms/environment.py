"""The environment of a process that we start. A key reaches only the program that it is for."""

import os
import re
from collections.abc import Collection, Mapping

from pytest_abgate.errors import RunError
from pytest_abgate.host.proxies import proxy_variables


def inherited(withheld: Collection[str]) -> dict[str, str]:
    """Our own environment, without any API key, and with our rule for proxies."""
    return {
        name: value
        for name, value in (os.environ | proxy_variables()).items()
        if name not in withheld
        and not name.endswith("API_KEY")
        # This variable doubles vLLM's start-up CPU.
        and name != "PYTHONDONTWRITEBYTECODE"
    }


def expand(settings: Mapping[str, str]) -> dict[str, str]:
    """Fill in each `${NAME}` from our environment.

    That is how a leg hands a key to a server without writing it down.
    """

    def value_of(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise RunError(f"env needs ${{{found[1]}}}, which is not set. Export it.")
        return os.environ[found[1]]

    return {name: re.sub(r"\$\{(\w+)\}", value_of, value) for name, value in settings.items()}


def python_path(table: Mapping[str, str]) -> str:
    """The PYTHONPATH of a process that has these variables of its own."""
    return os.path.expandvars(table.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")))
