"""Takes the place of the model in SGLang's scheduler. It reaches into SGLang 0.5.21 and 1.0.1.

The tests in tests/heavy/ run it on both.
"""

import functools
import time
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.model_executor.forward_batch_info import ForwardBatch

from . import model_facts, sampling
from .generation import Generation, likeliest_tokens
from .mailbox import Mailbox
from .model import Model
from .own_limit import driving

_FOLDER = Path(__file__).parents[2]
"""The model's folder, in which this plugin lies."""
_NEVER = 1 << 30
_CONTEXT_RESERVE = 2
"""The tokens by which SGLang's limit for a request without one falls short of the context."""


@dataclass
class _Request:
    """The output that one request has still to write."""

    generation: Generation
    due: float = 0.0
    """The monotonic time at which the output should be complete."""
    unsent: int = 0
    """The number of tokens in the chunk that is being made."""


_requests: weakref.WeakKeyDictionary[Any, _Request] = weakref.WeakKeyDictionary()


@functools.cache
def _model() -> Model:
    return Model.load(_FOLDER)


def _begin(request: Any, context_length: int) -> _Request:
    prompt = list(request.origin_input_ids)
    settings = sampling.of_sglang(request.sampling_params, context_length - len(prompt) - _CONTEXT_RESERVE)
    if mailbox := Mailbox.from_environment():
        output = mailbox.ordered(request.rid).output
        mailbox.report(request.rid, prompt, output, settings)
        return _Request(Generation.of(output, next(iter(model_facts.end_ids(_FOLDER)), 0)))
    generation = _model().generate(prompt, settings)
    return _Request(generation, time.monotonic() + _model().settings.delay)


@driving("SGLang")
def forward(worker: Any, batch: Any, *_: Any, **__: Any) -> Any:
    """Write one token for each request, within the masks of SGLang's own grammars."""
    allowed = _allowed(batch, worker.model_config.vocab_size)
    tokens, pause = [], 0.0
    for row, request in enumerate(batch.reqs):
        if request not in _requests:
            _requests[request] = _begin(request, worker.model_config.context_len)
        own = _requests[request]
        # The delay is spread over the tokens, so that other requests can join the batch meanwhile.
        pause = max(pause, (own.due - time.monotonic()) / max(own.generation.left, 1))
        tokens.append(_step(request, own, None if allowed is None else allowed[row]))
    time.sleep(pause)
    output = LogitsProcessorOutput(next_token_logits=None)
    if batch.return_logprob:
        output = _with_logprobs(worker, batch, tokens)
    return GenerationBatchResult(logits_output=output, next_token_ids=torch.tensor(tokens), can_run_cuda_graph=False)


def _allowed(batch: Any, size: int) -> Any:
    """Whether each request may write each token, or None if no grammar is in force. A recording obeys none."""
    grammars = [request.grammar for request in batch.reqs]
    if not any(grammars) or Mailbox.from_environment():
        return None
    info, logits = batch.sampling_info, torch.zeros(len(grammars), size)
    info.grammars = grammars
    if hasattr(info, "update_regex_vocab_mask"):  # Before 1.0.
        info.update_regex_vocab_mask()
        info.grammar_mask.apply(logits)
        info.grammar_mask = None
    else:
        from sglang.srt.sampling.grammar_mask import apply_grammar_mask

        apply_grammar_mask(logits, info)
    return logits == 0


def _step(request: Any, own: _Request, allowed: Any) -> int:
    """Choose a request's next token, and tell SGLang whether a chunk ends with it."""
    generation, asked = own.generation, request.sampling_params
    if allowed is not None and request.grammar is not None:
        token = generation.step_within(lambda token: bool(allowed[token]), grammar_applies=not allowed.all())
    elif generation.is_recall and generation.left < asked.max_new_tokens:
        # A recalled prompt has thousands of tokens and is not under test, so it takes a single step.
        *skipped, token = generation.step()
        request.output_ids.extend(skipped)
    else:
        (token,) = generation.step(1)
    own.unsent += 1
    # SGLang sends the first token at once, whatever the interval.
    is_whole = own.unsent >= generation.chunking.after(len(request.output_ids) + 1 - own.unsent)
    asked.stream_interval = 1 if is_whole else _NEVER
    if is_whole:
        own.unsent = 0
    return token


def _with_logprobs(worker: Any, batch: Any, tokens: list[int]) -> Any:
    """Have SGLang's own sampler work out the log-probabilities, from logits that favour these tokens."""
    logits = torch.full((len(tokens), worker.model_config.vocab_size), -1000.0)
    for row, token in enumerate(tokens):
        for rank, (other, _) in enumerate(likeliest_tokens(token, 20)):
            logits[row, other] = -40.0 * rank
    output = LogitsProcessorOutput(next_token_logits=logits)
    inputs = ForwardBatch.init_new(batch, worker.model_runner, return_hidden_states_before_norm=False)
    # The tokens are chosen already. To draw with a seed, SGLang 1.0 would need a kernel that only a GPU's build has.
    if greedy := getattr(inputs.sampling_info, "greedy", None):
        inputs.sampling_info = greedy(len(tokens), vocab_size=logits.shape[1], device=logits.device)
    worker.model_runner.sample(output, inputs)
    return output
