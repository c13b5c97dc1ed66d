"""`abgate conformance`: the conformance suite on a running server, without a legs file of the user's."""

import argparse
import json
import os
import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

from pytest_abgate.errors import InputError
from pytest_abgate.files import write_atomically
from pytest_abgate.legs.validation import validate
from pytest_abgate.stacks.plain import UrlArm
from pytest_abgate.store.writer import RUNS


def run_conformance(arguments: argparse.Namespace) -> int:
    """Write the leg beside its runs, so that the report's commands rerun its tests, and hand over to pytest."""
    keys = {"kind": "url", "name": "server", "url": arguments.url, "model": arguments.model}
    if arguments.api_key_env:
        keys["api_key_env"] = arguments.api_key_env
    arm = validate(UrlArm, keys, Path.cwd())  # This refuses a URL that holds a password.
    name = re.sub(r"\W+", "-", urlsplit(arm.url).netloc).strip("-")
    lines = ["[[leg]]", f'name = "{name}"', 'suite = "conformance"']
    lines += [f"candidate.{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
    file = Path(RUNS, name, "legs.toml")
    try:
        write_atomically(file, "\n".join([*lines, ""]).encode())
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}. Run this in another folder.") from None
    options = [f"--legs-file={file}", f"--leg={name}", "--leg-gate", *arguments.pytest_args]
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *options])
