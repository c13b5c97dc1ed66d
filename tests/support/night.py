"""A night of the quiz suite in the test's own process, on three servers whose behaviour the test chooses.

A behaviour is a function that gets a `Call`, and returns a response, or None to let the call's reply go out.
"""

import asyncio
import contextlib
import json
import threading
from dataclasses import dataclass

from aiohttp import test_utils, web

from pytest_abgate.cli.main import main
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.scripted import frontend
from pytest_abgate.scripted.frontend import stream_events, whole_completion
from tests.support import faults, standin
from tests.support.in_process import run_plan
from tests.support.site import SUPPORT, lines_of, toml

CONFTEST = f"""
import runpy

def pytest_abgate_suites():
    return [runpy.run_path({str(SUPPORT / "quiz.py")!r})["Quiz"]()]
"""


@dataclass
class Call:
    http: web.Request
    request: dict
    reply: dict
    """The faultless reply, which a behaviour may change."""
    number: int
    """How many requests the server has had before this one, probes aside."""

    @property
    def message(self):
        return self.reply["choices"][0]["message"]

    @property
    def task(self):
        """The number of the task, which the cue or the user's opening holds."""
        text = json.dumps(self.request["messages"][:2])
        return int(text.split("/")[1] if self.request.get("tools") else text.split("?")[0].split()[-1])


def healthy(call):
    return None


def error(status, message="no"):
    return lambda call: web.json_response({"error": {"message": message}}, status=status)


def resetting(call):
    call.http.transport.abort()
    return web.Response()


def faulty(*names):
    def behaviour(call):
        for name in names:
            faults.inject(name, call.request, call.reply)

    return behaviour


def saying(text):
    def behaviour(call):
        call.reply["choices"][0] |= {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}

    return behaviour


def when(condition, behaviour):
    return lambda call: behaviour(call) if condition(call) else None


class Server:
    def __init__(self):
        self.behaviour = healthy
        self.requests = 0
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/chat/completions", self.complete)
        app.router.add_get("/health", standin.healthy)
        self.http = test_utils.TestServer(app, host="127.0.0.1")

    async def complete(self, http):
        request = await http.json()
        call = Call(http, request, {}, self.requests)
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # A test may send a bad request.
            prompt, output = frontend.prompt_of(request, standin.MODEL), standin.answer(request)
            call.reply = whole_completion({**request, "max_tokens": None}, output, standin.MODEL, prompt)
        if "Reply with the word OK" not in str(request["messages"][:1]):
            self.requests += 1
            if (response := self.behaviour(call)) is not None:
                return response
        if request.get("stream"):
            return web.Response(text="".join(stream_events(call.reply)), content_type="text/event-stream")
        return web.json_response(call.reply)


class Night:
    def __init__(self, folder):
        self.folder = folder
        self.run_folder = folder / "run"
        self.baseline, self.candidate, self.user = self._servers = Server(), Server(), Server()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        for server in self._servers:
            asyncio.run_coroutine_threadsafe(server.http.start_server(), self._loop).result()
        return self

    def __exit__(self, *error):
        for server in self._servers:
            asyncio.run_coroutine_threadsafe(server.http.close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run(self, **keys):
        """Run the leg, and return its summary. With this tolerance, ten tasks on which the arms agree show parity."""
        baseline, candidate, user = (str(server.http.make_url("/v1")) for server in self._servers)
        leg = {"name": "night", "suite": "quiz", "model": "m", "tasks": 10, "trials": 1, "replay_turns": 0}
        leg |= {"tolerance": 0.25, "user": {"model": "sim", "url": user}}
        leg |= {"baseline": {"kind": "url", "url": baseline}, "candidate": {"kind": "url", "url": candidate}}
        lines = [f"{key} = {toml(value)}" for key, value in (leg | keys).items() if value is not None]
        (self.folder / "legs.toml").write_text("\n".join(["[[leg]]", *lines]))
        (self.folder / "conftest.py").write_text(CONFTEST)
        return self._play(resume=False)

    @property
    def attempts(self):
        """Every line of the journal, the attempts that were played again included."""
        return lines_of(self.run_folder / "episodes.jsonl")

    def resume(self):
        return self._play(resume=True)

    def _play(self, *, resume):
        plan = LegPlan.load(LegRequest(self.folder / "legs.toml", "night"))
        return asyncio.run(run_plan(plan, self.folder, resume=resume))

    def replay(self, *options):
        """Run `abgate replay`, and return its exit code and its JSON."""
        saved, legs = self.folder / "replay.json", self.folder / "legs.toml"
        code = main(["replay", str(self.run_folder), f"--legs-file={legs}", f"--json={saved}", *options])
        return code, json.loads(saved.read_text())
