"""Opens a saved run for a subcommand, and finds the pair that its command line names."""

from pathlib import Path

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.records import PairKey, slug
from pytest_abgate.results.pairs import Results
from pytest_abgate.results.records import RunRecords
from pytest_abgate.store.folder import RunFolder


def open_results(run: str) -> Results:
    return Results(RunRecords.load(RunFolder(Path(run).expanduser())))


def find_pair(results: Results, node: str) -> PairKey:
    """Find a pair by its whole node id, or by as much of the id's end as names only one pair."""
    names = {f"{slug(key.domain)}::{key.name}": key for key in results.manifest.pairs}
    ending = "::".join(node.replace(" ", "::").split("::")[-2:])
    found = [name for name in names if f"::{name}".endswith(f"::{ending}")]
    if len(found) > 1:
        raise InputError(f'"{node}" is in several domains. Write one of: {", ".join(found)}.')
    if not found:
        remedy = suggest(ending, names, f"Name one like {next(iter(names))}." if len(names) > 8 else "")
        raise InputError(f'this run has no pair "{node}". {remedy}')
    return names[found[0]]
