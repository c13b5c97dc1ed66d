"""A suite of one call an episode, so that a benchmark measures us and not a harness."""

import aiohttp

from pytest_abgate import Catalog, Cue, EpisodeRequest, EpisodeResult, Harness, Leg, PlayerContext, Scored, Suite, Task


class Player:
    async def start(self) -> None:
        self._session = aiohttp.ClientSession()

    async def stop(self) -> None:
        await self._session.close()

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        cue = Cue(f"{episode.task.id}/{episode.trial}", say="Yes.", wrong="No.")
        request = {
            "model": episode.models["agent"],
            "messages": [{"role": "user", "content": f"{'Say yes. ' * 50}{cue}"}],
        }
        async with self._session.post(f"{episode.urls['agent']}/chat/completions", json=request) as response:
            return Scored(float((await response.json())["choices"][0]["message"]["content"] == "Yes."))


class Echo(Suite[Leg]):
    name = "echo"
    keys = Leg

    def catalog(self, leg: Leg) -> Catalog:
        tasks = {"all": [Task("all", str(number)) for number in range(leg.tasks)]}
        return Catalog(Harness(name="echo", version="1", fingerprint="0"), tasks, {"all": "0"})

    def player(self, leg: Leg, context: PlayerContext) -> Player:
        return Player()


def pytest_abgate_suites() -> list[Echo]:
    return [Echo()]
