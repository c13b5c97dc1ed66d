"""Checks that an arm kept what a request asked of it beyond the reply's text, and that each API gives one prompt."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_abgate.errors import counted
from pytest_abgate.json_text import Json
from pytest_abgate.judge.arguments import typed
from pytest_abgate.judge.checks import excerpt
from pytest_abgate.judge.contract import BAD_LOGPROBS, miscounts, zero_usage
from pytest_abgate.judge.prompts import TEXT_IS_MISSING, holds, prompt_differences
from pytest_abgate.judge.settings import asks_for_a_grammar, missing_grammar
from pytest_abgate.records import EngineInput, Fault, Reply, Request
from pytest_abgate.scripted.cue import MARK, Output, last_cue
from pytest_abgate.scripted.family import TAG
from pytest_abgate.scripted.generation import EngineReport
from pytest_abgate.suites.conformance.case import CUE
from pytest_abgate.suites.conformance.preparation import Prepared
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.completions import COMPLETIONS
from pytest_abgate.wire.protocol import ScoredToken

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


def _grammar_is_as_sent(answered: Answered) -> Iterator[Fault]:
    """A frontend may translate a grammar, as from a list of choices into EBNF, but all its words have to be left."""
    field, settings = answered.prepared.read.grammar_field, answered.report.settings if answered.report else None
    if field and settings and "grammar" in settings:
        got = json.dumps(settings["grammar"])
        words = re.findall(r"[a-z]{4,}", json.dumps(_at(answered.prepared.request, field)))
        if lost := next((word for word in words if word not in got), None):
            kind = f"the grammar of the field {field} was altered"
            detail = f"{kind}: the engine's lacks {lost}, and is {got[:160]}"
            yield Fault(name="ignored_control", kind=kind, detail=detail, part="settings", field="grammar")


def _no_call_is_made_against_the_choice(answered: Answered) -> Iterator[Fault]:
    if answered.prepared.read.tool_choice == "none" and (calls := answered.replies[0].calls):
        kind = "a call came back although tool_choice is none"
        yield Fault(name="ignored_control", kind=kind, detail=f"{kind}: {calls[0].name}")


def _cut_reasoning_is_no_answer(answered: Answered) -> Iterator[Fault]:
    reply = answered.replies[0]
    if answered.prepared.case.cut == "reasoning" and answered.meant.reasoning and reply.content:
        kind = "reasoning that the limit cut was left in the content"
        yield Fault(name="reasoning_in_content", kind=kind, detail=f"{kind}: {excerpt(reply.content)}")


def _a_plain_prompt_stays_plain(answered: Answered) -> Iterator[Fault]:
    """Completions may add only special tokens to a prompt, and with `echo` the reply starts with that prompt."""
    prompt = answered.report.prompt if answered.report else None
    if answered.prepared.wire is not COMPLETIONS or not prompt:
        return
    if added := TAG.sub("", prompt.partition(MARK)[0] + last_cue(prompt)[1]).strip():
        kind = "text was added to a prompt of Completions"
        yield Fault(name="prompt_changed", kind=kind, detail=f"{kind}: {excerpt(added)}", part="prompt")
    if answered.prepared.sent.get("echo") and MARK not in answered.replies[0].content:
        detail = f"echo is true, and the text is {excerpt(answered.replies[0].content)}"
        yield Fault(name="ignored_control", kind="the prompt is not echoed", detail=detail)


def _choices_are_counted(answered: Answered) -> Iterator[Fault]:
    return miscounted_choices(answered.prepared.read, answered.replies)


def miscounted_choices(request: Request, replies: Sequence[Reply]) -> Iterator[Fault]:
    if len(replies) != request.choices:
        detail = f"n is {request.choices}, and {counted(len(replies), 'choice')} came back"
        yield Fault(name="ignored_control", kind="the number of choices is wrong", detail=detail, part="fields")


def _tokens_have_logprobs(answered: Answered) -> Iterator[Fault]:
    prepared, meant = answered.prepared, answered.meant
    if prepared.read.logprobs is not None:
        parts = {"the text": [meant.text.strip()], "a call": [call.name for call in meant.calls]}
        yield from missing_logprobs(prepared.read.logprobs, prepared.wire.scored_tokens_in(answered.document), parts)


def missing_logprobs(wanted: int, scored: Sequence[ScoredToken], parts: Mapping[str, list[str]]) -> Iterator[Fault]:
    """Check that the scored tokens spell each part's texts, and that each lists the `wanted` likeliest tokens."""
    spelt = "".join(token.text for token in scored)
    for part, texts in parts.items():
        if not all(text in spelt for text in texts if text.isascii()):
            detail = f"logprobs cover {counted(len(scored), 'token')}, which spell {excerpt(spelt)}"
            yield _of_logprobs(f"logprobs leave out tokens of {part}", detail)
    if short := next((token for token in scored if token.likeliest != wanted), None):
        detail = f"top_logprobs is {wanted}, and {excerpt(short.text)} has {short.likeliest}"
        yield _of_logprobs("the number of top logprobs is wrong", detail)


def _of_logprobs(kind: str, detail: str) -> Fault:
    return Fault(name=BAD_LOGPROBS.name, kind=kind, detail=detail, part="fields", field="logprobs")


def _usage_is_true(answered: Answered) -> Iterator[Fault]:
    prepared, report, reply = answered.prepared, answered.report, answered.replies[0]
    if prepared.case.is_invalid:
        return  # Nothing says where such a request ends the output.
    if report is None:
        yield from zero_usage(reply, answered.document)
        return
    choices = len(answered.replies)
    total = min(report.output_tokens, prepared.read.max_tokens or report.output_tokens) * choices
    # A frontend may leave the end token out, and a stop string leaves open how far the engine got.
    # Some frontends also give the engine a slightly lower limit than the request has.
    least = 1 if prepared.case.cut or prepared.stops else total - choices
    counts = None if prepared.stops and reply.completion_tokens else range(max(least, 1), total + 1)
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
    _grammar_is_as_sent,
    _no_call_is_made_against_the_choice,
    _cut_reasoning_is_no_answer,
    _a_plain_prompt_stays_plain,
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
