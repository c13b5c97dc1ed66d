"""An arm's commands on this host, and what is known of its programs."""

import dataclasses
import hashlib
import importlib.util
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pytest_abgate.arms import weights
from pytest_abgate.arms.environment import inherited
from pytest_abgate.arms.kind import Kind, Launch, Node, Place, Step
from pytest_abgate.arms.scripting import stand_in
from pytest_abgate.host import programs, slurm
from pytest_abgate.host.gpus import cuda_environment
from pytest_abgate.legs.schema import Arm
from pytest_abgate.records import ArmRecord, Gpu, Program, Role, other
from pytest_abgate.run.setup import SCRIPTED, Setup

_PREVIEW_PORTS = {"baseline": 8000, "candidate": 8100}
_ABOVE_MEETING_PORT = range(1, 14)
"""SGLang binds ports up to this far above the one at which its ranks meet."""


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
    if replaced or arm.device == "cpu" or not arm.gpus_needed:
        return ()
    return arm.gpus_per_node if arm.gpus == "auto" else arm.gpus


def nodes_wanted(setup: Setup, role: Role) -> int:
    arm = setup.leg.arm(role)
    if is_scripted(setup, role) or arm.device == "cpu" or not setup.kinds[role].spans_nodes:
        return 1
    return arm.nodes


def launch(
    setup: Setup,
    role: Role,
    gpus: Sequence[Gpu],
    new_port: Callable[..., int],
    scratch: str,
    fetched: Path | None = None,
    hosts: Sequence[slurm.Host] = (),
) -> Launch:
    arm, kind = setup.leg.arm(role), setup.kinds[role]
    with setup.placing_errors():
        if is_stood_in_for(setup, role):
            source = str(stand_in(arm).folder)
        else:
            source = str(weights.staged(arm) or fetched or arm.model)
        frontend_only = setup.has_scripted_arm or (setup.suite.exact and has_builtin_worker())
        place = Place(source, tuple(gpu.id for gpu in gpus), new_port, setup.scripted, frontend_only, scratch=scratch)
        if (count := nodes_wanted(setup, role)) == 1:
            plan = kind.launch(arm, place)
        else:
            plan = _spanning(kind, arm, place, [gpu.number for gpu in gpus], (hosts or slurm.hosts())[:count])
    return _on_its_device(setup, role, gpus, plan)


def _on_its_device(setup: Setup, role: Role, gpus: Sequence[Gpu], plan: Launch) -> Launch:
    """Give each process of the arm the variables that keep it to its GPUs, or to its share of the cores."""
    arm, defaults, fixed = setup.leg.arm(role), {}, {}
    if gpus:
        fixed = cuda_environment(gpus)
    elif arm.device == "cpu" or setup.kinds[role].loads_weights:
        fixed = {"CUDA_VISIBLE_DEVICES": ""}
    if arm.device == "cpu" and "OMP_NUM_THREADS" not in os.environ:
        # Engines that each run a thread on every core slow each other down many times over.
        at_once = 1 if setup.leg.mode == "sequential" else sum(each.device == "cpu" for each in setup.leg.arms.values())
        defaults = {"OMP_NUM_THREADS": str(max(len(os.sched_getaffinity(0)) // at_once, 1))}
    steps = []
    for step in plan.steps:
        # Another node's GPUs are picked there, from those that Slurm names.
        is_remote = step.port is None and nodes_wanted(setup, role) > 1
        steps.append(step if is_remote else dataclasses.replace(step, env={**defaults, **step.env, **fixed}))
    return dataclasses.replace(plan, steps=tuple(steps))


def _spanning(kind: Kind[Any], arm: Arm, place: Place, gpus: Sequence[int], hosts: Sequence[slurm.Host]) -> Launch:
    """The first rank runs here, so that its API stays on loopback. It waits for the others, so they start first."""
    meeting, others = place.new_port(*_ABOVE_MEETING_PORT), []
    nodes = [Node(rank, host.address, hosts[0].address, meeting) for rank, host in enumerate(hosts)]
    first = kind.launch(arm, dataclasses.replace(place, node=nodes[0]))
    for host, node in zip(hosts[1:], nodes[1:], strict=True):
        step = kind.launch(arm, dataclasses.replace(place, node=node, gpus=tuple(map(str, gpus)))).steps[0]
        env = {name: value for name, value in step.env.items() if name != "CUDA_VISIBLE_DEVICES"}
        stop = slurm.on_host(host, (), step.stop_command) if step.stop_command else ()
        others.append(
            Step(f"{step.name}-node{node.rank}", slurm.on_host(host, gpus, step.argv), None, env, stop_command=stop)
        )
    return dataclasses.replace(first, steps=(*others, *first.steps))


def preview(setup: Setup, role: Role) -> Launch:
    """With fixed ports and hosts, and the leg's own GPU numbers."""
    wanted = gpus_wanted(setup, role)
    if isinstance(wanted, int):
        theirs = gpus_wanted(setup, other(role)) if other(role) in setup.roles else ()
        taken = range(theirs * (role == "candidate")) if isinstance(theirs, int) else theirs
        free = (number for number in itertools.count() if number not in taken or setup.leg.mode == "sequential")
        wanted = tuple(itertools.islice(free, wanted))
    hosts = [slurm.Host(f"node{rank}", f"node{rank}") for rank in range(nodes_wanted(setup, role))]
    gpus = [Gpu(number, str(number)) for number in wanted]
    ports = itertools.count(_PREVIEW_PORTS[role])
    fetched = weights.on_disk(setup.leg.arm(role)) if needs_weights(setup, role) else None
    return launch(setup, role, gpus, lambda *offsets: next(ports), tempfile.gettempdir(), fetched, hosts)


def gpus_per_node(setup: Setup) -> int:
    """How many a job has to ask for, so that all the leg's numbers exist within it."""
    wanted = [gpus_wanted(setup, role) for role in setup.roles]
    highest = max((number for each in wanted if not isinstance(each, int) for number in each), default=-1)
    return max(highest + 1, gpus_together(setup, wanted))


def gpus_together(setup: Setup, wanted: Iterable[tuple[int, ...] | int]) -> int:
    sizes = [each if isinstance(each, int) else len(each) for each in wanted]
    return max(sizes, default=0) if setup.leg.mode == "sequential" else sum(sizes)


def keys_used(setup: Setup, role: Role) -> tuple[str, ...]:
    """The arm's keys that reach its server in this run, and that advice may therefore name."""
    idle = ("tp", "gpu_memory_utilization") if setup.leg.arm(role).device == "cpu" or setup.scripted else ()
    return tuple(key for key in setup.kinds[role].uses if key not in idle)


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
    hashes = dict(kind.hashes(arm))
    if template := arm.template_text:
        hashes["chat_template"] = hashlib.sha256(template.encode()).hexdigest()
    return ArmRecord(
        name=arm.name,
        kind=arm.kind,
        programs=tuple(map(program, steps)),
        gpus=tuple(gpus),
        model=arm.model,
        hashes=hashes,
        uses=keys_used(setup, role),
        routes=bool(kind.meter_paths),
        hosted=kind.hosted and not is_scripted(setup, role),
    )
