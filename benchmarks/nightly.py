"""The nightly's leg, through us and through the stock `tau2 run`, on the same stand-in arms."""

import contextlib
import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Measured, measure
from pytest_abgate.host.programs import own_program
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.records import slug
from tests.support.site import BIN, Site, listening, wait_for

DOMAINS = ("retail", "airline", "telecom")
SLOTS = 16
# The stock command, but for one header: the scripted user cannot tell a task from its scenario.
_STOCK = """
import json, sys, tau2.cli, tau2.run
names, run_task = json.load(open("names.json")), tau2.run.run_task
def naming(*arguments, **given):
    header = {"X-Abgate-Task": names[given["domain"] + " " + given["task"].id]}
    return run_task(*arguments, **given | {"llm_args_user": given["llm_args_user"] | {"extra_headers": header}})
tau2.run.run_task = naming
tau2.cli.main()
"""


def group_of(line: str) -> str:
    return "model" if "scripted.server" in line or "standin.py" in line else "runner"


@contextlib.contextmanager
def new_site() -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        try:
            yield site
        finally:
            site.close()


@contextlib.contextmanager
def nightly(delay: float) -> Iterator[Site]:
    with new_site() as site:
        arms = {
            role: {"kind": "url", "url": getattr(site, role).set(delay=delay).serve()}
            for role in ("baseline", "candidate")
        }
        # The stock runner takes each domain's first tasks.
        tasks = {"tasks": 30, "sample": "first", "trials": 2}
        site.leg(model="m", concurrency=SLOTS, replay_turns=0, scripted=True, **tasks, **arms)
        yield site


def ours(site: Site, *arguments: str, memory: bool = False) -> Measured:
    command = [str(BIN / "pytest"), "-q", "--leg=night", "--leg-dir=run", *arguments]
    return measure([command], site.path, group_of, site.env, memory=memory)


def stock(site: Site, *, memory: bool = False) -> tuple[Measured, float]:
    """One process per arm, domain after domain. Also gives the mean reward."""
    plan, port = LegPlan.load(LegRequest(site.path / "legs.toml", "night")), site.ports.take()
    names = {task: f"{task.domain}/{slug(task.id)}" for task in plan.tasks.by_key.values()}
    site.write("names.json", json.dumps({f"{task.domain} {task.id}": name for task, name in names.items()}))
    books = site.write("books.json", json.dumps({name: plan.suite.playbook(task) for task, name in names.items()}))
    user = own_program("scripted.server", "--playbooks", str(books), "--port", str(port))
    site.own.append(subprocess.Popen(user, stdout=subprocess.DEVNULL))
    wait_for(lambda: listening(port))

    def command(role: str, domain: str) -> str:
        urls = {"agent": getattr(plan.leg.arms[role], "url"), "user": f"http://127.0.0.1:{port}/user/v1"}  # noqa: B009
        words = [sys.executable, "-c", _STOCK, "run", "--domain", domain, "--num-tasks", "30", "--num-trials", "2"]
        for party, url in urls.items():
            words += [
                f"--{party}-llm",
                "openai/m",
                f"--{party}-llm-args",
                json.dumps({"api_base": url, "api_key": "none", "temperature": 0}),
            ]
        return shlex.join([*words, "--max-concurrency", str(SLOTS), "--save-to", str(site.path / f"{role}-{domain}")])

    commands = [["sh", "-c", " && ".join(command(role, domain) for domain in DOMAINS)] for role in plan.roles]
    quiet = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "PYTHON_DOTENV_DISABLED": "1"}
    measured = measure(commands, site.path, group_of, site.env | quiet, memory=memory)
    files = [site.path / f"{role}-{domain}.json" for role in plan.roles for domain in DOMAINS]
    saved = [each for file in files for each in json.loads(file.read_text())["simulations"]]
    assert len(saved) == 2 * len(plan.tasks.pairs)
    return measured, sum(each["reward_info"]["reward"] for each in saved) / len(saved)
