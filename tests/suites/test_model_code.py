"""The limits on what a model's text can make a harness do."""

import asyncio
import re
import subprocess
import sys

import pytest

from pytest_abgate.suites import model_code, serving
from pytest_abgate.suites.model_code import CallError, call_within_limits, code_runner_in
from tests.support.site import alive, wait_for

TOOLS = """
def power(base, exponent):
    return base**exponent

def repeat(text, times):
    return text * times
"""


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    file = tmp_path_factory.mktemp("worker") / "tools.py"
    file.write_text(TOOLS)
    functions = {}
    exec(compile(TOOLS, file, "exec"), functions)
    return functions


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("power", (9, 999_999_999), "took more than 2 s"),
        ("repeat", ("x", 1 << 30), "needed more than 512 MiB"),
        ("repeat", ("x", 10 << 20), "larger than 8 MiB"),
        ("power", (0, -1), "negative power"),
    ],
)
def test_a_call_past_a_limit_fails_and_the_next_call_works(tools, name, arguments, error):
    with pytest.raises(CallError, match=error):
        call_within_limits(tools[name], *arguments)

    assert call_within_limits(tools["power"], 2, 10) == 1024


def test_a_server_that_one_request_stalls_fails_that_request_alone(monkeypatch):
    from pytest_abgate.suites.gym.worker import serve

    monkeypatch.setattr(model_code, "SCORING_SECONDS", 0.2)
    monkeypatch.setattr(serve, "MODEL_CODE", vars(model_code))

    async def search(pattern):
        return bool(re.fullmatch(pattern, "a" * 60))

    async def main():
        watchdog = asyncio.create_task(serve._interrupt_stalls())
        results = await asyncio.gather(search("(a+)+b"), search("a+"), return_exceptions=True)
        watchdog.cancel()
        return results

    stalled, answered = asyncio.run(main())
    assert (type(stalled), answered) == (TimeoutError, True)


@pytest.mark.parametrize(
    ("source", "runner"),
    [
        ("def score(reply):\n    return eval(reply)", "eval"),
        ("import sympy\nsympy.parsing.parse_expr(reply)", "sympy.parsing.parse_expr"),
        ("await asyncio.create_subprocess_exec('python', file)", "asyncio.create_subprocess_exec"),
        ("from nemo_gym import sandbox", "nemo_gym.sandbox"),
        ("ast.literal_eval(reply); model.eval(); 'eval(reply)'  # exec(reply)", None),
    ],
)
def test_source_that_can_run_text_is_told_from_source_that_cannot(source, runner):
    assert code_runner_in(source) == runner


STUCK = """
import os, pathlib

class Harness:
    def __init__(self):
        pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
        exponent = 999_999_999_999
        9**exponent
"""


def test_a_worker_that_is_stuck_does_not_outlive_its_killed_parent(tmp_path):
    (tmp_path / "worker.py").write_text(STUCK)
    start = "import subprocess, sys; subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE).wait()"
    parent = subprocess.Popen(
        [sys.executable, "-c", start, sys.executable, "-P", serving.__file__, tmp_path / "worker.py"]
    )
    pid = int(wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    parent.kill()
    parent.wait()

    assert wait_for(lambda: not alive(pid), 30)
