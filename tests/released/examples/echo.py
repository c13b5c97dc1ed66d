"""A suite of one call an episode, so that a benchmark measures us and not a harness."""

import aiohttp

from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Harness
from pytest_abgate.scripted.cue import Cue
from pytest_abgate.suites.suite import Catalog, Order, Played, Seat, Suite, Task


class Player:
    async def start(self) -> None:
        self._session = aiohttp.ClientSession()

    async def stop(self) -> None:
        await self._session.close()

    async def play(self, order: Order) -> Played:
        cue = Cue(f"{order.task.id}/{order.trial}", say="Yes.", wrong="No.")
        request = {
            "model": order.models["agent"],
            "messages": [{"role": "user", "content": f"{'Say yes. ' * 50}{cue}"}],
        }
        async with self._session.post(f"{order.urls['agent']}/chat/completions", json=request) as response:
            return Played(float((await response.json())["choices"][0]["message"]["content"] == "Yes."))


class Echo(Suite[Leg]):
    name = "echo"
    keys = Leg

    def catalog(self, leg: Leg) -> Catalog:
        tasks = {"all": [Task("all", str(number)) for number in range(leg.tasks)]}
        return Catalog(Harness(name="echo", version="1", fingerprint="0"), tasks, {"all": "0"})

    def player(self, leg: Leg, seat: Seat) -> Player:
        return Player()


def pytest_abgate_suites() -> list[Echo]:
    return [Echo()]
