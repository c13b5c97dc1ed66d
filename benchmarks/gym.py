"""A Gym leg beside a bare client that posts the same rollouts to the same Gym: `python -m benchmarks.gym [PAIRS]`."""

import asyncio
import sys
from pathlib import Path
from statistics import fmean

import aiohttp

from benchmarks.measure import Measured, measure
from benchmarks.nightly import new_site
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.records import ROLES, Role
from pytest_abgate.run.players import player_context
from pytest_abgate.run.standalone import reserved_pool
from pytest_abgate.suites.gym.player import Servers, naming, with_cue

GYM = Path(__file__).parents[1] / ".envs" / "gym"
# A shared machine's speed drifts by more than the two differ, so they take turns.
ORDER = ("bare", "ours", "ours", "bare") * 2
LEG = f"""
[[leg]]
name = "bench"
suite = "gym"
harness_venv = "{GYM}"
data = "rows.jsonl"
trials = 1
replay_turns = 0
record_tokens = false
baseline = {{ kind = "scripted" }}
candidate = {{ kind = "scripted" }}
"""


async def bare(folder: Path) -> None:
    """The same arms and Gym servers, with no tap. It keeps nothing but the sum of the rewards."""
    plan = LegPlan.load(LegRequest(folder / "legs.toml", "bench"))
    async with (
        reserved_pool(plan, ROLES, folder, print) as (pool, client),
        aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session,
    ):

        async def is_up(url: str) -> bool:
            return await client.status(f"{url}/health") == 200

        async def play(role: Role) -> float:
            tasks = list(plan.tasks.by_key.values())
            servers = Servers(
                plan.leg,
                player_context(plan, role, plan.tasks.pairs, folder),
                {"mcqa": tasks[0].data.ports},
            )
            arm, _ = await asyncio.gather(pool.start(role), servers.start(is_up))
            headers = naming(arm.launch.url.removesuffix("/v1"), {"agent": "scripted"})

            async def slot() -> float:
                total = 0.0
                while tasks:
                    task = tasks.pop()
                    row = with_cue(task.data.row, task.id) | {"_ng_rollout_id": f"{role}-{task.id}"}
                    async with session.post(f"{servers.agents['mcqa']}/run", json=row, headers=headers) as answer:
                        total += (await answer.json())["reward"]
                return total

            try:
                return sum(await asyncio.gather(*(slot() for _ in range(plan.leg.concurrency))))
            finally:
                await servers.stop()

        assert await asyncio.gather(*map(play, ROLES)) == [len(plan.tasks.pairs)] * 2


def group_of(line: str) -> str:
    return "gym" if "gym/worker" in line else "model" if "scripted.server" in line else "client"


def main(pairs: int) -> None:
    examples = next(GYM.glob("lib/*/site-packages/resources_servers/mcqa/data/example.jsonl")).read_text().splitlines()
    with new_site() as site:
        folder = site.path
        (folder / "legs.toml").write_text(LEG)
        (folder / "rows.jsonl").write_text("\n".join(examples[each % len(examples)] for each in range(pairs)))
        program = f"import sys; sys.path.insert(0, {str(GYM.parents[1])!r}); from benchmarks.gym import *"
        program += "; asyncio.run(bare(Path.cwd()))"
        commands = {
            "bare": [sys.executable, "-c", program],
            "ours": [sys.executable, "-m", "pytest", "-q", "--leg=bench"],
        }
        runs: dict[str, list[Measured]] = {who: [] for who in commands}
        for who in ORDER:
            runs[who].append(measure([commands[who]], folder, group_of, site.env, memory=False))
            print(f"  {who}: {runs[who][-1]}", flush=True)
    cpu = fmean(run.cpu["client"] for run in runs["ours"]) / pairs * 1000
    ratio = fmean(run.wall for run in runs["ours"]) / fmean(run.wall for run in runs["bare"])
    print(f"{pairs} Gym pairs: our CPU is {cpu:.1f} ms a pair (required: under 10)")
    print(f"{pairs} Gym pairs: {ratio:.2f} times the bare client's time (required: 1.25)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
