"""A user's folder, in which tests run pytest and abgate as a user would."""

import contextlib
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from pytest_abgate.cli.main import main
from pytest_abgate.host.ports import Ports

ROOT = Path(__file__).parents[2]
SUPPORT = Path(__file__).parent
BIN = Path(sys.executable).parent
CONFTEST = f"""
import runpy

runpy.run_path({str(SUPPORT / "clock.py")!r})["follow"]("../outside/clock")

def pytest_abgate_suites():
    return [runpy.run_path({str(SUPPORT / "quiz.py")!r})["Quiz"]()]
"""
QUICK_PATIENCE = """
from pytest_abgate.tap import health, retries
health.DEAD_AFTER, retries._LONGEST_PAUSE = 2.5, 0.1
"""
"""For tests of what happens after a wait, rather than of its length."""


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


def _heed_ctrl_c():
    """A shell's background jobs ignore it, and pass that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def environment_of(name):
    venv = ROOT / ".envs" / name
    require((venv / ".installed").exists(), f"{name} is not installed: run make test-real")
    return venv


def wait_for(condition, seconds=300):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def lines_of(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class Result:
    code: int
    output: str

    @property
    def counts(self):
        last = next(line for line in reversed(self.output.splitlines()) if re.search(r" in \d+\.\d+s", line))
        return {
            word.rstrip("s") if word.startswith("error") else word: int(n)
            for n, word in re.findall(r"(\d+) (\w+)", last)
        }


class Started:
    def __init__(self, process, log):
        self.process = process
        self.log = log

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for_output(self, text):
        wait_for(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output, self.output

    def finish(self, seconds=900):
        try:
            code = self.process.wait(seconds)
        finally:
            print(self.output)
        return Result(code, self.output)


class Standin:
    """The control file of one `standin.py`, and what it logged."""

    def __init__(self, site, name):
        self.site = site
        self.control = site.outside / f"{name}.json"
        self.command = [sys.executable, str(SUPPORT / "standin.py"), "--control", str(self.control)]

    def set(self, **rules):
        self.control.with_suffix(".new").write_text(json.dumps(rules))
        self.control.with_suffix(".new").replace(self.control)
        return self

    def arm(self, **keys):
        return {"kind": "command", "command": [*self.command, "--port", "{port}"], **keys}

    def scripted_arm(self):
        """The stand-in answers cues by itself. It names an engine only so that conformance sends it cues."""
        return self.arm(engine="scripted", env={"ENGINE": "{engine_url}"})

    def serve(self):
        port = self.site.ports.take()
        self.process = subprocess.Popen([*self.command, "--port", str(port)], stdout=subprocess.DEVNULL)
        self.site.own.append(self.process)
        wait_for(lambda: listening(port))
        return f"http://127.0.0.1:{port}"

    @property
    def starts(self):
        return lines_of(self.control.with_suffix(".starts"))

    @property
    def everything(self):
        return lines_of(self.control.with_suffix(".requests"))

    @property
    def requests(self):
        return [entry for entry in self.everything if not entry["probe"]]

    @property
    def held(self):
        return [entry for entry in self.everything if entry["held"]]


class Site:
    def __init__(self, root):
        self.path = root / "site"
        self.outside = root / "outside"
        self.path.mkdir(parents=True)
        self.outside.mkdir()
        self.folder = self.path / "run"
        self.own = []
        self._skipped = 0
        self.ports = Ports()
        dropped = ("PYTEST_", "CUDA_", "TAU2_", "OPENAI_", "GITHUB_", "PYTHONDONTWRITE")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        self.env |= {"ABGATE_LOCK_DIR": str(root / "locks"), "XDG_CACHE_HOME": str(root / "cache"), "COLUMNS": "250"}
        self.env |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONUNBUFFERED": "1"}
        # Tests run side by side, and an engine's threads would spin while they wait for a core.
        self.env["OMP_NUM_THREADS"] = "1"
        # Without what it has learnt of a model's class, vLLM imports itself once more at every start.
        self.env["VLLM_CACHE_ROOT"] = str(ROOT / ".envs" / "vllm" / "cache")
        self.baseline, self.candidate, self.user = (Standin(self, name) for name in ("baseline", "candidate", "user"))
        self.write("pytest.ini", "[pytest]\naddopts = -p no:hypothesispytest -p no:anyio -p no:huggingface_hub\n")

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def leg(self, *more, **keys):
        """Writes legs.toml with the leg "night", and any more."""
        tables = [{"name": "night", **keys}, *({**keys, **each} for each in more)]
        text = "".join("[[leg]]\n" + "".join(f"{k} = {toml(v)}\n" for k, v in table.items()) for table in tables)
        self.write("legs.toml", text)

    def quiz(self, *more, quick=False, **keys):
        self.write("conftest.py", CONFTEST + QUICK_PATIENCE * quick)
        arms = {"baseline": self.baseline.arm(), "candidate": self.candidate.arm()}
        usual = {
            "suite": "quiz",
            "model": "m",
            "tasks": 3,
            "trials": 1,
            "replay_turns": 0,
            "user": {"model": "scripted"},
        }
        self.leg(*more, **(usual | arms | keys))

    def skip_time(self, seconds):
        """Move the clock of the quiz runs of this site ahead."""
        self._skipped += seconds
        (self.outside / "clock").write_text(str(self._skipped))

    def starter(self):
        self.write("legs.toml", (ROOT / "legs.toml").read_text())

    def start(self, program, *arguments, prefix=()):
        log = self.outside / f"output-{len(self.own)}.txt"
        with log.open("wb") as output:
            command = [*prefix, str(BIN / program), *map(str, arguments)]
            streams = {"stdout": output, "stderr": output}
            self.own.append(subprocess.Popen(command, cwd=self.path, env=self.env, preexec_fn=_heed_ctrl_c, **streams))
        return Started(self.own[-1], log)

    def start_leg(self, *arguments):
        return self.start("pytest", "--leg", "night", "--leg-dir=run", *arguments)

    def run(self, *arguments):
        return self.start_leg(*arguments).finish()

    def pytest(self, *arguments):
        return self.start("pytest", *arguments).finish()

    def abgate(self, *arguments):
        return self.start("abgate", *arguments).finish()

    def abgate_in_process(self, *arguments):
        """For a command that starts nothing, and that needs none of the site's variables."""
        output = io.StringIO()
        with contextlib.chdir(self.path), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            code = main(list(map(str, arguments)))
        return Result(code, output.getvalue())

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def episodes(self):
        return lines_of(self.folder / "episodes.jsonl")

    def scored(self, arm=None):
        return [each for each in self.episodes if each["reward"] is not None and arm in (None, each["arm"])]

    def junit(self, path=None):
        return {
            case.get("name"): case for case in ElementTree.parse(path or self.folder / "junit.xml").iter("testcase")
        }

    def processes(self):
        """Whatever runs in this folder. SMG and vLLM overwrite their own environment, and Gym's servers move."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process.cwd().startswith(str(self.path)) or self._runs_our_gym(process)
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def _runs_our_gym(self, process):
        return "ABGATE_GYM" in (env := process.environ()) and env.get("ABGATE_LOCK_DIR") == self.env["ABGATE_LOCK_DIR"]

    def addresses(self):
        """Those on which its processes listen."""
        found = set()
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                found |= {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
        return found

    def find_all(self, text):
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if text in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def find(self, text):
        return next(iter(self.find_all(text)), None)

    def close(self):
        for process in self.own:
            process.kill()
            process.wait()
        self.ports.release()
