"""Plays lm-eval's documents one by one, in its own interpreter. serving.py runs it, and it imports nothing of ours.

Everything that reaches into lm-eval 0.4 is here. `simple_evaluate` builds all the prompts, as few-shot examples are
drawn in sequence, and is stopped before its first request. Each document then gets lm-eval's own client, filters and
metrics.
"""

import contextlib
import copy
import hashlib
import inspect
import json
import logging
import queue
import runpy
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

Json = dict[str, Any]
_WEEK = 7 * 24 * 3600
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_model_code = runpy.run_path(str(Path(__file__).parents[1] / "model_code.py"))


class _BuiltError(Exception):
    """Raised to leave `simple_evaluate` once it has built the prompts."""


class Harness:
    """Answers three kinds of job: describe the tasks, build their prompts, and play one document."""

    def __init__(self) -> None:
        import lm_eval.evaluator
        from lm_eval.models.openai_completions import LocalChatCompletion

        logging.getLogger("lm_eval").setLevel(logging.ERROR)
        self._evaluate = lm_eval.evaluator.simple_evaluate
        self._client = LocalChatCompletion
        self._tasks: dict[str, Any] = {}
        self._requests: defaultdict[tuple[str, int], list[Any]] = defaultdict(list)
        self._to_score: queue.SimpleQueue[tuple[Any, list[Any], Future[Json]]] = queue.SimpleQueue()

    def use_main_thread(self) -> None:
        """Score one document at a time. Some metrics keep state, and some set alarms, which only this thread can."""
        while True:
            task, requests, scored = self._to_score.get()
            try:
                with _model_code["interrupted_when_slow"]():
                    result = _score(task, requests)
            except BaseException as error:
                scored.set_exception(error)
            else:
                scored.set_result(result)

    def answer(self, job: Json) -> Json:
        if "document" in job:
            return self._play(job)
        manager = _manager(job["domains"], job["include_path"])
        if unknown := next((name for name in job["domains"] if name not in manager.all_tasks), None):
            return {"unknown": unknown, "known": manager.all_tasks}
        if "limits" in job:
            return self._build(manager, job)
        return {
            name: {each: _describe(task) for each, task in manager.load([name])["tasks"].items()}
            for name in job["domains"]
        }

    def _build(self, manager: Any, job: Json) -> Json:
        class Stopping(self._client):  # type: ignore[name-defined,misc]
            """A client that ends the evaluation in place of sending its first request."""

            def generate_until(self, *arguments: Any, **options: Any) -> None:
                raise _BuiltError

        for name, limit in job["limits"].items():
            loaded = manager.load([name])
            only_those = copy.copy(manager)
            only_those.load = lambda names, loaded=loaded: loaded
            with contextlib.suppress(_BuiltError):
                self._evaluate(
                    model=Stopping(model="none", base_url="none"),
                    tasks=[name],
                    task_manager=only_those,
                    limit=limit,
                    num_fewshot=job["num_fewshot"],
                    gen_kwargs=job["sampling"] or None,
                    apply_chat_template=True,
                    torch_random_seed=None,
                    # The suite has refused such a task by now, unless the leg allows it.
                    confirm_run_unsafe_code=True,
                )
            for each, task in loaded["tasks"].items():
                self._tasks[each] = task
                for request in task.instances:
                    self._requests[each, request.doc_id].append(request)
        return {}

    def _play(self, job: Json) -> Json:
        task, requests = self._tasks[job["task"]], copy.deepcopy(self._requests[job["task"], job["document"]])
        document = requests[0].doc
        target = task.doc_to_target(document)
        # The tap holds the keys, the retries and the deadlines.
        client = self._client(model=job["model"], base_url=job["url"], max_retries=1, timeout=_WEEK)
        for request in requests:
            if job["cue"]:
                _add_cue(request, job["cue"], target[0] if isinstance(target, list) else target)
            request.resps = client.generate_until([request] * request.repeats)
        scored: Future[Json] = Future()
        self._to_score.put((task, requests, scored))
        try:
            return scored.result() | {"target": target}
        except TimeoutError as error:
            return {"error": str(error), "on_reply": True}


def _score(task: Any, requests: list[Any]) -> Json:
    for ensemble in task._filters:
        ensemble.apply(requests)
    read = {name: [each.filtered_resps[name] for each in requests] for name in requests[0].filtered_resps}
    scores = {
        f"{metric},{name}": _plain(value)
        for name, answers in read.items()
        for metric, value in task.process_results(requests[0].doc, answers).items()
    }
    return {"scores": scores, "filtered_resps": read}


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def _add_cue(request: Any, cue: str, target: Any) -> None:
    context, *rest = request.arguments
    messages = json.loads(context.prompt)
    messages[-1]["content"] += "\n" + cue.replace('"TARGET"', json.dumps(str(target)).replace("<", r"\u003c"))
    request.arguments = (type(context)(json.dumps(messages)), *rest)


def _manager(domains: list[str], include_path: str | None) -> Any:
    """Make a task manager. It skips the built-in tasks, which take seconds to index, if the leg's own are enough."""
    from lm_eval.tasks import TaskManager

    own = TaskManager(include_path=include_path, include_defaults=False) if include_path else None
    return own if own and set(domains) <= set(own.all_subtasks) else TaskManager(include_path=include_path)


def _describe(task: Any) -> Json:
    # A function's own text holds its address.
    content = json.dumps([list(task.eval_docs), task.dump_config()], default=lambda value: type(value).__name__)
    means = [name for name, how in task.aggregation().items() if getattr(how, "__name__", "") == "mean"]
    return {
        "documents": len(task.eval_docs),
        "output_type": task.get_config("output_type"),
        "runs_code": next(_signs_of_running_code(task), None),
        "metrics": [
            f"{metric},{ensemble.name}"
            for metric in means
            for ensemble in task._filters
            if task.higher_is_better().get(metric) is not False
        ],
        "fingerprint": hashlib.sha256(content.encode()).hexdigest(),
    }


def _signs_of_running_code(task: Any) -> Iterator[str]:
    """Say why the task may run the model's text. Not every task that does so declares it."""
    if getattr(task, "UNSAFE_CODE", False):
        yield "it declares unsafe_code"
    scorers = [task.process_results, task.config.process_results, task.config.filter_list, task.config.metric_list]
    for file in sorted(_task_sources(scorers, set())):
        if runner := _model_code["code_runner_in"](file.read_bytes()):
            yield f"{file} uses {runner}"


def _task_sources(value: Any, found: set[Path]) -> set[Path]:
    """Add the files of the functions within a value, and of what those use. Libraries and lm-eval's core stay out."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _task_sources(each, found)
    elif inspect.ismodule(value) or inspect.isfunction(value) or inspect.ismethod(value) or inspect.isclass(value):
        names = getattr(value, "__globals__", None) or getattr(inspect.getmodule(value), "__dict__", {})
        file = Path(names.get("__file__") or "")
        is_library = file.is_relative_to(_STANDARD_LIBRARY) or "site-packages" in file.parts
        if file.suffix == ".py" and file not in found and ("/lm_eval/tasks/" in str(file) or not is_library):
            found.add(file)
            _task_sources([each for name, each in names.items() if not name.startswith("__")], found)
    return found


def on_reply(frames: list[str]) -> bool:
    """Whether an exception that passed through these functions came from reading the model's reply."""
    return "generate_until" in frames
