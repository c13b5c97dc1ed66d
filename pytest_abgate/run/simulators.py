"""The user simulator and the judge: real endpoints, or the scripted model."""

import asyncio
import dataclasses
import json
from collections.abc import Collection
from pathlib import Path

from pytest_abgate.arms.environment import inherited
from pytest_abgate.arms.kind import Launch, Step, local_url, own_program
from pytest_abgate.arms.lifecycle import ProcessSettings, RunningArm
from pytest_abgate.errors import RunError
from pytest_abgate.host.ports import LOOPBACK, Ports
from pytest_abgate.records import Party, slug
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.scripting import SCRIPTED
from pytest_abgate.scripted.cue import TASK_HEADER
from pytest_abgate.suites.protocol import Task
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Endpoint
from pytest_abgate.tap.health import Health
from pytest_abgate.tap.providers import endpoint_for


def _task_name(task: Task) -> str:
    return f"{slug(task.domain)}/{slug(task.id)}"


class Simulators:
    """The endpoints of a run's user simulator and judge, with the scripted server if it plays either."""

    def __init__(self, resolved: ResolvedLeg, client: Client, logs: Path) -> None:
        self.parties: dict[Party, Health] = {}
        self._resolved = resolved
        self._client = client
        self._logs = logs
        self._ports = Ports()
        self._scripted: RunningArm | None = None

    async def connect(self, party: Party) -> Health:
        """Set up the endpoint of a simulator that a real model plays. Nothing is sent yet."""
        simulator = self._resolved.scripting.simulators[party]
        assert simulator is not None
        endpoint = await asyncio.to_thread(endpoint_for, simulator)
        self.parties[party] = self._health(dataclasses.replace(endpoint, billed_models=(simulator.model,)))
        return self.parties[party]

    async def start_scripted(self, parties: Collection[Party]) -> None:
        """Start one scripted server that plays all these parties."""
        playbooks = self._logs / "playbooks.json"
        suite, port = self._resolved.suite, self._ports.take()
        playbooks.write_text(
            json.dumps({_task_name(task): suite.playbook(task) for task in self._resolved.tasks.by_key.values()})
        )
        argv = own_program("scripted.server", "--playbooks", str(playbooks), "--port", str(port))
        if all(self._resolved.plans[role].backend == "weights" for role in self._resolved.live_players):
            argv += ("--plain-words",)
        step = Step(SCRIPTED, argv, port)
        settings = ProcessSettings(inherited(self._resolved.key_variables), self._logs / "simulator", (), grace=1)
        health = self._health(Endpoint(SCRIPTED, local_url(port)))
        self._scripted = RunningArm(Launch(local_url(port), (step,)), health, self._client, settings)
        try:
            await self._scripted.start(120)
        except RunError as error:
            raise RunError(f"the scripted user simulator {error}") from None
        for party in parties:
            self.parties[party] = self._health(Endpoint(SCRIPTED, f"http://{LOOPBACK}:{port}/{party}/v1"))

    def _health(self, endpoint: Endpoint) -> Health:
        return Health(self._client, endpoint, self._resolved.leg.request_timeout, limit_tokens=False)

    def headers(self, task: Task) -> dict[str, str]:
        """Return the header that tells the scripted server which task it is playing, if that server is in use."""
        return {TASK_HEADER: _task_name(task)} if self._scripted else {}

    async def close(self) -> None:
        for health in self.parties.values():
            health.close()
        if self._scripted:
            await self._scripted.stop()
        self._ports.release()
