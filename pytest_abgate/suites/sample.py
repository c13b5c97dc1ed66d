"""Which tasks a cap keeps."""

from collections import Counter
from collections.abc import Sequence

from pytest_abgate.suites.protocol import Task


def capped(tasks: Sequence[Task], cap: int, sample: str) -> list[Task]:
    """Keep at most `cap` tasks: the first ones, or a sample that is spread over the families. 0 keeps all."""
    if not cap or cap >= len(tasks):
        return list(tasks)
    families: dict[str, list[Task]] = {}
    for task in tasks:
        families.setdefault(task.family, []).append(task)
    if sample == "first" or (sample == "auto" and len(families) == 1):
        return list(tasks[:cap])
    # One place for each family, and then each further place to the family that is furthest from its share.
    places = Counter(list(families)[:cap])
    while places.total() < cap:
        places[max(families, key=lambda name: len(families[name]) / (places[name] + 1))] += 1
    kept: set[Task] = set()
    for name, count in places.items():
        members = families[name]
        kept.update(members[place * len(members) // count] for place in range(count))
    return [task for task in tasks if task in kept]


def left_out(domain: str, tasks: Sequence[Task], kept: Sequence[Task], sample: str) -> str | None:
    """Return a notice if the cap left out whole families of a domain's tasks, and None otherwise."""
    seen = {task.family for task in kept}
    missing = Counter(task.family for task in tasks if task.family not in seen)
    if not missing:
        return None
    families = " and ".join(f"all {count} {family} tasks" for family, count in missing.items())
    remedy = 'Set sample = "spread" to cover each.' if sample == "first" else "Raise tasks to cover each."
    return f"tasks = {len(kept)} leaves whole {domain} task families out: {families}. {remedy}"
