"""An arm's commands on this host, and what is known of its programs."""

import itertools
from collections.abc import Callable, Sequence

from pytest_abgate.arms import weights
from pytest_abgate.arms.kind import Launch, Place, Step
from pytest_abgate.arms.scripting import stand_in
from pytest_abgate.host import programs
from pytest_abgate.legs.schema import Arm
from pytest_abgate.records import ArmRecord, Gpu, Program, Role
from pytest_abgate.run.setup import SCRIPTED, Setup

_PREVIEW_PORTS = {"baseline": 8000, "candidate": 8100}


def needs_weights(setup: Setup, role: Role) -> bool:
    return setup.kinds[role].loads_weights and not setup.scripted


def is_stood_in_for(setup: Setup, role: Role) -> bool:
    return setup.scripted and (setup.kinds[role].loads_weights or setup.leg.arm(role).kind == SCRIPTED)


def gpus_wanted(setup: Setup, role: Role) -> tuple[int, ...] | int:
    """The numbers of the arm's GPUs, or how many to pick."""
    arm = setup.leg.arm(role)
    replaced = setup.scripted if setup.kinds[role].loads_weights else setup.wholly_scripted and arm.kind == SCRIPTED
    if replaced or not arm.gpus_needed:
        return ()
    return arm.gpus_needed if arm.gpus == "auto" else arm.gpus


def launch(setup: Setup, role: Role, gpus: Sequence[str], new_port: Callable[[], int], downloaded: str = "") -> Launch:
    arm, kind = setup.leg.arm(role), setup.kinds[role]
    with setup.placing_errors():
        if is_stood_in_for(setup, role):
            source = str(stand_in(arm).folder)
        else:
            source = str(weights.staged(arm) or downloaded or arm.model)
        return kind.launch(arm, Place(source, tuple(gpus), new_port, setup.scripted, setup.has_scripted_arm))


def preview(setup: Setup, role: Role) -> Launch:
    """With fixed ports, and the leg's own GPU numbers."""
    wanted = gpus_wanted(setup, role)
    if isinstance(wanted, int):
        theirs = gpus_wanted(setup, "candidate" if role == "baseline" else "baseline")
        taken = range(theirs * (role == "candidate")) if isinstance(theirs, int) else theirs
        free = (number for number in itertools.count() if number not in taken or setup.leg.mode == "sequential")
        wanted = tuple(itertools.islice(free, wanted))
    return launch(setup, role, [str(number) for number in wanted], itertools.count(_PREVIEW_PORTS[role]).__next__)


def describe(arm: Arm, plan: Launch, gpus: Sequence[Gpu] = ()) -> ArmRecord:
    described = tuple(Program(name=step.name, command=step.shell(), version=_version(arm, step)) for step in plan.steps)
    return ArmRecord(name=arm.name, kind=arm.kind, programs=described, gpus=tuple(gpus))


def _version(arm: Arm, step: Step) -> str | None:
    program = programs.find(step.argv[0], arm.venv)
    return programs.version(program, step.package) if program and step.package else None
