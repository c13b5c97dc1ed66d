"""A small suite, added through the public hook. It starts in no time, so it carries the tests of the run itself.

Each task has the agent look up two orders, with the scripted user giving the cues.
"""

import json

import aiohttp

from pytest_abgate import Catalog, Harness, InputError, Leg, Scored, Suite, Task, UnusableReply, Words

DOMAINS = ("retail", "airline")
PARAMETERS = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}, "note": {"type": "string"}, "limit": {"type": "integer"}},
    "required": ["order_id"],
}
TOOLS = [{"type": "function", "function": {"name": "get_order", "description": "Finds it.", "parameters": PARAMETERS}}]


class QuizLeg(Leg):
    domains: Words = ("retail",)
    task_ids: Words = ()
    edition: str = "1"


def expected(task):
    return [{"order_id": f"00{step}{task.id}", "note": " as is ", "limit": 2} for step in (1, 2)]


class Quiz(Suite):
    name = "quiz"
    keys = QuizLeg
    all_zero_from = 10

    def catalog(self, leg):
        if unknown := set(leg.domains) - set(DOMAINS):
            raise InputError(f"domain {unknown} is unknown")
        ids = leg.task_ids or [str(number) for number in range(200)]
        tasks = {domain: [Task(domain, each, parties=("agent", "user")) for each in ids] for domain in leg.domains}
        return Catalog(Harness(name="quiz", version="1", fingerprint="0"), tasks, dict.fromkeys(leg.domains, "0"))

    def player(self, leg, context):
        return Player(leg)

    def playbook(self, task):
        actions = [{"name": "get_order", "arguments": each, "by_user": False} for each in expected(task)]
        return {"actions": actions, "say": [], "assertions": []}


class Player:
    def __init__(self, leg):
        self.leg = leg
        self.session = None

    async def start(self):
        timeout = aiohttp.ClientTimeout(total=None)
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)

    async def stop(self):
        if self.session:
            await self.session.close()

    async def ask(self, episode, party, messages, **fields):
        body = {"model": episode.models[party], "messages": messages, "seed": episode.trial, **fields}
        async with self.session.post(f"{episode.urls[party]}/chat/completions", json=body) as response:
            message = (await response.json())["choices"][0]["message"]
        if not message.get("content") and not message.get("tool_calls"):
            raise ValueError("an empty reply")
        return {"role": "assistant", "content": message.get("content"), "tool_calls": message.get("tool_calls")}

    async def play(self, episode):
        made = []
        try:
            opening = [{"role": "user", "content": f"How can I help with {episode.task.domain} {episode.task.id}?"}]
            cue = await self.ask(episode, "user", opening)
            messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": cue["content"]}]
            for _ in range(6):
                messages.append(await self.ask(episode, "agent", messages, tools=TOOLS, **self.leg.sampling))
                calls = messages[-1]["tool_calls"] or ()
                for call in calls:
                    made.append(json.loads(call["function"]["arguments"]))
                    messages.append({"role": "tool", "tool_call_id": call.get("id"), "content": "Found."})
                if not calls:
                    break
            await self.ask(episode, "user", [*opening, cue, {"role": "user", "content": messages[-1]["content"]}])
        except (ValueError, LookupError, TypeError) as error:
            return UnusableReply(repr(error))
        solved = {each["order_id"] for each in expected(episode.task)} <= {each.get("order_id") for each in made}
        return Scored(float(solved), () if solved else ("ORDERS: one was not looked up",))
