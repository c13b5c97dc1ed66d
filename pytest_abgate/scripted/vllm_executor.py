"""Takes the place of vLLM's forward pass, and of nothing else. It reaches into vLLM 0.27.1 to 0.36."""

import itertools
import time
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from vllm.v1.executor.abstract import Executor
from vllm.v1.outputs import LogprobsLists, LogprobsTensors, ModelRunnerOutput

from . import model_facts, sampling
from .generation import CHOSEN_LOGPROB, Generation, likeliest_tokens
from .mailbox import Mailbox
from .model import Model
from .own_limit import driving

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
    generation: Generation
    due: float = 0.0
    """The monotonic time at which the output should be complete."""
    logprobs: int | None = None
    """The number of other tokens whose log-probabilities are wanted, or None if no log-probability is."""
    prompt_logprobs: Any = None
    """The log-probabilities of the prompt's tokens, if they are wanted and have not been handed over yet."""


class ScriptedExecutor(Executor):  # type: ignore[misc]
    """A vLLM executor that takes each step's tokens from the scripted model."""

    @driving("vLLM")
    def _init_executor(self) -> None:
        self._requests: dict[str, _Request] = {}
        self._scheduled: list[str] = []
        self._load()

    def _load(self) -> None:
        self._model = Model.load(self.model_config.model)
        markup = [*self._model.family.tokens, *self._model.card.ends]
        self._markup_ids = [number for token in markup for number in self._model.vocabulary.encode(token)]

    def _begin(self, new: Any) -> _Request:
        """Decide what to write for a new request."""
        settings = sampling.of_vllm(new.sampling_params, self.model_config.max_model_len - len(new.prompt_token_ids))
        generation = self._model.generate(new.prompt_token_ids, settings)
        return _Request(0, generation, time.monotonic() + self._model.settings.delay)

    def check_health(self) -> None:
        """Do nothing, since there is no worker that could fail."""

    def compile_or_warm_up_model(self) -> list[Any]:
        return []

    def collective_rpc(self, method: Any, *_: Any, non_block: bool = False, **__: Any) -> Any:
        return _deliver([_ANSWERS.get(method)], non_block)

    @driving("vLLM")
    def execute_model(self, scheduler_output: Any, non_block: bool = False) -> Any:
        """Read the prompts. Since this gives no output, vLLM then calls `sample_tokens` with its grammars' masks."""
        for finished in scheduler_output.finished_req_ids:
            self._requests.pop(finished, None)
        for new in scheduler_output.scheduled_new_reqs:
            request = self._requests[new.req_id] = self._begin(new)
            request.unread = len(new.prompt_token_ids) - new.num_computed_tokens
            request.logprobs = new.sampling_params.logprobs
            if (count := new.sampling_params.prompt_logprobs) is not None:
                table = _logprobs([new.prompt_token_ids[1:]], [count])
                request.prompt_logprobs = LogprobsTensors(*map(torch.from_numpy, table[:3]))
        pause = 0.0
        for name, count in scheduler_output.num_scheduled_tokens.items():
            request = self._requests[name]
            request.unread -= count
            # The delay is spread over the tokens, so that other requests can join the batch meanwhile.
            pause = max(pause, (request.due - time.monotonic()) / max(request.generation.left, 1))
        if pause:
            time.sleep(pause)
        self._scheduled = list(scheduler_output.num_scheduled_tokens)
        return _deliver(None if self._scheduled else self.sample_tokens(None), non_block)

    @driving("vLLM")
    def sample_tokens(self, grammar_output: Any, non_block: bool = False) -> Any:
        masks = {}
        if grammar_output is not None:
            masks = dict(
                zip(grammar_output.structured_output_request_ids, grammar_output.grammar_bitmask, strict=False)
            )
        requests = [self._requests[name] for name in self._scheduled]
        tokens = [
            self._step(request.generation, masks.get(name)) if request.unread <= 0 else []
            for name, request in zip(self._scheduled, requests, strict=True)
        ]
        table = _logprobs(tokens, [request.logprobs for request in requests])
        fields = {"req_ids": self._scheduled, "sampled_token_ids": tokens, "logprobs": table}
        fields["prompt_logprobs_dict"] = {}
        for name, request in zip(self._scheduled, requests, strict=True):
            if request.unread <= 0 and request.prompt_logprobs is not None:
                fields["prompt_logprobs_dict"][name], request.prompt_logprobs = request.prompt_logprobs, None
        if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__:
            fields["req_id_to_index"] = {name: index for index, name in enumerate(self._scheduled)}
        return _deliver(ModelRunnerOutput(**fields), non_block)

    def _step(self, generation: Generation, mask: Any) -> list[int]:
        """Write one step. A mask has one bit for each token of the vocabulary, and holds for a single token."""
        if mask is None:
            return generation.step()
        allowed = np.unpackbits(mask.view(np.uint8), bitorder="little")
        # While the model reasons, vLLM masks at most the tags that would end the reasoning in the wrong way.
        applies = generation.report.grammar_from is not None or not np.delete(allowed, self._markup_ids).all()
        return [generation.step_within(lambda token: bool(allowed[token]), grammar_applies=applies)]


class PlaybackExecutor(ScriptedExecutor):
    """A vLLM executor that writes recorded tokens, and reports the prompt and the settings that it got."""

    def _load(self) -> None:
        mailbox = Mailbox.from_environment()
        assert mailbox is not None
        self._mailbox = mailbox
        self._end = next(iter(model_facts.end_ids(Path(self.model_config.model))), 0)

    def _begin(self, new: Any) -> _Request:
        output = self._mailbox.ordered(new.req_id).output
        settings = sampling.of_vllm(new.sampling_params, self.model_config.max_model_len - len(new.prompt_token_ids))
        self._mailbox.report(new.req_id, new.prompt_token_ids, output, settings)
        return _Request(0, Generation.of(output, self._end))

    def _step(self, generation: Generation, mask: Any) -> list[int]:
        return generation.step()


def _logprobs(tokens: list[list[int]], wanted: list[int | None]) -> Any:
    """A row for each token of the step, which has that token first and then the likeliest ones."""
    counts = [count for count in wanted if count is not None]
    if not counts:
        return None
    rows = [[(token, CHOSEN_LOGPROB), *likeliest_tokens(token, max(counts))] for step in tokens for token in step]
    table = np.array(rows).reshape(len(rows), max(*counts, 0) + 1, 2)
    starts = [0, *itertools.accumulate(map(len, tokens))]
    return LogprobsLists(
        table[..., 0].astype(int), table[..., 1].astype(np.float32), np.ones(len(rows), dtype=int), starts
    )


def _deliver(value: Any, non_block: bool) -> Any:
    if not non_block:
        return value
    future: Future[Any] = Future()
    future.set_result(value)
    return future
