"""An arm's commands on this host, and what is known of its programs."""

import importlib.util
import itertools
from collections.abc import Callable, Sequence

from pytest_abgate.arms import weights
from pytest_abgate.arms.environment import inherited
from pytest_abgate.arms.kind import Launch, Place, Step
from pytest_abgate.arms.scripting import stand_in
from pytest_abgate.host import programs
from pytest_abgate.records import ArmRecord, Gpu, Program, Role
from pytest_abgate.run.setup import SCRIPTED, Setup

_PREVIEW_PORTS = {"baseline": 8000, "candidate": 8100}


def needs_weights(setup: Setup, role: Role) -> bool:
    return setup.kinds[role].loads_weights and not setup.scripted


def is_stood_in_for(setup: Setup, role: Role) -> bool:
    return setup.scripted and (setup.kinds[role].loads_weights or setup.leg.arm(role).kind == SCRIPTED)


def is_scripted(setup: Setup, role: Role) -> bool:
    """Also where its model needs no folder, as behind a router."""
    return setup.scripted and setup.kinds[role].can_be_scripted(setup.leg.arm(role))


def has_builtin_worker() -> bool:
    return importlib.util.find_spec("smg_grpc_proto") is not None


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
        frontend_only = setup.has_scripted_arm or (setup.suite.exact and has_builtin_worker())
        return kind.launch(arm, Place(source, tuple(gpus), new_port, setup.scripted, frontend_only))


def preview(setup: Setup, role: Role) -> Launch:
    """With fixed ports, and the leg's own GPU numbers."""
    wanted = gpus_wanted(setup, role)
    if isinstance(wanted, int):
        theirs = gpus_wanted(setup, "candidate" if role == "baseline" else "baseline")
        taken = range(theirs * (role == "candidate")) if isinstance(theirs, int) else theirs
        free = (number for number in itertools.count() if number not in taken or setup.leg.mode == "sequential")
        wanted = tuple(itertools.islice(free, wanted))
    return launch(setup, role, [str(number) for number in wanted], itertools.count(_PREVIEW_PORTS[role]).__next__)


def installed(setup: Setup, role: Role, step: Step) -> programs.Installed | None:
    path = programs.find(step.argv[0], setup.leg.arm(role).venv)
    return programs.Installed(path, inherited(setup.key_variables)) if path else None


def describe(setup: Setup, role: Role, plan: Launch | None = None, gpus: Sequence[Gpu] = ()) -> ArmRecord:
    """Without a `plan`, as the arm would be started."""

    def program(step: Step) -> Program:
        found = installed(setup, role, step)
        version = found.version(step.package) if found and step.package else None
        return Program(name=step.name, command=step.shell(), version=version)

    arm, kind, steps = setup.leg.arm(role), setup.kinds[role], (plan or preview(setup, role)).steps
    return ArmRecord(
        name=arm.name,
        kind=arm.kind,
        programs=tuple(map(program, steps)),
        gpus=tuple(gpus),
        model=arm.model,
        hashes=dict(kind.hashes(arm)),
        routes=bool(kind.meter_paths),
        hosted=kind.hosted and not is_scripted(setup, role),
    )
