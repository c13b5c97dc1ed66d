"""An arm's commands on this host, and what is known of its programs."""

import dataclasses
import hashlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pytest_abgate.host import programs, slurm
from pytest_abgate.host.environment import inherited, python_path
from pytest_abgate.host.gpus import cuda_environment
from pytest_abgate.host.programs import build_of, find_code
from pytest_abgate.plan.leg_plan import ArmPlan, LegPlan, WantedGpus
from pytest_abgate.records import ArmRecord, Gpu, Program, Role, other
from pytest_abgate.stacks.kind import Launch, Node, Place, Step

_PREVIEW_PORTS = {"baseline": 8000, "candidate": 8100}
_ABOVE_MEETING_PORT = range(1, 14)
"""SGLang binds ports up to this far above the one at which its ranks meet."""


def launch(
    plan: LegPlan,
    role: Role,
    gpus: Sequence[Gpu],
    new_port: Callable[..., int],
    scratch: str,
    fetched: Path | None = None,
    hosts: Sequence[slurm.Host] = (),
    mailbox: Path | None = None,
) -> Launch:
    """Return the arm's processes, on these GPUs and ports. `fetched` is the folder of its weights, if downloaded."""
    arm_plan = plan.arms[role]
    with plan.request.placing_errors():
        place = Place(
            source=arm_plan.source(fetched),
            gpus=tuple(gpu.id for gpu in gpus),
            new_port=new_port,
            scripted=arm_plan.backend in ("scripted", "playback"),
            frontend_only=plan.scripting.frontends_only,
            scratch=scratch,
            mailbox=str(mailbox) if mailbox else None,
            playback=arm_plan.backend == "playback",
        )
        if arm_plan.nodes == 1:
            return _on_its_device(plan, arm_plan, gpus, arm_plan.kind.launch(arm_plan.arm, place))
        others, first = _spanning(
            arm_plan, place, [gpu.number for gpu in gpus], (hosts or slurm.hosts())[: arm_plan.nodes]
        )
    first = _on_its_device(plan, arm_plan, gpus, first)
    # The first rank waits for the others, so they start before it.
    return dataclasses.replace(first, steps=(*others, *first.steps))


def _on_its_device(plan: LegPlan, arm_plan: ArmPlan, gpus: Sequence[Gpu], launched: Launch) -> Launch:
    """Give each process the variables that keep it to the arm's GPUs, or to its share of the cores."""
    defaults, fixed = {}, {}
    if gpus:
        fixed = cuda_environment(gpus)
    elif arm_plan.arm.device == "cpu" or arm_plan.kind.loads_weights:
        fixed = {"CUDA_VISIBLE_DEVICES": ""}
    if arm_plan.arm.device == "cpu" and "OMP_NUM_THREADS" not in os.environ:
        # Engines that each run a thread on every core slow each other down many times over.
        on_cpus = [role for role in plan.live_players if plan.leg.arm(role).device == "cpu"]
        at_once = 1 if plan.leg.mode == "sequential" else max(len(on_cpus), 1)
        defaults = {"OMP_NUM_THREADS": str(max(len(os.sched_getaffinity(0)) // at_once, 1))}
    steps = [dataclasses.replace(step, env={**defaults, **step.env, **fixed}) for step in launched.steps]
    return dataclasses.replace(launched, steps=tuple(steps))


def _spanning(
    arm_plan: ArmPlan, place: Place, gpus: Sequence[int], hosts: Sequence[slurm.Host]
) -> tuple[list[Step], Launch]:
    """Return the steps on the other nodes, and the launch of the first rank, which runs here to stay on loopback."""
    meeting, others = place.new_port(*_ABOVE_MEETING_PORT), []
    nodes = [Node(rank, host.address, hosts[0].address, meeting) for rank, host in enumerate(hosts)]
    first = arm_plan.kind.launch(arm_plan.arm, dataclasses.replace(place, node=nodes[0]))
    for host, node in zip(hosts[1:], nodes[1:], strict=True):
        step = arm_plan.kind.launch(
            arm_plan.arm, dataclasses.replace(place, node=node, gpus=tuple(map(str, gpus)))
        ).steps[0]
        # That node's GPUs are picked there, from those that Slurm names.
        env = {name: value for name, value in step.env.items() if name != "CUDA_VISIBLE_DEVICES"}
        stop = slurm.on_host(host, (), step.stop_command) if step.stop_command else ()
        argv = slurm.on_host(host, gpus, step.argv)
        others.append(Step(f"{step.name}-node{node.rank}", argv, None, env, stop_command=stop))
    return others, first


def preview(plan: LegPlan, role: Role, mailbox: Path | None = None) -> Launch:
    """Return the arm's processes before any host is known, with fixed ports and node names and likely GPU numbers."""
    hosts = [slurm.Host(f"node{rank}", f"node{rank}") for rank in range(plan.arms[role].nodes)]
    gpus = [Gpu(number, str(number)) for number in _likely_gpus(plan, role)]
    ports = itertools.count(_PREVIEW_PORTS[role])
    return launch(plan, role, gpus, lambda *offsets: next(ports), tempfile.gettempdir(), hosts=hosts, mailbox=mailbox)


def _likely_gpus(plan: LegPlan, role: Role) -> Sequence[int]:
    """The GPUs that the arm would get on an idle host."""
    wanted = plan.arms[role].gpus
    if not isinstance(wanted, int):
        return wanted
    taken: Sequence[int] = ()
    if other(role) in plan.arms and plan.leg.mode != "sequential":
        other_wanted = plan.arms[other(role)].gpus
        if not isinstance(other_wanted, int):
            taken = other_wanted
        elif role == "candidate":
            taken = range(other_wanted)
    return [number for number in range(wanted + len(taken)) if number not in taken][:wanted]


def gpus_per_node(plan: LegPlan) -> int:
    """Return how many GPUs a job has to ask for, so that every GPU number of the leg exists within the job."""
    wanted = [plan.arms[role].gpus for role in plan.roles]
    highest = max((number for each in wanted if not isinstance(each, int) for number in each), default=-1)
    return max(highest + 1, gpus_together(plan, wanted))


def gpus_together(plan: LegPlan, wanted: Iterable[WantedGpus]) -> int:
    """Return how many GPUs these arms need at one time."""
    sizes = [each if isinstance(each, int) else len(each) for each in wanted]
    return max(sizes, default=0) if plan.leg.mode == "sequential" else sum(sizes)


def installed(plan: LegPlan, role: Role, step: Step) -> programs.Installed | None:
    """Find the program that a step runs, in the arm's venv or on the search path. Return None if it is missing."""
    path = programs.find(step.argv[0], plan.leg.arm(role).venv)
    return programs.Installed(path, inherited(plan.key_variables)) if path else None


def _without_relays(steps: Sequence[Step]) -> list[Step]:
    """Return the steps as a user would run them, with each gateway straight in front of its worker."""
    behind = dict(step.relays for step in steps if step.relays)
    kept = [step for step in steps if not step.relays]
    return [dataclasses.replace(step, argv=tuple(behind.get(word, word) for word in step.argv)) for step in kept]


def program(plan: LegPlan, role: Role, step: Step) -> Program:
    """The record of a step's program, as it is on disk now."""
    found = installed(plan, role, step)
    version = None
    if found:
        version = found.version(step.package) if step.package else found.version_in_metadata()
    code = code_of(plan, role, step)
    return Program(name=step.name, command=step.shell(), version=version, build=build_of(code) if code else None)


def code_of(plan: LegPlan, role: Role, step: Step) -> Path | None:
    """Find the executable, the script or the package that a step runs."""
    found = installed(plan, role, step)
    return find_code(found, step.argv[1:], python_path(step.env)) if found else None


def describe(plan: LegPlan, role: Role, launched: Launch | None = None, gpus: Sequence[Gpu] = ()) -> ArmRecord:
    """The manifest's record of an arm: as it was `launched`, or else as it would be."""
    arm, kind, steps = plan.leg.arm(role), plan.arms[role].kind, (launched or preview(plan, role)).steps
    hashes = dict(kind.hashes(arm))
    if template := arm.template_text:
        hashes["chat_template"] = hashlib.sha256(template.encode()).hexdigest()
    return ArmRecord(
        name=arm.name,
        kind=arm.kind,
        programs=tuple(program(plan, role, step) for step in _without_relays(steps)),
        gpus=tuple(gpus),
        model=arm.model,
        hashes=hashes,
        uses=plan.arms[role].uses,
        routes=bool(kind.stats_paths),
        hosted=kind.hosted and plan.arms[role].backend != "scripted",
    )
