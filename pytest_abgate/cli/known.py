"""`abgate known RUN` prints one `[[known]]` entry for each defect of a run's candidate."""

import argparse

from pytest_abgate.cli.saved_pair import open_results
from pytest_abgate.diagnose.cross_check.prompts import PROMPT_CHANGED
from pytest_abgate.diagnose.engine_inputs import TEXT_IS_MISSING
from pytest_abgate.errors import InputError
from pytest_abgate.report.toml import as_toml
from pytest_abgate.scoring.defects import DefectGroup


def run(arguments: argparse.Namespace) -> int:
    results = open_results(arguments.run)
    defects = results.scoring.defects(results.pairs())
    if defects is None:
        raise InputError(
            f"{arguments.run} has no exact evidence, since it is no conformance run and had no cross-check. "
            "To accept a fault that is only counted, name it in known_faults."
        )
    by_kind: dict[tuple[str, str | None], list[DefectGroup]] = {}
    for group in defects:
        if group.status in ("known", *results.scoring.failing_statuses):
            by_kind.setdefault((group.fault, group.kind), []).append(group)
    entries = [as_toml("known", _entry(groups)) for groups in by_kind.values()]
    print("\n".join(entries) if entries else "# The candidate has no defect of its own in this run.")
    return 0


def _entry(groups: list[DefectGroup]) -> dict[str, object]:
    """Write the narrowest entry that will still hold tomorrow.

    Conformance plays the same cases each time, so its entry lists them. A night's defect strikes other turns each time,
    and a prompt's kind already is the exact difference.
    """
    instances = [instance for group in groups for instance in group.instances]
    entry: dict[str, object] = {"fault": groups[0].fault}
    if groups[0].kind:
        entry["kind"] = groups[0].kind
    if instances[0].played_by is None and (groups[0].fault != PROMPT_CHANGED.name or groups[0].kind == TEXT_IS_MISSING):
        entry["case"] = [instance.key.task for instance in instances]
    return entry | {"reason": f"First seen at {instances[0].key}: {instances[0].detail}"}
