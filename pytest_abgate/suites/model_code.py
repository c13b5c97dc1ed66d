"""Keeps a model's text from running as code in a harness, and from using up the time or memory of other episodes.

Workers load this file by path, in their harness's interpreter, so it imports nothing of ours. Run as a program, it is
the small process in which `call_within_limits` makes its calls.
"""

import ast
import contextlib
import functools
import os
import pickle
import queue
import re
import resource
import runpy
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

CALL_SECONDS = 2
"""The CPU time of one tool call. Honest calls take milliseconds, and a busy host does not change their CPU time."""
CALL_MEMORY_BYTES = 512 << 20
RESULT_BYTES = 8 << 20
SCORING_SECONDS = 60
"""The CPU time of work that cannot leave its process. It is generous, since a scorer may first have to load a model."""

_PROCESSES = 4
_RUNS_TEXT = re.compile(
    r"eval|exec|(.+\.)?(sympify|parse_expr|create_subprocess_(exec|shell))|os\.(system|popen)|"
    r"subprocess\.(run|call|check_call|check_output|Popen)|sqlite3\.connect"
)
"""The functions that run text as a program. SymPy's two pass their text to `eval`."""
_RUNS_TEXT_WITHIN = re.compile(r"(reasoning_gym|nemo_skills|nemo_gym\.sandbox|evalplus|docker)\b")
"""The libraries that do so for their callers."""


def code_runner_in(source: str | bytes) -> str | None:
    """Name the first function or library by which this Python source can run text as code, or return None."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and _RUNS_TEXT.fullmatch(function := ast.unparse(node.func)):
            return function
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for imported in node.names:
                if found := _RUNS_TEXT_WITHIN.match(package + imported.name):
                    return found[1]
    return None


class CallError(Exception):
    """A call raised an exception with this message, or went past a limit."""


_idle: "queue.LifoQueue[subprocess.Popen[bytes] | None]" = queue.LifoQueue()
"""The processes that wait for a call. None stands for one that has yet to be started."""
for _ in range(_PROCESSES):
    _idle.put(None)


def call_within_limits(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a worker's top-level function in another process, which is killed if the call takes too long.

    A thread would not do: one big multiplication or regular expression holds the interpreter's lock until it ends.
    """
    request = pickle.dumps((function.__code__.co_filename, function.__name__, arguments))
    process = _idle.get()
    try:
        process = process or subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(request)
            process.stdin.flush()
            error, result = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            process.communicate()
            code, process = process.returncode, None
            if code != -signal.SIGPROF:
                _exit_worker(code)
            error = f"the call took more than {CALL_SECONDS} s"
    finally:
        _idle.put(process)
    if error is not None:
        raise CallError(error)
    return result


def _exit_worker(code: int) -> NoReturn:
    """End the worker, so that its episodes are played again. A harness would take an exception for a tool's result."""
    print(f"error: the process for tool calls ended with code {code}", file=sys.stderr, flush=True)
    os._exit(1)


def _serve_calls() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.nice(10)
    resource.setrlimit(resource.RLIMIT_AS, (CALL_MEMORY_BYTES, CALL_MEMORY_BYTES))
    functions_of = functools.cache(runpy.run_path)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            file, name, arguments = pickle.load(sys.stdin.buffer)
            answers.write(_answer(functions_of(file)[name], arguments))
            answers.flush()


def _answer(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bytes:
    """Make one call, and return its pickled error and result. The timer's signal has no handler, so it kills."""
    signal.setitimer(signal.ITIMER_PROF, CALL_SECONDS)
    try:
        answer = pickle.dumps((None, function(*arguments)))
        if len(answer) > RESULT_BYTES:
            raise ValueError(f"the call's result is larger than {RESULT_BYTES >> 20} MiB")
    except MemoryError:
        answer = pickle.dumps((f"the call needed more than {CALL_MEMORY_BYTES >> 20} MiB", None))
    except Exception as error:
        answer = pickle.dumps((str(error)[:RESULT_BYTES], None))
    signal.setitimer(signal.ITIMER_PROF, 0)
    return answer


@contextlib.contextmanager
def interrupted_when_slow() -> Iterator[None]:
    """Raise `TimeoutError` within the block, again and again, once it has used `SCORING_SECONDS` of CPU time.

    It works only on the main thread. Python's big numbers and regular expressions both look for signals as they go.
    """

    def interrupt(*_: Any) -> NoReturn:
        raise TimeoutError(f"the work on one reply took more than {SCORING_SECONDS} s")

    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, SCORING_SECONDS, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    _serve_calls()
