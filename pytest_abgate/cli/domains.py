"""`abgate domains NAME` lists what the leg's suite can run here, and what each other domain lacks."""

import argparse

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import say


def run(arguments: argparse.Namespace) -> int:
    resolved = leg.load(arguments)
    with resolved.request.placing_errors():
        states = resolved.suite.domains(resolved.leg)
    width = max(map(len, states), default=0)
    for name, state in sorted(states.items(), key=lambda item: item[1].lacks is not None):
        size = None if state.tasks is None else f"{state.tasks:,} task(s)"
        words = state.lacks or "; ".join(filter(None, (size, state.remark)))
        say(resolved.secrets.redact(f"{'lacks' if state.lacks else 'ok':<5}  {name:<{width}}  {words}"))
    ready = sum(state.lacks is None for state in states.values())
    say(f"{ready} of {len(states)} domain(s) of {resolved.leg.suite} can run here")
    return 0
