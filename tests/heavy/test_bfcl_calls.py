"""What a model's calls can do in BFCL's real worker."""

import asyncio
import json
import types

import pytest
from aiohttp import test_utils, web
from hypothesis import strategies as st

from pytest_abgate.suites.bfcl import suite
from pytest_abgate.suites.bfcl.data import Data
from tests.support.seeded import given
from tests.support.site import environment_of

pytestmark = pytest.mark.heavy


class Worker:
    """BFCL's worker, before a model that makes the given calls once, and then only talks."""

    def __init__(self, folder):
        self.folder, self.data = folder, Data.find(environment_of("bfcl"))
        self.runner = asyncio.Runner()
        leg = types.SimpleNamespace(harness_venv=environment_of("bfcl"), harness_env={"CANARY": "canary-secret"})
        self.process = suite._new_worker(leg, types.SimpleNamespace(environment={}, log=folder / "log"))
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
        self.server = test_utils.TestServer(app, host="127.0.0.1")
        self.runner.run(self.server.start_server())

    async def _complete(self, http):
        self.messages = (await http.json())["messages"]
        made = [
            {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for number, (name, arguments) in enumerate(self.calls)
        ]
        self.calls = []
        message = {"role": "assistant", "content": None if made else "Done.", "tool_calls": made or None}
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})

    def play(self, category, position, calls):
        """Return the worker's answer, and the results that the model was shown."""
        self.calls = calls
        job = {"category": category, "position": position, "entry": self.data.entries(category)[position]["id"]}
        job |= {"url": str(self.server.make_url("/v1")), "model": "m", "sampling": {}, "cues": []}
        answer = self.runner.run(self.process.ask(job))
        return answer, [each["content"] for each in self.messages if each["role"] == "tool"]

    def results(self, *calls):
        """Make these calls in the first entry that has both files and arithmetic."""
        entries = enumerate(self.data.entries("multi_turn_base"))
        position = next(n for n, each in entries if {"MathAPI", "GorillaFileSystem"} <= set(each["involved_classes"]))
        answer, results = self.play("multi_turn_base", position, calls)
        assert "verdict" in answer
        return results

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bfcl")
    (folder / "abgate/bfcl").mkdir(parents=True)
    (folder / "abgate/bfcl/canary").write_text("kept")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        worker = Worker(folder)
    yield worker
    worker.runner.run(worker.process.stop())
    worker.runner.run(worker.server.close())
    worker.runner.close()


EMPTYING = "open('canary', 'w')"


def test_only_an_offered_function_is_called_and_only_with_literal_arguments(worker):
    results = worker.results(
        ("open", {"file": "canary", "mode": "w"}),
        ("__import__('os').environ.get", {"key": "CANARY"}),
        ("add", {f"a={EMPTYING},b": 1}),
        ("_load_scenario", {"scenario": {}}),
        ("add", {"a": float("nan"), "b": 1}),
        ("echo", {"content": f"'+{EMPTYING}+'"}),
        ("add", {"a": 1, "b": 2}),
    )

    assert [each.removeprefix("Error during execution: ") for each in results] == [
        "name 'open' is not defined",
        "name \"__import__('os').environ.get\" is not defined",
        f'add has no parameter "a={EMPTYING},b"',
        "name '_load_scenario' is not defined",
        "an argument is not a literal value",
        json.dumps({"terminal_output": f"'+{EMPTYING}+'"}),
        '{"result": 3}',
    ]
    assert (worker.folder / "abgate/bfcl/canary").read_text() == "kept"


def test_a_function_that_the_entry_offers_only_later_runs_as_it_does_under_the_stock_runner(worker):
    assert worker.data.entries("multi_turn_miss_func")[0]["missed_function"] == {"3": ["sort"]}
    _, results = worker.play("multi_turn_miss_func", 0, [("sort", {"file_name": "absent"})])

    assert results == ['{"error": "sort: absent: No such file or directory"}']


def test_a_call_that_would_never_end_becomes_an_error_and_the_episode_keeps_its_state(worker):
    *_, stalled, listed = worker.results(
        ("touch", {"file_name": "before.txt"}), ("power", {"base": 9, "exponent": 999_999_999}), ("ls", {})
    )

    assert stalled == "Error during execution: the call took more than 2 s"
    assert "before.txt" in listed


def test_a_list_that_the_checker_would_read_for_ever_fails_its_own_entry(worker):
    position, function, parameter = next(
        (position, function, name)
        for position, entry in enumerate(worker.data.entries("simple_javascript"))
        for function in entry["function"]
        for name, schema in function["parameters"]["properties"].items()
        if schema["type"] == "array" and name in function["parameters"]["required"]
    )
    others = dict.fromkeys(function["parameters"]["required"], "x")
    arguments = {parameter: ""} | others | {parameter: "[" + "[1]," * 60}
    answer, _ = worker.play("simple_javascript", position, [(function["name"], arguments)])

    assert (answer["error"], answer["on_reply"]) == ("CallError: the call took more than 2 s", True)


WORDS = ("echo", "add", "cd", "touch", "cat", "open", "exec", "abgate_refused", "content", "file_name", "a", "b")
CODE = (EMPTYING, "__import__('os').environ", "canary", "../canary", "lambda:")
PIECES = st.sampled_from([*WORDS, *CODE, *"()'\"\\,=.#\n\0 *\ud800ｅ"])
ODD_TEXT = st.lists(PIECES, min_size=1, max_size=4).map("".join)
ODD_VALUES = st.recursive(
    ODD_TEXT | st.integers() | st.floats() | st.none() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ODD_TEXT, inner, max_size=3),
    max_leaves=5,
)
NAMES = st.sampled_from(["echo", "touch", "cat", "add"]) | ODD_TEXT.filter(lambda name: "\ud800" not in name)
PARAMETERS = st.sampled_from(["content", "file_name", "a", "b"]) | ODD_TEXT


@given(st.lists(st.tuples(NAMES, st.dictionaries(PARAMETERS, ODD_VALUES, max_size=2)), min_size=1, max_size=6))
def test_odd_names_and_arguments_touch_no_file_and_each_get_a_result(worker, calls):
    worker.results()
    before = worker.files()
    results = worker.results(*calls)

    assert len(results) == len(calls)
    assert "canary-secret" not in str(results)
    assert worker.files() == before
