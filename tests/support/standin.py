"""A server with the scripted model's answers, which misbehaves as its control file says. Run it by path.

The file is read for every request. Its keys, all optional:
  status, headers, body   answer with this instead
  hold                    wait until the file says otherwise, and then do as it says
  gather                  wait until so many requests have been in flight at once
  refuses                 answer 400 to a request that has this field, as OpenAI does
  delay                   seconds to wait first, for benchmarks. A test holds the request instead
  exit                    exit with this code instead
  fault                   break the reply with this function of `faults.py`
  say                     answer with this text
  call                    answer with this call, which is a name and its arguments
  match, after, every, times   do so only to requests that hold this text; after so many; to every n-th; so often
  but_every               spare every n-th request
  probes                  do so to requests without tools too
  key                     refuse any other, and echo it
Each request is logged beside the file.
"""

import argparse
import asyncio
import gc
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

from aiohttp import web

from pytest_abgate.scripted import frontend
from pytest_abgate.scripted.cue import Output, ToolCall
from pytest_abgate.scripted.frontend import stream_events, whole_completion
from pytest_abgate.scripted.server import plain_model, router_classification, user_turn

sys.path.insert(0, str(Path(__file__).parent))
import faults

MODEL = plain_model()


def answer(request):
    if verdict := router_classification(request, MODEL.settings):
        return verdict
    text = str(request["messages"][0]["content"])
    if not text.startswith("How can I help with"):
        return MODEL.intend(*frontend.cue_of(request), None)
    # The quiz suite's user.
    task = text.rstrip("?").split()[-1]
    orders = [{"order_id": f"00{step}{task}", "note": " as is ", "limit": 2} for step in (1, 2)]
    playbook = {"actions": [{"name": "get_order", "arguments": each, "by_user": False} for each in orders], "say": []}
    return user_turn(playbook, text.rstrip("?").split("with ")[-1].replace(" ", "/"), len(request["messages"]) // 2)


class Standin:
    def __init__(self, control):
        self.control = control
        self.counts = Counter()
        self.in_flight = self.most_in_flight = 0

    def rules(self):
        try:
            return json.loads(self.control.read_text())
        except FileNotFoundError:
            return {}

    def applies(self, rules, text, probe):
        counts, rule = self.counts, json.dumps(rules)
        if rules.get("match", "") not in text or (probe and not rules.get("probes")):
            return False
        counts[rule] += not probe
        if counts[rule] <= rules.get("after", -1) or counts[rule] % rules.get("every", 1):
            return False
        if "but_every" in rules and not counts[rule] % rules["but_every"]:
            return False
        counts[rule, "applied"] += 1
        return counts[rule, "applied"] <= rules.get("times", 1e9)

    async def complete(self, http):
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            return await self.respond(http, await http.text())
        finally:
            self.in_flight -= 1

    async def respond(self, http, text):
        request, key = json.loads(text), http.headers.get("Authorization")
        rules = self.rules()
        probe = "Reply with the word OK" in text
        entry = {"time": time.time(), "probe": probe, "key": key, "in_flight": self.in_flight, "request": request}
        applied = rules if self.applies(rules, text, probe) else {}
        entry["held"] = "hold" in applied
        with self.control.with_suffix(".requests").open("a") as log:
            log.write(json.dumps(entry) + "\n")
        if "key" in rules and key != f"Bearer {rules['key']}":
            return web.json_response({"error": {"message": f"Incorrect API key provided: {key}"}}, status=401)
        if (field := rules.get("refuses")) in request:
            return web.json_response({"error": {"message": f"Unsupported parameter: '{field}'"}}, status=400)
        rules = applied
        while "hold" in rules or self.most_in_flight < rules.get("gather", 0):
            await asyncio.sleep(0.05)
            if (now := self.rules()) != rules:
                rules = now if self.applies(now, text, probe) else {}
        await asyncio.sleep(rules.get("delay", 0))
        if "exit" in rules:
            print("RuntimeError: the engine fell over", flush=True)
            os._exit(rules["exit"])
        if "status" in rules:
            body = {"error": {"message": rules.get("body", "no")}}
            return web.json_response(body, status=rules["status"], headers=rules.get("headers"))
        output = Output(text=rules["say"]) if "say" in rules else answer(request)
        if "call" in rules:
            output = Output(calls=(ToolCall(*rules["call"]),))
        whole = whole_completion({**request, "max_tokens": None}, output, MODEL, frontend.prompt_of(request, MODEL))
        faults.inject(rules.get("fault"), request, whole)
        if request.get("stream"):
            return web.Response(text="".join(stream_events(whole)), content_type="text/event-stream")
        return web.json_response(whole)


async def healthy(http):
    return web.Response()


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--control", type=Path, required=True)
    given, _ = parser.parse_known_args()
    with given.control.with_suffix(".starts").open("a") as starts:
        start = {"pid": os.getpid(), "time": time.time(), "argv": sys.argv[1:], "env": dict(os.environ)}
        starts.write(json.dumps(start) + "\n")
    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/v1/chat/completions", Standin(given.control).complete)
    app.router.add_get("/{path:health|readiness}", healthy)
    gc.freeze()
    web.run_app(app, host="127.0.0.1", port=given.port, access_log=None, shutdown_timeout=0.1)


if __name__ == "__main__":
    main()
