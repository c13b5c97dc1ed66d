"""Lists the entries of a leg's BFCL categories, and has the worker play them."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_abgate.errors import InputError, RunError, suggest
from pytest_abgate.host.places import cache_dir
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Harness
from pytest_abgate.suites.bfcl import files
from pytest_abgate.suites.bfcl.data import CATEGORIES, HARNESS, NOT_RUN, Data, Truth
from pytest_abgate.suites.harness import HarnessProcess, ProcessPlayer, environment_for, fingerprint, python_of
from pytest_abgate.suites.protocol import (
    Catalog,
    DomainState,
    EpisodeRequest,
    EpisodeResult,
    Player,
    PlayerContext,
    Saved,
    Scored,
    Suite,
    Task,
)

_PASSED_ON = ("PATH", "HOME", "LANG", "TMPDIR", "LD_LIBRARY_PATH")
"""The only variables that the worker inherits. BFCL reads many others, such as headers for its client."""


class BfclLeg(Leg):
    """A leg of the BFCL suite, whose domains are BFCL's categories."""

    domains: v.Words = CATEGORIES
    trials: v.Trials = 1
    domain_timeout: v.Seconds = 18_000
    """The longest time that SMG's nightly gives a whole run. A category can have over a thousand entries."""


class Bfcl(Suite[BfclLeg]):
    """The suite in which each of BFCL's entries is a task."""

    name = "bfcl"
    keys = BfclLeg
    own_keys = ("tasks", "trials", "domains", "domain_timeout")
    pools_domains = True
    smoke_domain = "simple_python"
    _worker: HarnessProcess | None = None

    def catalog(self, leg: BfclLeg) -> Catalog:
        for name in leg.domains:
            if name in NOT_RUN:
                raise InputError(f'domain "{name}" {NOT_RUN[name]}. Run it with BFCL, and use `abgate compare`.')
            if name not in CATEGORIES:
                raise InputError(f'domain "{name}" is no category of BFCL. {suggest(name, CATEGORIES)}')
        data = Data.find(leg.harness_venv)
        code = [*data.package.glob("eval_checker/**/*.py"), *data.package.glob("data/multi_turn_func_doc/*")]
        return Catalog(
            harness=Harness(name=HARNESS, version=data.version, fingerprint=fingerprint(data.package, code)),
            tasks={
                name: [Task(name, entry["id"], data=position) for position, entry in enumerate(data.entries(name))]
                for name in leg.domains
            },
            fingerprints={name: fingerprint(data.package, data.files_of(name)) for name in leg.domains},
        )

    def domains(self, leg: BfclLeg) -> dict[str, DomainState]:
        data = Data.find(leg.harness_venv)
        ready = {name: DomainState(tasks=len(data.entries(name))) for name in CATEGORIES}
        return ready | {name: DomainState(lacks=f"it {reason}") for name, reason in NOT_RUN.items()}

    def player(self, leg: BfclLeg, context: PlayerContext) -> Player:
        # A worker holds 400 MB of BFCL's imports and entries, so both arms use the same one.
        self._worker = self._worker or _new_worker(leg, context)
        return _Player(leg, context, self._worker)

    def read_path(self, path: Path) -> Saved | None:
        return files.read(path)


def _root() -> Path:
    return cache_dir() / "bfcl"


def _new_worker(leg: BfclLeg, context: PlayerContext) -> HarnessProcess:
    environment = {name: value for name, value in context.environment.items() if name in _PASSED_ON}
    # Without the address and the key, BFCL's handler would look for OpenAI's.
    environment |= {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1", "OPENAI_API_KEY": "none", "NO_PROXY": "*"}
    environment = environment_for(leg, environment | {"BFCL_PROJECT_ROOT": str(_root())})
    return HarnessProcess(python_of(leg.harness_venv), Path(__file__).with_name("worker.py"), environment, context.log)


class _Player(ProcessPlayer):
    """Has BFCL's worker play and score each entry."""

    def __init__(self, leg: BfclLeg, context: PlayerContext, worker: HarnessProcess) -> None:
        super().__init__(worker)
        self._leg, self._is_scripted = leg, context.scripted
        self._truth_of = functools.cache(functools.partial(Truth, Data.find(leg.harness_venv)))

    async def start(self) -> None:
        try:
            _root().mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RunError(f"cannot write to {_root()}: {error.strerror}. Set XDG_CACHE_HOME.") from None
        await super().start()

    def job(self, episode: EpisodeRequest) -> Mapping[str, Any]:
        task = episode.task
        cues = self._truth_of(task.domain).cues(task.data, f"{task.id}/{episode.trial}") if self._is_scripted else []
        return {
            "category": task.domain,
            "position": task.data,
            "entry": task.id,
            "url": episode.urls["agent"],
            "model": episode.models["agent"],
            "sampling": self._leg.sampling,
            "cues": list(map(str, cues)),
        }

    def result(self, episode: EpisodeRequest, answer: Mapping[str, Any]) -> EpisodeResult:
        record = {key: answer[key] for key in ("result", "truth", "verdict")}
        return Scored(float(answer["verdict"]["valid"]), files.failed_checks(answer["verdict"]), record=record)
