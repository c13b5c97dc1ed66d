"""The subcommands that show what can be run: `init`, `legs` and `domains`."""

import argparse
import dataclasses
import importlib.resources
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import say
from pytest_abgate.errors import InputError, counted
from pytest_abgate.host import programs
from pytest_abgate.legs.schema import Arm
from pytest_abgate.plan import launches
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.report.text import columns, one_line
from pytest_abgate.stacks.kind import Step
from pytest_abgate.store.secrets import looks_secret


def run_init(arguments: argparse.Namespace) -> int:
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


def run_legs(arguments: argparse.Namespace) -> int:
    plans = leg.load_all(arguments, arguments.names)
    named = any(word.strip() for word in arguments.names)
    if arguments.github_matrix:
        print(json.dumps({"include": _jobs(plans, named=named)}))
    elif named:
        print("\n\n".join(plan.secrets.redact("\n".join(_commands(plan))) for plan in plans))
    else:
        rows = [["leg", "suite", "model", "runner", "baseline", "candidate", "tasks", "mode"]]
        for each in (plan.leg for plan in plans):
            arms = [each.baseline.name if each.baseline else "-", each.candidate.name]
            runner, tasks = each.runner or "-", str(each.tasks or "all")
            rows.append([each.name, each.suite, each.candidate.model, runner, *arms, tasks, each.mode])
        print("\n".join(columns(rows, left=len(rows[0]))))
    return 0


def _jobs(plans: Sequence[LegPlan], *, named: bool) -> list[dict[str, str]]:
    """Return the jobs of a GitHub Actions matrix.

    A leg without a runner is left out, unless it was named or no leg has a runner.
    """
    legs = [plan.leg for plan in plans]
    chosen = [each for each in legs if each.runner or named] or legs
    return [
        {"name": each.name, "runner": each.runner or "self-hosted", "suite": each.suite, "kind": each.candidate.kind}
        for each in chosen
    ]


def _commands(plan: LegPlan) -> Iterator[str]:
    """Yield a leg's launch commands. Every other line is a comment, so the whole output can go into a shell."""
    order = "one arm after the other" if plan.leg.mode == "sequential" else "both arms at once"
    yield f"# {plan.leg.name}: {order}. Each command stays in the foreground. A run picks free ports."
    for role in plan.started:
        arm, launch = plan.leg.arm(role), launches.preview(plan, role)
        if role not in plan.players:
            yield one_line(f"# {plan.leg.title(role)} runs on a CPU, over the recorded tokens and model files")
        yield one_line(f"# {plan.leg.title(role)} answers at {launch.url}")
        if launch.dropped:
            yield one_line(f"# dropped, since they need a GPU or weights: {', '.join(launch.dropped)}")
        yield from (_for_a_shell(step, arm).shell() for step in launch.steps)


def _for_a_shell(step: Step, arm: Arm) -> Step:
    """Return the step with its secrets replaced by references to variables, and with a PATH that finds its program."""
    env = dict(step.env)
    for name, value in step.env.items():
        if looks_secret(name) and "${" not in value:
            env[name] = f"${{{name}}}"
    # A run looks in the arm's venv, then on PATH, then beside pytest.
    folders = [arm.venv / "bin"] if arm.venv else []
    program = programs.find(step.argv[0], arm.venv)
    if program and not shutil.which(step.argv[0]):
        folders.append(program.parent)
    if folders:
        env["PATH"] = os.pathsep.join([*map(str, dict.fromkeys(folders)), "${PATH}"])
    return dataclasses.replace(step, env=env)


def run_domains(arguments: argparse.Namespace) -> int:
    plan = leg.load(arguments)
    with plan.request.placing_errors():
        states = plan.suite.domains(plan.leg)
    width = max(map(len, states), default=0)
    for name, state in sorted(states.items(), key=lambda item: item[1].lacks is not None):
        size = None if state.tasks is None else f"{counted(state.tasks, 'task')}"
        words = state.lacks or "; ".join(filter(None, (size, state.remark)))
        say(plan.secrets.redact(f"{'lacks' if state.lacks else 'ok':<5}  {name:<{width}}  {words}"))
    ready = sum(state.lacks is None for state in states.values())
    say(f"{ready} of {counted(len(states), 'domain')} of {plan.leg.suite} can run here")
    return 0
