"""Plays and scores BFCL's entries, in its own interpreter. serving.py runs it, and it imports nothing of ours.

Everything that reaches into bfcl-eval 2026.3 is here. The conversation and the checkers are BFCL's own.
"""

import copy
import json
import os
import threading
import uuid
from typing import Any

Json = dict[str, Any]
_REGISTERED = "abgate-FC"
"""The name under which BFCL knows every model. Its checker would read an underscore as a slash."""
_WEEK = 7 * 24 * 3600


def _handler_class() -> Any:
    from bfcl_eval.model_handler.api_inference.openai_completion import OpenAICompletionsHandler

    class Handler(OpenAICompletionsHandler):  # type: ignore[misc]
        """BFCL's handler, without its retries, and with the leg's sampling and any cues."""

        sampling: Json
        cues: list[str]

        def generate_with_backoff(self, **request: Any) -> tuple[Any, float]:
            # The client would take longer to check the tools than the tap takes over the whole call.
            tools = {"tools": request.pop("tools")} if "tools" in request else {}
            return self.client.chat.completions.create(**request, extra_body=tools | self.sampling), 0.0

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
        # Some of its environments look for files, and the model's calls should find none of the user's.
        os.chdir(os.environ["BFCL_PROJECT_ROOT"])
        from bfcl_eval import utils
        from bfcl_eval.constants.model_config import MODEL_CONFIG_MAPPING, ModelConfig
        from bfcl_eval.eval_checker import eval_runner
        from bfcl_eval.eval_checker.multi_turn_eval import multi_turn_utils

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
