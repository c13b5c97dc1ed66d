"""`abgate collect DIR...` finds the runs under some folders, and shows them as one table."""

import argparse
import contextlib
import fnmatch
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from pytest_abgate.cli.output import save, save_json, say
from pytest_abgate.errors import InputError
from pytest_abgate.legs.file import read_legs
from pytest_abgate.report import github
from pytest_abgate.resolve.request import LegRequest
from pytest_abgate.store.folder import find_runs
from pytest_abgate.sweep import collection, overview
from pytest_abgate.sweep.rows import as_csv
from pytest_abgate.sweep.status import RECORDED, RunStatus, failure, statuses_of


def run(arguments: argparse.Namespace) -> int:
    roots, expected = [Path(each).expanduser() for each in arguments.folders], _expected(arguments.expect)
    for root in roots:
        if not expected and not root.is_dir():
            raise InputError(f"{root}: no such folder.")
    folders = {folder.path.resolve(): folder for root in roots for folder in find_runs(root)}
    runs = list(statuses_of(list(folders.values())))
    lost = failure("unknown", "it left no folder: its job was refused, cancelled or lost. See that job's own log")
    file = Path(arguments.legs_file).expanduser()
    meant = {name: runner for word, runner in expected.items() for name in _legs_meant(word, runs, file)}
    absent_runs = [
        RunStatus(leg=name, runner=runner, status="never reported", failure=lost)
        for name, runner in meant.items()
        if not any(run.leg == name and not _is_a_later_check(run) for run in runs)
    ]
    code = show([*runs, *absent_runs], arguments) if runs or absent_runs else 0
    if not runs:
        raise InputError(f"there is nothing to collect: no whole run is in {', '.join(map(str, roots))}.")
    return code


def _is_a_later_check(run: RunStatus) -> bool:
    """Whether a run only put a night's recording through a leg that plays nights. It cannot stand for such a night."""
    if RECORDED not in run.marks or run.manifest is None:
        return False
    request = LegRequest.of_rerun(run.manifest.rerun)
    return request.recording is not None or any("recording=" in each for each in request.overrides)


def _expected(values: Iterable[str]) -> dict[str, str | None]:
    """Return the legs that `--expect` names, each with its runner where that is given."""
    found: dict[str, str | None] = {}
    for value in values:
        try:
            if value.lstrip().startswith("{"):
                found |= {str(each["name"]): each.get("runner") for each in json.loads(value)["include"]}
            else:
                found |= dict.fromkeys(name.strip() for name in value.split(",") if name.strip())
        except (ValueError, LookupError, TypeError):
            raise InputError("--expect takes names, or the output of `abgate legs --github-matrix`.") from None
    return found


def _legs_meant(word: str, runs: Sequence[RunStatus], file: Path) -> list[str]:
    """The legs that a name, a matrix or a pattern stands for: in the legs file, or else as far as the runs tell."""
    with contextlib.suppress(InputError):
        return read_legs(file, str(file)).named([word])
    cells = [name for run in runs if run.cell and run.cell.matrix == word for name in run.cell.cells]
    known = [name for run in runs for name in (run.cell.cells if run.cell else [run.leg])]
    return list(dict.fromkeys(cells or fnmatch.filter(known, word) or [word]))


def show(runs: Iterable[RunStatus], arguments: argparse.Namespace) -> int:
    """Print the table of these runs, save it in the forms that were asked for, and return the exit code."""
    whole = collection.collect(runs)
    for command in github.publish(overview.as_markdown(whole), overview.annotations(whole)):
        print(command)
    for line in overview.as_lines(whole):
        say(line)
    save_json(arguments.json, whole)
    save(arguments.markdown, lambda: overview.as_markdown(whole))
    save(arguments.html, lambda: overview.as_html(whole, Path(arguments.html).expanduser()))
    save(arguments.csv, lambda: as_csv(whole.rows))
    return int(any(not run.finished or (arguments.gate and run.status != "ok") for run in whole.legs))
