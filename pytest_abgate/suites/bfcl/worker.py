"""Plays and scores BFCL's entries, in its own interpreter. serving.py runs it, and it imports nothing of ours.

Everything that reaches into bfcl-eval 2026.3 is here. The conversation and the checkers are BFCL's own.

In the multi-turn categories, BFCL writes each call of the model as Python and passes that to `eval`. We let only an
offered name and plain parameter names into that text, and we put `_evaluate` in the place of `eval`.
"""

import ast
import copy
import functools
import importlib
import json
import os
import runpy
import threading
import uuid
from pathlib import Path
from typing import Any

Json = dict[str, Any]
_REGISTERED = "abgate-FC"
"""The name under which BFCL knows every model. Its checker would read an underscore as a slash."""
_WEEK = 7 * 24 * 3600
_REFUSED = "abgate_refused"
"""The function that takes the place of a call which may not be made. Its `reason` becomes the call's error."""

_call_within_limits = runpy.run_path(str(Path(__file__).parents[1] / "model_code.py"))["call_within_limits"]


def _or_refused(call: Json, offered: set[str]) -> Json:
    """Return the model's call, which is its name with its arguments as JSON, or else a refusal of that call.

    It raises for what is no call at all, as BFCL's own reader does, which ends the model's turn.
    """
    ((name, text),) = call.items()
    arguments = json.loads(text) if isinstance(text, str) else text
    odd = [each for each in arguments.keys() if not each.isidentifier()]  # noqa: SIM118 (a list must not pass)
    if name in offered and not odd:
        return call
    reason = f"{name} has no parameter {odd[0]!r}" if name in offered else f"name {name!r} is not defined"
    return {_REFUSED: json.dumps({"reason": reason[:1000]})}


def _evaluate(environments: Json, source: str) -> str:
    """Make the call that BFCL has written as `environment.function(...)`, and return its result."""
    if source.startswith(f"{_REFUSED}("):
        raise ValueError(_read_call(source)[2]["reason"])
    name, _, call = source.partition(".")
    if not name.endswith("_instance") or name not in environments:
        raise NameError(f"name {source.partition('(')[0]!r} is not defined")
    result, changed = _call_within_limits(_call_method, environments[name], call)
    # The checker holds on to the environment itself.
    environments[name].__dict__ = vars(changed)
    return str(result)


def _read_call(source: str) -> tuple[str, list[Any], Json]:
    """Read a function's name and its arguments, which have to be literal values."""
    call = ast.parse(source, "<string>", mode="eval").body
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.func.id.startswith("_"):
        raise ValueError("this is no call of a function that is on offer")
    try:
        by_name = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
        return call.func.id, list(map(ast.literal_eval, call.args)), by_name
    except ValueError:
        raise ValueError("an argument is not a literal value") from None


def _call_method(environment: Any, call: str) -> tuple[str, Any]:
    """Return a call's result as BFCL writes it, and the environment as the call left it."""
    name, by_position, by_name = _read_call(call)
    try:
        result = getattr(environment, name)(*by_position, **by_name)
    except MemoryError:
        raise
    except Exception as error:
        return f"Error during execution: {error}", environment
    try:
        return json.dumps(result) if isinstance(result, dict) else str(result), environment
    except (TypeError, ValueError):
        return str(result), environment


def _convert(converter: str, *arguments: Any) -> Any:
    """Read an argument that is Java or JavaScript. BFCL's patterns take exponential time on a list that is cut off."""
    module = importlib.import_module(f"bfcl_eval.eval_checker.ast_eval.type_convertor.{converter}")
    return getattr(module, converter)(*arguments)


def _handler_class() -> Any:
    from bfcl_eval.model_handler.api_inference.openai_completion import OpenAICompletionsHandler

    class Handler(OpenAICompletionsHandler):  # type: ignore[misc]
        """BFCL's handler, without its retries, and with the leg's sampling and any cues."""

        sampling: Json
        cues: list[str]
        offered: set[str]
        """The entry's functions. They include those that it offers only later, which BFCL lets a model call early."""

        def generate_with_backoff(self, **request: Any) -> tuple[Any, float]:
            # The client would take longer to check the tools than the tap takes over the whole call.
            tools = {"tools": request.pop("tools")} if "tools" in request else {}
            return self.client.chat.completions.create(**request, extra_body=tools | self.sampling), 0.0

        def decode_execute(self, result: Any, has_tool_call_tag: bool) -> Any:
            calls = [_or_refused(call, self.offered) for call in result]
            return super().decode_execute(calls, has_tool_call_tag)

        def add_first_turn_message_FC(self, data: Json, messages: list[Json]) -> Any:
            return super().add_first_turn_message_FC(data, self._cued(messages))

        def _add_next_turn_user_message_FC(self, data: Json, messages: list[Json]) -> Any:
            return super()._add_next_turn_user_message_FC(data, self._cued(messages))

        def _cued(self, messages: list[Json]) -> list[Json]:
            if not self.cues:
                return messages
            if messages and messages[-1]["role"] == "user":
                return [*messages[:-1], messages[-1] | {"content": f"{messages[-1]['content']}\n{self.cues.pop(0)}"}]
            return [*messages, {"role": "user", "content": self.cues.pop(0)}]

    return Handler


class Harness:
    """Answers one kind of job: play an entry, and score it."""

    def __init__(self) -> None:
        # Whatever BFCL writes stays out of the user's folder.
        os.chdir(os.environ["BFCL_PROJECT_ROOT"])
        from bfcl_eval import utils
        from bfcl_eval.constants.model_config import MODEL_CONFIG_MAPPING, ModelConfig
        from bfcl_eval.eval_checker import eval_runner
        from bfcl_eval.eval_checker.ast_eval import ast_checker
        from bfcl_eval.eval_checker.multi_turn_eval import multi_turn_utils

        multi_turn_utils.eval = functools.partial(_evaluate, vars(multi_turn_utils))
        for converter in ("java_type_converter", "js_type_converter"):
            setattr(ast_checker, converter, functools.partial(_call_within_limits, _convert, converter))
        handler = _handler_class()
        described = dict.fromkeys(("model_name", "display_name", "url", "org", "license"), _REGISTERED)
        MODEL_CONFIG_MAPPING[_REGISTERED] = ModelConfig(**described, model_handler=handler, underscore_to_dot=True)
        self._handler = handler(_REGISTERED, temperature=0.001, registry_name=_REGISTERED, is_fc_model=True)
        self._utils, self._runner, self._environments = utils, eval_runner, vars(multi_turn_utils)
        self._categories: dict[str, list[str]] = {}
        self._loading = threading.Lock()

    def answer(self, job: Json) -> Json:
        category = job["category"]
        asked, checked, truth = json.loads(self._entries(category)[job["position"]])
        if asked["id"] != job["entry"]:
            raise LookupError(f"BFCL has {asked['id']} in the place of {job['entry']}")
        handler = copy.copy(self._handler)
        # The tap holds the keys, the retries and the deadlines.
        handler.client = handler.client.with_options(base_url=job["url"], max_retries=0, timeout=_WEEK)
        handler.model_name, handler.sampling, handler.cues = job["model"], job["sampling"], job["cues"]
        held_back = [each for turn in asked.get("missed_function", {}).values() for each in turn]
        handler.offered = {each["name"] for each in [*asked["function"], *held_back]}
        # BFCL keeps each multi-turn environment under this name for ever, so trials would share their state.
        own = handler.model_name_underline_replaced = f"episode{uuid.uuid4().hex}"
        try:
            result, _ = handler.inference(asked, include_input_log=False, exclude_state_log=True)
            # BFCL scores what it has read back from a file.
            result = json.loads(json.dumps(self._utils.make_json_serializable(result)))
            verdict = self._score(handler, category, result, checked, truth)
        finally:
            for name in [name for name in list(self._environments) if name.startswith(own)]:
                del self._environments[name]
        told = {key: verdict[key] for key in ("valid", "error", "error_type") if key in verdict}
        return {"verdict": self._utils.make_json_serializable(told), "result": result, "truth": truth}

    def _entries(self, category: str) -> list[str]:
        """Load each entry as it is asked and as it is checked, with its truth. As text, no episode can change it."""
        utils = self._utils
        with self._loading:
            if category not in self._categories:
                asked = utils.load_dataset_entry(category)
                checked = utils.load_dataset_entry(category, include_language_specific_hint=False)
                truths = [None] * len(asked)
                if not utils.is_relevance_or_irrelevance(category):
                    truths = [each["ground_truth"] for each in utils.load_ground_truth_entry(category)]
                self._categories[category] = list(map(json.dumps, zip(asked, checked, truths, strict=True)))
        return self._categories[category]

    def _score(self, handler: Any, category: str, result: Any, entry: Json, truth: Any) -> Any:
        utils, runner, given = self._utils, self._runner, (handler, entry["id"], result)
        if utils.is_relevance_or_irrelevance(category):
            return runner._evaluate_single_relevance_entry(*given, entry, _REGISTERED, category)
        if utils.is_multi_turn(category):
            name = f"{handler.model_name_underline_replaced}_checked"
            return runner._evaluate_single_multi_turn_entry(*given, truth, entry, name, category)
        language = {"simple_java": "JAVA", "simple_javascript": "JAVASCRIPT"}.get(category, "PYTHON")
        formats = runner.Language[language], runner.ReturnFormat[language]
        return runner._evaluate_single_ast_entry(*given, truth, entry, _REGISTERED, category, *formats)


def on_reply(frames: list[str]) -> bool:
    """Whether an exception that passed through these functions came from the model's reply."""
    return bool({"generate_with_backoff", "_parse_query_response_FC", "ast_checker"} & set(frames))
