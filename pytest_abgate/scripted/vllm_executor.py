"""Takes the place of vLLM's forward pass, and of nothing else. It reaches into vLLM 0.35; tests/heavy/ runs it."""

import json
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm.v1.executor.abstract import Executor
from vllm.v1.outputs import ModelRunnerOutput

from . import model_facts, sampling
from .mailbox import Mailbox
from .model import Grammar, Model

_ANSWERS: dict[str, Any] = {
    "get_kv_cache_spec": {},
    "get_kv_cache_layer_configs": {},
    "get_supported_kv_cache_layouts": ["LBNHC"],
    "get_supported_tasks": ("generate",),
}


@dataclass
class _Request:
    """The progress of one request: the prompt tokens still to read, and the output still to write."""

    unread: int
    output: deque[int]
    chunk: int
    due: float
    """The monotonic time at which the output should be complete."""


class ScriptedExecutor(Executor):  # type: ignore[misc]
    """A vLLM executor that takes each step's tokens from the scripted model."""

    def _init_executor(self) -> None:
        self._model = Model.load(self.model_config.model)
        self._end = self._model.end
        self._requests: dict[str, _Request] = {}

    def _begin(self, new: Any, unread: int) -> _Request:
        """Decide what to write for a new request."""
        output, chunk = self._model.generate(new.prompt_token_ids, self._grammar(new.sampling_params))
        return _Request(unread, deque(output), chunk, time.monotonic() + self._model.settings.delay)

    def check_health(self) -> None:
        """Do nothing, since there is no worker that could fail."""

    def compile_or_warm_up_model(self) -> list[Any]:
        return []

    def collective_rpc(self, method: Any, *_: Any, non_block: bool = False, **__: Any) -> Any:
        return _deliver([_ANSWERS.get(method)], non_block)

    def execute_model(self, scheduler_output: Any, non_block: bool = False) -> Any:
        for finished in scheduler_output.finished_req_ids:
            self._requests.pop(finished, None)
        for new in scheduler_output.scheduled_new_reqs:
            self._requests[new.req_id] = self._begin(new, len(new.prompt_token_ids) - new.num_computed_tokens)

        tokens: list[list[int]] = []
        pause = 0.0
        for name, count in scheduler_output.num_scheduled_tokens.items():
            request = self._requests[name]
            request.unread -= count
            # The delay is spread over the tokens, so that other requests can join the batch meanwhile.
            pause = max(pause, (request.due - time.monotonic()) / max(len(request.output), 1))
            if request.unread > 0:
                tokens.append([])
            else:
                step = [request.output.popleft() for _ in range(min(request.chunk, len(request.output)))]
                tokens.append(step or [self._end])
        if pause:
            time.sleep(pause)
        names = list(scheduler_output.num_scheduled_tokens)
        return _deliver(ModelRunnerOutput(req_ids=names, sampled_token_ids=tokens), non_block)

    def _grammar(self, parameters: Any) -> Grammar | None:
        if (asked := parameters.structured_outputs) is None:
            return None
        schema = json.loads(asked.json) if isinstance(asked.json, str) else asked.json
        # An engine without a reasoning parser cannot tell where reasoning ends, so it enforces the grammar throughout.
        waits = bool(self.vllm_config.structured_outputs_config.reasoning_parser)
        return Grammar(schema, from_first_token=schema is not None and not waits)


class PlaybackExecutor(ScriptedExecutor):
    """A vLLM executor that writes recorded tokens, and reports the prompt and the settings that it got."""

    def _init_executor(self) -> None:
        mailbox = Mailbox.from_environment()
        assert mailbox is not None
        self._mailbox = mailbox
        self._end = next(iter(model_facts.end_ids(Path(self.model_config.model))), 0)
        self._requests = {}

    def _begin(self, new: Any, unread: int) -> _Request:
        output = self._mailbox.ordered(new.req_id).output
        settings = sampling.of_vllm(new.sampling_params, self.model_config.max_model_len - len(new.prompt_token_ids))
        self._mailbox.report(new.req_id, new.prompt_token_ids, output, settings)
        return _Request(unread, deque(output), chunk=1, due=0.0)


def _deliver(value: Any, non_block: bool) -> Any:
    if not non_block:
        return value
    future: Future[Any] = Future()
    future.set_result(value)
    return future
