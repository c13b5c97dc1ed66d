"""Every check that needs no GPU time. They run together, and all their problems are reported together."""

import asyncio
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.arms import weights
from pytest_abgate.arms.engines.vllm_install import cpu_build_problems
from pytest_abgate.arms.environment import expand
from pytest_abgate.arms.scripting import has_builtin_worker
from pytest_abgate.errors import RunError, suggest
from pytest_abgate.host import gpus, slurm
from pytest_abgate.records import SIMULATORS, Party, Role
from pytest_abgate.resolve import launches
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.run.players import GuardedPlayer
from pytest_abgate.run.pool import arm_health
from pytest_abgate.run.simulators import Simulators
from pytest_abgate.suites.protocol import Task
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Answer
from pytest_abgate.tap.health import SILENT_AFTER, Health
from pytest_abgate.tap.providers import key_from
from pytest_abgate.tap.retries import BUSY, FOR_SIMULATORS

_BYTES_PER_EPISODE = 100_000
_RETRYING_FOR = 8.0


@dataclass(frozen=True)
class Check:
    name: str
    problems: Sequence[str]
    arm: Role | None = None


def require_passed(checks: Sequence[Check]) -> None:
    failed = [check for check in checks if check.problems]
    if failed:
        problems = " ".join(f"[{check.name}] {problem}" for check in failed for problem in check.problems)
        raise RunError(f"nothing was started: {problems}", arm=failed[0].arm if len(failed) == 1 else None)


@dataclass(frozen=True)
class Preflight:
    resolved: ResolvedLeg
    client: Client
    simulators: Simulators
    folder: Path
    note: Callable[[str], None]
    """Hears of each problem as it is found."""

    async def run(
        self, roles: Collection[Role], tasks: Sequence[Task], players: Collection[GuardedPlayer]
    ) -> list[Check]:
        """For the arms that are to start and the episodes that are to be played. Leaves players and simulators up."""
        parties = [party for party in SIMULATORS if any(party in task.parties for task in tasks)]
        scripted = [party for party in parties if self.resolved.scripting.simulators[party] is None]
        checks = [self._check(SIMULATORS[party], self._simulator(party)) for party in parties if party not in scripted]
        if scripted:
            checks.append(self._check("scripted user simulator", self.simulators.start_scripted(scripted)))
        for role in roles:
            checks.append(self._check(role, self._arm(role), role))
        checks.append(self._check("GPUs", asyncio.to_thread(lambda: list(self._gpus(roles)))))
        checks.append(self._check("weights", asyncio.to_thread(self._weights, roles)))
        checks.append(self._check("disk", asyncio.to_thread(self._disk, len(tasks))))
        if players:
            checks.append(self._check("harness", self._harness(players)))
        return await asyncio.gather(*checks)

    async def _check(self, name: str, work: Awaitable[Sequence[str] | None], arm: Role | None = None) -> Check:
        try:
            problems = await work or ()
        except RunError as error:
            problems = [str(error)]
        for problem in problems:
            self.note(f"{name}: {problem}")
        return Check(name, problems, arm)

    async def _harness(self, players: Collection[GuardedPlayer]) -> None:
        await asyncio.gather(*(player.start() for player in players))

    async def _simulator(self, party: Party) -> list[str]:
        health = await self.simulators.connect(party)
        answer = await _call(health, SILENT_AFTER)
        simulator = self.resolved.scripting.simulators[party]
        assert simulator is not None
        if answer.key_refused:
            usual = "no key: set api_key_env" if simulator.url else "the provider's usual variable"
            variable = simulator.api_key_env or (
                "OPENAI_API_KEY" if health.endpoint.key and not simulator.url else usual
            )
            return [f"{simulator.model} refused the key ({variable}): {answer.error}. Export a valid one."]
        if answer.out_of_quota:
            return [f"{simulator.model} does not answer: {answer.error}."]
        # It has taken the key, and the episodes wait for their turn.
        if answer.is_rate_limited:
            return []
        return [] if answer.ok else [f"{simulator.model} does not answer: {answer.error}. Check {party}.model and url."]

    async def _arm(self, role: Role) -> list[str]:
        arm, launch = self.resolved.leg.arm(role), launches.preview(self.resolved, role)
        if launch.steps:
            return await asyncio.to_thread(lambda: list(dict.fromkeys(self._programs(role))))
        answer = await _call(arm_health(self.resolved, role, launch, self.client), _RETRYING_FOR)
        # A server that is slow, busy or still loading has its startup_timeout.
        if answer.out_of_quota:
            return [f"{launch.url} does not answer: {answer.error}."]
        if answer.ok or answer.timed_out or answer.status in BUSY:
            return []
        if answer.key_refused:
            return [f"{launch.url} refused the key ({arm.api_key_env or 'none'}): {answer.error}. Check api_key_env."]
        return [f"{launch.url} does not answer: {answer.error}. Start that server, or check {role}.url."]

    def _programs(self, role: Role) -> Iterator[str]:
        arm = self.resolved.leg.arm(role)
        steps = launches.preview(self.resolved, role).steps
        try:
            if (nodes := self.resolved.plans[role].nodes) > 1 and len(slurm.hosts()) < nodes:
                yield f"nodes = {nodes} needs a Slurm job of that many. Run the leg with `abgate sweep --slurm`."
            key_from(arm.api_key_env)
            for step in steps:
                expand(step.env)
        except RunError as error:
            yield str(error)
        for step in steps:
            if "pytest_abgate.scripted.grpc_worker" in step.argv and not has_builtin_worker():
                yield "the scripted worker needs smg-grpc-proto. Install our demo extra."
            if (program := launches.installed(self.resolved, role, step)) is None:
                where = f"in {arm.venv}/bin or on PATH" if arm.venv else "on PATH"
                yield f"{step.argv[0]} was not found {where}. Install it, or set {role}.venv to its environment."
                continue
            if step.package and program.path.name.startswith("python") and not program.version(step.package):
                yield f"{step.package} is not installed for {program.path}. Install it, or set {role}.venv."
            if step.package and step.also_needs and program.distribution(step.package):
                search_path = step.env.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
                if program.lacks(step.also_needs, search_path):
                    yield (
                        f"{program.path} cannot be a gRPC worker without {step.also_needs}. "
                        f'Install that beside it; for vLLM, `pip install "vllm[grpc]"` does.'
                    )
            if arm.device == "cpu" and self.resolved.plans[role].backend == "weights":
                yield from cpu_build_problems(step, program)
            for key, valid in self.resolved.plans[role].kind.parsers(step, program).items():
                if (name := getattr(arm, key)) and name not in valid:
                    yield f'{role}.{key} is "{name}", which {step.name} does not know. {suggest(name, valid)}'

    def _gpus(self, roles: Collection[Role]) -> Iterator[str]:
        wanted = {role: each for role in roles if (each := self.resolved.plans[role].gpus)}
        visible = gpus.visible_gpus() if wanted else None
        for role, numbers in wanted.items():
            try:
                gpus.numbered(() if isinstance(numbers, int) else numbers, visible)
            except RunError as error:
                yield f"{role}.gpus {error}"
        needed = launches.gpus_together(self.resolved, wanted.values())
        if any(isinstance(each, int) for each in wanted.values()) and needed > len(visible or ()):
            remedy = 'Lower tp, or try --leg-scripted or device = "cpu".'
            yield f'gpus = "auto" needs {needed}, but {gpus.describe(visible)}. {remedy}'

    def _weights(self, roles: Collection[Role]) -> list[str]:
        arms = [self.resolved.leg.arm(role) for role in roles if self.resolved.plans[role].backend == "weights"]
        distinct = {(arm.model, arm.model_cache): arm for arm in arms}
        return [problem for arm in distinct.values() if (problem := weights.problem(arm))]

    def _disk(self, episodes: int) -> list[str]:
        free, needed = shutil.disk_usage(self.folder).free, episodes * _BYTES_PER_EPISODE
        if free >= needed:
            return []
        return [f"{self.folder} has {free >> 20} MiB free, and the run needs about {needed >> 20}. Use --leg-dir."]


async def _call(health: Health, timeout: float) -> Answer:
    """One real call, with a few more where the first failure may pass."""
    deadline = time.monotonic() + _RETRYING_FOR
    while True:
        answer = await health.probe(timeout)
        passing = not answer.out_of_quota and (answer.retryable or answer.status in FOR_SIMULATORS.statuses)
        pause = min(answer.retry_after or 0.5, SILENT_AFTER)
        if not passing or time.monotonic() >= deadline:
            return answer
        await asyncio.sleep(pause)
