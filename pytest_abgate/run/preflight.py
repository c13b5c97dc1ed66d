"""Every check that needs no GPU time. They run together, and all their problems are reported together."""

import asyncio
import shutil
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.errors import RunError, suggest
from pytest_abgate.host import gpus, slurm
from pytest_abgate.host.environment import expand, python_path
from pytest_abgate.host.event_loop import running_time
from pytest_abgate.host.ports import allow_open_files
from pytest_abgate.host.programs import Installed
from pytest_abgate.models import weights
from pytest_abgate.plan import launches
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.records import SIMULATORS, Party, Role
from pytest_abgate.run.players import GuardedPlayer, Simulators
from pytest_abgate.run.pool import arm_health
from pytest_abgate.stacks.engines import engine_of
from pytest_abgate.stacks.kind import Step
from pytest_abgate.stacks.scripting import has_builtin_worker
from pytest_abgate.suites.protocol import Task
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Answer
from pytest_abgate.tap.health import SILENT_AFTER, Health
from pytest_abgate.tap.providers import key_from
from pytest_abgate.tap.retries import FOR_SIMULATORS

_BYTES_PER_EPISODE = 100_000
_RETRY_SECONDS = 8.0


@dataclass(frozen=True)
class Check:
    """The result of one check. It passed if it has no problems."""

    name: str
    problems: Sequence[str]
    arm: Role | None = None
    line: str | None = None
    """The line of a log that states the problem, if a process failed."""


def require_passed(checks: Sequence[Check]) -> None:
    """Raise one `RunError` with the problems of all the checks, if there are any."""
    failed = [check for check in checks if check.problems]
    if failed:
        problems = " ".join(f"[{check.name}] {problem}" for check in failed for problem in check.problems)
        if len(failed) > 1:
            raise RunError(f"nothing was started: {problems}")
        raise RunError(f"nothing was started: {problems}", arm=failed[0].arm, line=failed[0].line)


@dataclass(frozen=True)
class Preflight:
    """Checks a leg's simulators, arms, GPUs, weights, disk and harness before any arm starts."""

    plan: LegPlan
    client: Client
    simulators: Simulators
    folder: Path
    note: Callable[[str], None]
    """Is called with each problem as it is found."""
    starts_nothing: bool = False
    """Whether no arm starts afterwards. Otherwise a scripted engine's own start is the quickest test of its flags."""

    async def run(
        self, roles: Collection[Role], tasks: Sequence[Task], players: Collection[GuardedPlayer]
    ) -> list[Check]:
        """Check what these arms and tasks need. The players and simulators are left running."""
        # This comes first, so that the processes which the other checks start inherit the raised limit.
        slots = self.plan.leg.slots * len(self.plan.roles)
        if problem := allow_open_files(min(slots, len(tasks) or slots)):
            return [Check("open files", [problem])]
        parties = [party for party in SIMULATORS if any(party in task.parties for task in tasks)]
        scripted = [party for party in parties if self.plan.scripting.simulators[party] is None]
        real = [party for party in parties if party not in scripted]
        checks = [self._check(SIMULATORS[party], self._simulator_problems(party)) for party in real]
        if scripted:
            checks.append(self._check("scripted user simulator", self.simulators.start_scripted(scripted)))
        for role in roles:
            checks.append(self._check(role, self._arm_problems(role), role))
        checks.append(self._check("GPUs", asyncio.to_thread(lambda: list(self._gpu_problems(roles)))))
        checks.append(self._check("weights", asyncio.to_thread(self._weight_problems, roles)))
        checks.append(self._check("disk", asyncio.to_thread(self._disk_problems, len(tasks))))
        if players:
            checks.append(self._check("harness", self._start_players(players)))
        return await asyncio.gather(*checks)

    async def _check(self, name: str, work: Awaitable[Sequence[str] | None], arm: Role | None = None) -> Check:
        line = None
        try:
            problems = await work or ()
        except RunError as error:
            problems, line = [str(error)], error.line
        for problem in problems:
            self.note(f"{name}: {problem}")
        return Check(name, problems, arm, line)

    async def _start_players(self, players: Collection[GuardedPlayer]) -> None:
        await asyncio.gather(*(player.start() for player in players))

    async def _simulator_problems(self, party: Party) -> list[str]:
        health = await self.simulators.connect(party)
        answer = await _probe(health, SILENT_AFTER)
        simulator = self.plan.scripting.simulators[party]
        assert simulator is not None
        if answer.key_refused:
            if simulator.api_key_env:
                variable = simulator.api_key_env
            elif simulator.url:
                variable = "no key: set api_key_env"
            else:
                variable = "OPENAI_API_KEY" if health.endpoint.key else "the provider's usual variable"
            return [f"{simulator.model} refused the key ({variable}): {answer.error}. Export a valid one."]
        if answer.out_of_quota:
            return [f"{simulator.model} does not answer: {answer.error}."]
        # A provider that limits the rate has accepted the key, and the episodes will wait for their turn.
        if answer.is_rate_limited:
            return []
        return [] if answer.ok else [f"{simulator.model} does not answer: {answer.error}. Check {party}.model and url."]

    async def _arm_problems(self, role: Role) -> list[str]:
        """Check the programs of an arm that we start, or call an arm that we attach to."""
        arm, launch = self.plan.leg.arm(role), launches.preview(self.plan, role)
        if launch.steps:
            return await asyncio.to_thread(lambda: list(dict.fromkeys(self._program_problems(role))))
        answer = await _probe(arm_health(self.plan, role, launch, self.client), _RETRY_SECONDS)
        if answer.out_of_quota:
            return [f"{launch.url} does not answer: {answer.error}."]
        # A server that is slow, busy or still loading has its startup_timeout.
        if answer.ok or answer.timed_out or (answer.status and answer.is_temporary):
            return []
        if answer.key_refused:
            return [f"{launch.url} refused the key ({arm.api_key_env or 'none'}): {answer.error}. Check api_key_env."]
        return [f"{launch.url} does not answer: {answer.error}. Start that server, or check {role}.url."]

    def _program_problems(self, role: Role) -> Iterator[str]:
        arm = self.plan.leg.arm(role)
        steps = launches.preview(self.plan, role).steps
        try:
            nodes = self.plan.arms[role].nodes
            if nodes > 1 and len(slurm.hosts()) < nodes:
                yield f"nodes = {nodes} needs a Slurm job of that many. Run the leg with `abgate sweep --slurm`."
            key_from(arm.api_key_env)
            for step in steps:
                expand(step.env)
        except RunError as error:
            yield str(error)
        for step in steps:
            if "pytest_abgate.scripted.grpc_worker" in step.argv and not has_builtin_worker():
                yield "the scripted worker needs smg-grpc-proto. Install our grpc extra."
            if (program := launches.installed(self.plan, role, step)) is None:
                where = f"in {arm.venv}/bin or on PATH" if arm.venv else "on PATH"
                yield f"{step.argv[0]} was not found {where}. Install it, or set {role}.venv to its environment."
                continue
            if step.package and program.path.name.startswith("python") and not program.version(step.package):
                yield f"{step.package} is not installed for {program.path}. Install it, or set {role}.venv."
            extra = step.also_needs if step.package and program.distribution(step.package) else None
            if extra and program.lacks(extra, python_path(step.env)):
                hint = '; for vLLM, `pip install "vllm[grpc]"` does' if engine_of(step) else ""
                yield f"{program.path} cannot be this arm's {step.name} without {extra}. Install that beside it{hint}."
            yield from self._engine_problems(role, step, program)
            for key, valid in self.plan.arms[role].kind.parsers(step, program).items():
                if (name := getattr(arm, key)) and name not in valid:
                    yield f'{role}.{key} is "{name}", which {step.name} does not know. {suggest(name, valid)}'

    def _engine_problems(self, role: Role, step: Step, program: Installed) -> Iterator[str]:
        if (engine := engine_of(step)) is None:
            return
        arm, backend = self.plan.leg.arm(role), self.plan.arms[role].backend
        if misfits := list(engine.version_problems(step, program)):
            yield from misfits
        elif self.starts_nothing or backend == "weights":
            yield from engine.flag_problems(arm, step, program)
        if arm.device == "cpu" and backend == "weights":
            yield from engine.cpu_problems(step, program)
        if backend in ("scripted", "playback"):
            yield from engine.scripting_problems(step, program)

    def _gpu_problems(self, roles: Collection[Role]) -> Iterator[str]:
        wanted = {role: each for role in roles if (each := self.plan.arms[role].gpus)}
        visible = gpus.visible_gpus() if wanted else None
        for role, numbers in wanted.items():
            try:
                gpus.numbered(() if isinstance(numbers, int) else numbers, visible)
            except RunError as error:
                yield f"{role}.gpus {error}"
        needed = launches.gpus_together(self.plan, wanted.values())
        if any(isinstance(each, int) for each in wanted.values()) and needed > len(visible or ()):
            remedy = 'Lower tp, or try --leg-scripted or device = "cpu".'
            yield f'gpus = "auto" needs {needed}, but {gpus.describe(visible)}. {remedy}'

    def _weight_problems(self, roles: Collection[Role]) -> list[str]:
        arms = [self.plan.leg.arm(role) for role in roles if self.plan.arms[role].backend == "weights"]
        distinct = {(arm.model, arm.model_cache): arm for arm in arms}
        return [problem for arm in distinct.values() if (problem := weights.problem(arm))]

    def _disk_problems(self, episodes: int) -> list[str]:
        free, needed = shutil.disk_usage(self.folder).free, episodes * _BYTES_PER_EPISODE
        if free >= needed:
            return []
        return [f"{self.folder} has {free >> 20} MiB free, and the run needs about {needed >> 20}. Use --leg-dir."]


async def _probe(health: Health, timeout: float) -> Answer:
    """Make one real call, and try again for a few seconds if the failure may be temporary."""
    deadline = running_time() + _RETRY_SECONDS
    while True:
        answer = await health.probe(timeout)
        temporary = FOR_SIMULATORS.may_retry(answer)
        pause = min(answer.retry_after or 0.5, SILENT_AFTER)
        if not temporary or running_time() >= deadline:
            return answer
        await asyncio.sleep(pause)
