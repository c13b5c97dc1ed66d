"""`abgate explore NAME` generates conformance cases, and prints the smallest case of each new defect."""

import argparse
import hashlib
import random
import re
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import remark
from pytest_abgate.errors import InputError
from pytest_abgate.report.text import one_line
from pytest_abgate.report.toml import as_toml
from pytest_abgate.run.case_runner import with_arms
from pytest_abgate.run.exploration import Discovery, Exploration
from pytest_abgate.store.writer import RUNS, new_folder
from pytest_abgate.suites.conformance.case_file import read_cases
from pytest_abgate.suites.conformance.from_turn import table_of


def run(arguments: argparse.Namespace) -> int:
    resolved = leg.load_for_cases(leg.request(arguments, arguments.name))
    out = Path(arguments.out).expanduser() if arguments.out else None
    if out:
        _append(out, "")
    taken = {case.name for case in read_cases(out).case}
    seed = random.randrange(1_000_000) if arguments.seed is None else arguments.seed

    def discovered(found: Discovery) -> None:
        name = _name(found)
        remark(f"{found.defect} ({found.detail}); its case is {name}")
        entry = f"# {one_line(str(found.defect))}\n{as_toml('case', table_of(found.case) | {'name': name})}"
        if out is None:
            print(entry, flush=True)
        elif name not in taken:
            _append(out, f"\n{entry}")

    folder = new_folder(Path.cwd() / RUNS / resolved.leg.name / "explore")
    exploration = Exploration(resolved, seed, arguments.seconds, folder, discovered)
    remark(f"exploring for {arguments.seconds} s once the arms are up, with --seed {seed}")
    leg.run_until_signal(with_arms(resolved, folder, remark, exploration.run))
    skipped = f", and {exploration.skipped} that the model could not write" if exploration.skipped else ""
    remark(f"{len(exploration.defects)} new defect(s) of the candidate in {exploration.played} case(s){skipped}")
    if exploration.defects:
        return 1
    return 0 if exploration.played else 2


def _name(found: Discovery) -> str:
    """Name a case after its defect. The hash keeps the cases of several explorations apart in one file."""
    digest = hashlib.sha256(f"{found.defect}{found.case.model_dump_json()}".encode()).hexdigest()[:6]
    is_in_words = re.fullmatch("[a-z ]+", found.defect.kind or "")
    words = is_in_words[0].replace(" ", "-") if is_in_words else found.defect.fault
    return f"{words[:24]}-{digest}"


def _append(file: Path, text: str) -> None:
    """Add to a file of cases, so that neither its own cases nor ours are lost if the search is interrupted."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a", encoding="utf-8") as opened:
            opened.write(text)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}.") from None
