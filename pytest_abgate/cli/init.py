"""`abgate init` writes the starter legs.toml into the current folder."""

import argparse
import importlib.resources
from pathlib import Path

from pytest_abgate.errors import InputError


def run(arguments: argparse.Namespace) -> int:
    # In the repository this is a link to its own legs.toml, so the two cannot drift apart.
    starter = importlib.resources.files("pytest_abgate.legs").joinpath("starter.toml").read_bytes()
    try:
        with Path("legs.toml").open("xb") as file:
            file.write(starter)
    except FileExistsError:
        raise InputError("legs.toml is already here, and is left as it is. Move it away for a fresh one.") from None
    except OSError as error:
        raise InputError(f"cannot write legs.toml here: {error.strerror}.") from None
    print("Wrote legs.toml. `abgate legs` lists its legs. `pytest --leg demo` needs our demo extra, and no GPU.")
    return 0
