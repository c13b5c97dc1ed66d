"""Runs a whole leg in the test's own process, with a suite and two arms that the test supplies as functions."""

import asyncio
import types

import aiohttp
from aiohttp import test_utils, web

from pytest_abgate import Catalog, Harness, Leg, Scored, Suite, Task, read_run
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.manifest import describe_run
from pytest_abgate.plan.registry import load_registry
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.report.files import write_summaries
from pytest_abgate.report.summarize import summarize
from pytest_abgate.run.opening import open_run
from pytest_abgate.run.phases import LegRunner, RunEvents
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.run_records import RunRecords

LEGS = """
[[leg]]
name = "night"
suite = "yes"
domains = ["all"]
tasks = 2
trials = 1
replay_turns = 0
model = "m"
baseline = {{ kind = "url", url = "{baseline}" }}
candidate = {{ kind = "url", url = "{candidate}" }}
"""


def reply(content="Yes."):
    message = {"role": "assistant", "content": content}
    return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})


async def ask(episode, path="chat/completions"):
    """Send the episode's one question through the tap, and return the body of the answer."""
    body = {"model": "m", "messages": [{"role": "user", "content": f"Question {episode.task.id}"}]}
    async with aiohttp.ClientSession() as session, session.post(f"{episode.urls['agent']}/{path}", json=body) as answer:
        return await answer.json()


async def expect_yes(episode):
    """Play as a careless suite would, which takes every answer for a completion."""
    return Scored(float((await ask(episode))["choices"][0]["message"]["content"] == "Yes."))


class YesSuite(Suite):
    name = "yes"
    keys = Leg

    def __init__(self, play):
        self.play = play

    def catalog(self, leg):
        tasks = {"all": [Task("all", str(number)) for number in range(leg.tasks)]}
        return Catalog(Harness(name="yes", version="1", fingerprint="0"), tasks, {"all": "0"})

    def player(self, leg, context):
        return self

    async def start(self):
        pass

    async def stop(self):
        pass


def arm(answer_to_task_1):
    """A server that answers "Yes." to everything but the question of task 1."""

    async def complete(request):
        return answer_to_task_1() if "Question 1" in await request.text() else reply()

    async def healthy(request):
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_get("/{path:.*}", healthy)
    return test_utils.TestServer(app, host="127.0.0.1")


async def run_plan(plan, folder, *, resume=False):
    """Run a leg into `folder`/run, as the plugin would."""
    manifest = describe_run(plan, plan.tasks.pairs, judged=True)
    writer = open_run(plan, manifest, folder, folder / "run", resume=resume)
    events = RunEvents(lambda role, url: None, lambda key: None, lambda: None)
    records = RunRecords.load(writer)
    runner = LegRunner(plan, writer, records, events)
    for unused in runner.unused_by_tests.values():
        unused.set()
    await runner.run()
    results = Results(records)
    summary = summarize(results)
    write_summaries(writer, summary, results)
    writer.close()
    return summary


def run_leg(folder, *overrides, play=expect_yes, candidate=reply, faults=()):
    """Run the leg in this folder, and return the saved run. `candidate` makes that arm's answers to task 1."""
    plugin = types.ModuleType("plugin")
    plugin.pytest_abgate_suites = lambda: [YesSuite(play)]
    plugin.pytest_abgate_faults = lambda: list(faults)
    file = folder / "legs.toml"

    async def main():
        async with arm(reply) as first, arm(candidate) as second:
            file.write_text(LEGS.format(baseline=first.make_url("/v1"), candidate=second.make_url("/v1")))
            await run_plan(LegPlan.of(LegRequest(file, "night", overrides), load_registry(file, [plugin])), folder)

    asyncio.run(main())
    return read_run(folder / "run")
