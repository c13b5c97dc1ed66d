"""A suite of one call an episode, so that a benchmark measures us and not a harness."""

from pathlib import Path

import aiohttp

from pytest_abgate import Catalog, Cue, EpisodeRequest, EpisodeResult, Harness, Leg, PlayerContext, Scored, Suite, Task

CONFTEST = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from benchmarks.echo import pytest_abgate_suites
"""


class EchoLeg(Leg):
    sentences: int = 50
    """The length of each prompt. A sentence is three tokens of a real tokenizer."""


class Player:
    def __init__(self, leg: EchoLeg) -> None:
        self._question = "Say yes. " * leg.sentences

    async def start(self) -> None:
        self._session = aiohttp.ClientSession()

    async def stop(self) -> None:
        await self._session.close()

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        cue = Cue(f"{episode.task.id}/{episode.trial}", say="Yes.", wrong="No.")
        request = {
            "model": episode.models["agent"],
            "messages": [{"role": "user", "content": f"{self._question}{cue}"}],
        }
        async with self._session.post(f"{episode.urls['agent']}/chat/completions", json=request) as response:
            return Scored(float((await response.json())["choices"][0]["message"]["content"] == "Yes."))


class Echo(Suite[EchoLeg]):
    name = "echo"
    keys = EchoLeg

    def catalog(self, leg: EchoLeg) -> Catalog:
        tasks = {"all": [Task("all", str(number)) for number in range(leg.tasks)]}
        return Catalog(Harness(name="echo", version="1", fingerprint="0"), tasks, {"all": "0"})

    def player(self, leg: EchoLeg, context: PlayerContext) -> Player:
        return Player(leg)


def pytest_abgate_suites() -> list[Echo]:
    return [Echo()]
