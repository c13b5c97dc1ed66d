"""Checks that an arm kept what a request asked of it beyond the reply's text, and that each API gives one prompt."""

import dataclasses
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pytest_abgate.json_text import Json
from pytest_abgate.judge.arguments import typed
from pytest_abgate.judge.checks import excerpt
from pytest_abgate.judge.contract import miscounts
from pytest_abgate.judge.prompts import TEXT_IS_MISSING, holds, prompt_differences
from pytest_abgate.judge.settings import asks_for_a_grammar, missing_grammar
from pytest_abgate.records import EngineInput, Fault, Reply
from pytest_abgate.scripted.cue import Output
from pytest_abgate.scripted.generation import EngineReport
from pytest_abgate.suites.conformance.preparation import CUE, Prepared
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.chat import CHAT

_ABSENT = object()


@dataclass(frozen=True)
class Answered:
    """A case that an arm has answered with a completion."""

    prepared: Prepared
    document: Json
    replies: list[Reply]
    report: EngineReport | None
    """What the engine got and did, or None if it could not be asked."""

    @property
    def meant(self) -> Output:
        """What the reply has to hold: the case's output, as far as the engine wrote it."""
        prepared, meaning = self.prepared, self.prepared.meaning
        if self.report is None:
            meaning = prepared.model.within_the_switch(meaning, prepared.switch)
        elif meaning.verbatim is None and not self.report.reasoned:
            meaning = dataclasses.replace(meaning, reasoning="")
        return meaning.until(prepared.stops)


def _texts_reach_the_prompt(answered: Answered) -> Iterator[Fault]:
    prepared, prompt = answered.prepared, answered.report.prompt if answered.report else None
    if not prompt:
        return
    for text in chat.texts_for_the_model(prepared.request):
        # A template may leave a text out by right, or write it as JSON.
        is_due = text != CUE and (prepared.prompt is None or text in prepared.prompt)
        if is_due and not holds(prompt, text):
            detail = f"{TEXT_IS_MISSING}: {excerpt(text)}"
            yield Fault(name="prompt_changed", kind=TEXT_IS_MISSING, detail=detail, part="prompt")


def _thinking_is_off(answered: Answered) -> Iterator[Fault]:
    if chat.switches_thinking_off(answered.prepared.request) and answered.report and answered.report.may_reason:
        kind = "thinking was not switched off"
        end = json.dumps((answered.report.prompt or "")[-60:], ensure_ascii=False)
        yield Fault(name="ignored_control", kind=kind, detail=f"{kind}: the prompt ends with {end}", part="prompt")


def _grammar_is_in_force(answered: Answered) -> Iterator[Fault]:
    report, wanted = answered.report, asks_for_a_grammar(answered.prepared.read)
    if report and report.answer_was_free and wanted:
        when = "never applied" if report.grammar_from is None else f"applied only from token {report.grammar_from}"
        yield missing_grammar(wanted, f"in the engine, one {when}")


def _choices_are_counted(answered: Answered) -> Iterator[Fault]:
    if len(answered.replies) != (wanted := answered.prepared.read.choices):
        detail = f"n is {wanted}, and {len(answered.replies)} choice(s) came back"
        yield Fault(name="ignored_control", kind="the number of choices is wrong", detail=detail, part="fields")


def _tokens_have_logprobs(answered: Answered) -> Iterator[Fault]:
    if (wanted := answered.prepared.read.logprobs) is None:
        return
    scored, meant = CHAT.scored_tokens_in(answered.document), answered.meant
    spelt = "".join(token.text for token in scored)
    parts = {"the text": [meant.text.strip()], "a call": [call.name for call in meant.calls]}
    for part, texts in parts.items():
        if not all(text in spelt for text in texts if text.isascii()):
            total = answered.report.output_tokens if answered.report else "the"
            detail = f"logprobs cover {len(scored)} of {total} tokens, which spell {excerpt(spelt)}"
            yield _of_logprobs(f"logprobs leave out tokens of {part}", detail)
    if short := next((token for token in scored if token.likeliest != wanted), None):
        detail = f"top_logprobs is {wanted}, and {excerpt(short.text)} has {short.likeliest}"
        yield _of_logprobs("the number of top logprobs is wrong", detail)


def _of_logprobs(kind: str, detail: str) -> Fault:
    return Fault(name="ignored_control", kind=kind, detail=detail, part="fields", field="logprobs")


def _usage_is_true(answered: Answered) -> Iterator[Fault]:
    prepared, report, reply = answered.prepared, answered.report, answered.replies[0]
    if report is None:
        return
    choices = len(answered.replies)
    total = min(report.output_tokens, prepared.read.max_tokens or report.output_tokens) * choices
    # A frontend may leave the end token out, and a stop string leaves open how far the engine got.
    # Some frontends also give the engine a slightly lower limit than the request has.
    least = 1 if prepared.case.cut or prepared.stops else total - choices
    counts = None if prepared.stops and reply.completion_tokens else range(least, total + 1)
    yield from miscounts(reply, answered.document, report.prompt_tokens, counts)


def _layout_is_true(answered: Answered) -> Iterator[Fault]:
    """Check what only some APIs say of a reply: the order of its parts, what stopped it, and which calls are whole."""
    prepared, meaning = answered.prepared, answered.prepared.meaning
    layout, after = prepared.wire.layout_of(answered.document), meaning.after.strip()
    if after and after not in meaning.text and after in (layout.text_before_calls or ""):
        kind = "text that followed a call comes before it"
        yield Fault(
            name="altered_value", kind=kind, detail=f"{kind}: {excerpt(layout.text_before_calls or '')}", part="fields"
        )
    is_stopped = bool(prepared.read.stop) and answered.meant.text != meaning.text
    if layout.names_a_stop_string is False and is_stopped:
        kind = "a stop string is not given as the reason"
        yield Fault(
            name="finish_mismatch", kind=kind, detail=f"{kind}: {prepared.read.stop[0]} ended the output", part="fields"
        )
    if prepared.case.cut == "call" and (layout.finished_calls or 0) >= len(meaning.calls):
        kind = "a call that the limit cut is marked as complete"
        yield Fault(
            name="finish_mismatch",
            kind=kind,
            detail=f"{kind}: {answered.replies[0].calls[-1].arguments}",
            part="fields",
        )


def fields_are_as_expected(fields: Json, document: Json) -> Iterator[Fault]:
    for path, expected in fields.items():
        value = _at(document, path)
        if value is _ABSENT and expected is None:
            continue
        if value is _ABSENT or typed(value) != typed(expected):
            got = "missing" if value is _ABSENT else typed(value)[:120]
            detail = f"{path} is {got}, not {typed(expected)[:120]}"
            yield Fault(name="altered_value", kind=f"{path} is not as expected", detail=detail, part="fields")


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        if isinstance(value, list):
            value = {str(index): each for index, each in enumerate(value)}
        value = value.get(name, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


PROMISES: tuple[Callable[[Answered], Iterator[Fault]], ...] = (
    _texts_reach_the_prompt,
    _thinking_is_off,
    _grammar_is_in_force,
    _choices_are_counted,
    _tokens_have_logprobs,
    _usage_is_true,
    _layout_is_true,
)


def changes_from_chat(prepared: Prepared, through_chat: EngineInput, own: EngineInput) -> Iterator[Fault]:
    api = f"/v1/{prepared.wire.path}"
    for fault, _ in prompt_differences(_comparable(through_chat, prepared), _comparable(own, prepared)):
        detail = f"with chat as the baseline and {api} as the candidate, {fault.detail}"
        yield Fault(
            name=fault.name, kind=f"through {api} and not through chat, {fault.kind}", detail=detail, part="prompt"
        )


def _comparable(given: EngineInput, prepared: Prepared) -> EngineInput:
    """Leave out the think tag that only our own template adds when a frontend spells out that thinking is on."""
    family, prompt = prepared.model.family, given.prompt or ""
    if not prepared.model.card.template_is_ours:
        return given
    if family.opens_reasoning(prompt):
        prompt = prompt.rstrip().removesuffix(family.think[0].strip())
    return given.model_copy(update={"prompt": prompt, "prompt_ids": None}) if given.prompt else given
