"""The player of a suite whose harness runs in a process of its own."""

from collections.abc import Mapping
from typing import Any

from pytest_abgate.suites.endings import EpisodeResult, HarnessFailed, UnusableReply
from pytest_abgate.suites.harness_process import HarnessProcess
from pytest_abgate.suites.protocol import EpisodeRequest


class ProcessPlayer:
    """A player that sends each episode to a harness process as a job. A subclass implements `job` and `result`."""

    def __init__(self, process: HarnessProcess) -> None:
        self.process = process
        process.players.add(self)

    async def start(self) -> None:
        await self.process.start()

    async def stop(self) -> None:
        """End the process, unless the other arm's player still shares it. A second call does nothing more."""
        self.process.players.discard(self)
        if not self.process.players:
            await self.process.stop()

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        answer = await self.process.ask(self.job(episode))
        return failure(answer) if "error" in answer else self.result(episode, answer)

    def job(self, episode: EpisodeRequest) -> Mapping[str, Any]:
        """What the worker needs in order to play this episode."""
        raise NotImplementedError

    def result(self, episode: EpisodeRequest, answer: Mapping[str, Any]) -> EpisodeResult:
        """The ending that the worker's answer means."""
        raise NotImplementedError


def failure(answer: Mapping[str, Any]) -> EpisodeResult:
    """The ending for a worker's answer that holds an `error`. Only a worker that is still alive says `on_reply`."""
    if answer.get("on_reply"):
        return UnusableReply(answer["error"])
    return HarnessFailed(answer["error"], raised="on_reply" in answer)
