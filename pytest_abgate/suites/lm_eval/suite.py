"""Lists the documents of a leg's lm-eval tasks, and has the worker play them."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.host.environment import inherited
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Harness
from pytest_abgate.scripted.cue import Cue
from pytest_abgate.suites.harness import (
    HarnessProcess,
    ProcessPlayer,
    ask_once,
    code_refusal,
    environment_for,
    python_of,
    version_in,
)
from pytest_abgate.suites.lm_eval import files
from pytest_abgate.suites.protocol import (
    Catalog,
    EpisodeRequest,
    EpisodeResult,
    Player,
    PlayerContext,
    Saved,
    Scored,
    Suite,
    Task,
    Unmeasured,
)
from pytest_abgate.wire.chat import CHAT

_REMEDY = "Install lm-eval[api] 0.4.13, or set harness_venv to an environment that has it."


class LmEvalLeg(Leg):
    """A leg with the keys of the lm-eval suite."""

    only_locate = ("include_path",)
    domains: v.Words = ("gsm8k",)
    trials: v.Trials = 1
    include_path: v.Location | None = None
    num_fewshot: v.Count | None = None
    metric: v.Word | None = None


class Document(NamedTuple):
    """One document of an lm-eval task, and the metric that scores it."""

    task: str
    """The name of lm-eval's task. A domain that is one of lm-eval's groups has several tasks."""
    number: int
    metric: str


class LmEval(Suite[LmEvalLeg]):
    """The suite of lm-eval's generative tasks, in which each document is a task of ours."""

    name = "lm-eval"
    keys = LmEvalLeg

    def catalog(self, leg: LmEvalLeg) -> Catalog:
        version = version_in(leg.harness_venv, "lm_eval", _REMEDY)
        if leg.include_path and not leg.include_path.is_dir():
            raise InputError(f"include_path {leg.include_path} is not a folder.")
        found = ask_once(lambda log: _process(leg, inherited(()), log), _loading(leg))
        if "unknown" in found:
            remedy = suggest(found["unknown"], found["known"], "See include_path.")
            raise InputError(f'domain "{found["unknown"]}" is unknown to lm-eval. {remedy}')
        if "error" in found:
            raise InputError(f"lm-eval could not load its tasks: {found['error']}. Check the network and HF_TOKEN.")
        tasks = {name: list(_tasks(name, found[name], leg)) for name in leg.domains}
        return Catalog(
            harness=Harness(name=files.HARNESS, version=version, fingerprint="local-chat-completions"),
            tasks=tasks,
            fingerprints={name: hashlib.sha256(json.dumps(found[name]).encode()).hexdigest()[:12] for name in tasks},
            notices=tuple(f"{name} is scored by {each[0].data.metric}." for name, each in tasks.items() if each),
        )

    def player(self, leg: LmEvalLeg, context: PlayerContext) -> Player:
        return _Player(leg, context)

    def read(self, document: Any) -> Saved | None:
        files.refuse_results_file(document)
        return None

    def read_path(self, path: Path) -> Saved | None:
        return files.read(path)


def _process(
    leg: LmEvalLeg, environment: Mapping[str, str], log: Path, first: Mapping[str, Any] | None = None
) -> HarnessProcess:
    # HumanEval and MBPP need the second variable even to be listed, which runs none of the model's code.
    settings = environment_for(leg, {**environment, "TQDM_DISABLE": "1", "HF_ALLOW_CODE_EVAL": "1"})
    return HarnessProcess(python_of(leg.harness_venv), Path(__file__).with_name("worker.py"), settings, log, first)


def _loading(leg: LmEvalLeg) -> dict[str, Any]:
    """Write the job that has the worker load the leg's tasks."""
    return {"domains": leg.domains, "include_path": leg.include_path and str(leg.include_path)}


def _tasks(domain: str, members: Mapping[str, Any], leg: LmEvalLeg) -> Iterator[Task]:
    wanted = leg.metric
    for name, task in members.items():
        if task["output_type"] != "generate_until":
            raise InputError(f"{name} needs log-likelihoods, which Chat Completions lacks. Choose a generative task.")
        if task["runs_code"] and not leg.allow_code_execution:
            raise InputError(code_refusal(name, task["runs_code"]))
        named = (each for each in task["metrics"] if not wanted or wanted.replace(" ", "") in (each, *each.split(",")))
        if (metric := next(named, None)) is None:
            which = f'metric "{wanted}"' if wanted else "metric"
            raise InputError(f"{name} has no {which} that is a mean. {suggest(wanted or '', task['metrics'])}")
        prefix = family = ""
        if len(members) > 1:
            prefix, family = name.removeprefix(f"{domain}_") + "-", name
        for number in range(task["documents"]):
            yield Task(domain, f"{prefix}{number}", family, data=Document(name, number, metric))


class _Player(ProcessPlayer):
    """Has lm-eval's worker play and score each document."""

    def __init__(self, leg: LmEvalLeg, context: PlayerContext) -> None:
        self._scripted = context.scripted
        limits: dict[str, int] = {}
        for task in context.tasks:
            limits[task.domain] = max(limits.get(task.domain, 0), task.data.number + 1)
        building = {**_loading(leg), "limits": limits, "num_fewshot": leg.num_fewshot, "sampling": leg.sampling}
        super().__init__(_process(leg, context.environment, context.log, building))

    def job(self, episode: EpisodeRequest) -> Mapping[str, Any]:
        document = episode.task.data
        cue = Cue(f"{document.task}/{document.number}/{episode.trial}", say="TARGET", wrong="I do not know.")
        return {
            "task": document.task,
            "document": document.number,
            "url": f"{episode.urls['agent']}/{CHAT.path}",
            "model": episode.models["agent"],
            "cue": str(cue) if self._scripted else None,
        }

    def result(self, episode: EpisodeRequest, answer: Mapping[str, Any]) -> EpisodeResult:
        metric = episode.task.data.metric
        score = answer["scores"].get(metric)
        if not isinstance(score, int | float) or not math.isfinite(score):
            return Unmeasured(f"lm-eval gave no number for {metric}")
        read = answer["filtered_resps"][metric.partition(",")[2]]
        record = {key: answer[key] for key in ("scores", "filtered_resps", "target")}
        return Scored(float(score), files.failed_checks(metric, score, answer["target"], read), record=record)
