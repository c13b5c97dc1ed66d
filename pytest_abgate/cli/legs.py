"""`abgate legs [NAME...] [--github-matrix]` lists the legs, or prints their launch commands or a job matrix."""

import argparse
import dataclasses
import json
import os
import shutil
from collections.abc import Iterator, Sequence

from pytest_abgate.arms.kind import Step
from pytest_abgate.cli import leg
from pytest_abgate.host import programs
from pytest_abgate.legs.schema import Arm
from pytest_abgate.report.text import columns, one_line
from pytest_abgate.resolve import launches
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.store.secrets import looks_secret


def run(arguments: argparse.Namespace) -> int:
    resolved_legs = leg.load_all(arguments, arguments.names)
    named = any(word.strip() for word in arguments.names)
    if arguments.github_matrix:
        print(json.dumps({"include": _jobs(resolved_legs, named=named)}))
    elif named:
        print("\n\n".join(resolved.secrets.redact("\n".join(_commands(resolved))) for resolved in resolved_legs))
    else:
        rows = [["leg", "suite", "model", "runner", "baseline", "candidate", "tasks", "mode"]]
        for each in (resolved.leg for resolved in resolved_legs):
            arms = [each.baseline.name if each.baseline else "-", each.candidate.name]
            runner, tasks = each.runner or "-", str(each.tasks or "all")
            rows.append([each.name, each.suite, each.candidate.model, runner, *arms, tasks, each.mode])
        print("\n".join(columns(rows, left=len(rows[0]))))
    return 0


def _jobs(resolved_legs: Sequence[ResolvedLeg], *, named: bool) -> list[dict[str, str]]:
    """Return the jobs of a GitHub Actions matrix.

    A leg without a runner is left out, unless it was named or no leg has a runner.
    """
    legs = [resolved.leg for resolved in resolved_legs]
    chosen = [each for each in legs if each.runner or named] or legs
    return [
        {"name": each.name, "runner": each.runner or "self-hosted", "suite": each.suite, "kind": each.candidate.kind}
        for each in chosen
    ]


def _commands(resolved: ResolvedLeg) -> Iterator[str]:
    """Yield a leg's launch commands. Every other line is a comment, so the whole output can go into a shell."""
    order = "one arm after the other" if resolved.leg.mode == "sequential" else "both arms at once"
    yield f"# {resolved.leg.name}: {order}. Each command stays in the foreground. A run picks free ports."
    for role in resolved.started:
        arm, launch = resolved.leg.arm(role), launches.preview(resolved, role)
        if role not in resolved.players:
            yield one_line(f"# {resolved.leg.title(role)} runs on a CPU, over the recorded tokens and model files")
        yield one_line(f"# {resolved.leg.title(role)} answers at {launch.url}")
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
