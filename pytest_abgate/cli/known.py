"""`abgate known RUN` prints the `[[known]]` entries that accept what a run found, and no more."""

import argparse
import math
from collections.abc import Iterator, Sequence

from pytest_abgate.cli.saved_pair import open_results
from pytest_abgate.errors import InputError
from pytest_abgate.judge.prompts import PROMPT_CHANGED
from pytest_abgate.records import Cases
from pytest_abgate.report.toml import as_toml
from pytest_abgate.verdict.ledger import Instance, Ledger, places_of


def run(arguments: argparse.Namespace) -> int:
    results = open_results(arguments.run)
    if (ledger := results.ledger()) is None:
        raise InputError(
            f"{arguments.run} has no exact evidence, since it is no conformance run and had no cross-check. "
            "To accept a fault that is only counted, name it in known_faults."
        )
    entries = [as_toml("known", entry) for entry in _entries(ledger, results.manifest.rules.cases)]
    print("\n".join(entries) if entries else "# The candidate has no defect of its own in this run.")
    return 0


def _entries(ledger: Ledger, cases: Cases | None) -> Iterator[dict[str, object]]:
    """Yield an entry for each kind of defect, and each set of conditions that was enough to bring it about."""
    by_kind: dict[tuple[str, str | None], list[Instance]] = {}
    for group in (*ledger.regressions, *ledger.changes, *ledger.with_status("known")):
        by_kind.setdefault((group.fault, group.kind), []).extend(group.instances)
    for (fault, kind), instances in by_kind.items():
        triggers = dict.fromkeys(each.trigger for each in instances)
        for trigger in (each for each in triggers if not any(set(other) < set(each) for other in triggers)):
            covered = [each for each in instances if set(trigger) <= set(each.trigger)]
            entry: dict[str, object] = {"fault": fault, **({"kind": kind} if kind else {}), "trigger": list(trigger)}
            entry |= _extent(fault, covered, ledger.turns, cases)
            yield entry | {"reason": f"First seen at {covered[0].key}: {covered[0].detail}"}


def _extent(fault: str, instances: Sequence[Instance], turns: int, cases: Cases | None) -> dict[str, object]:
    """Conformance plays the same tests each time, so its entry lists them. A night's defect strikes other turns."""
    share = len(places_of(instances)) / max(turns, len(cases.with_prompts) if cases else 0)
    rate = min(math.ceil(share * 10_000) / 10_000, 1.0)
    if cases is None or rate > 0.5:
        return {"rate": rate}
    # A prompt's kind is the exact difference, and how often it shows depends only on the requests.
    tests = list(dict.fromkeys(each.key.task for each in instances))
    return {"rate": 1.0 if fault == PROMPT_CHANGED.name else rate, "case": tests}
