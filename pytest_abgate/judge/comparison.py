"""Judges two arms' readings of the same request and the same tokens. No difference passes.

The first question is whether the readings differ, and the second who is wrong. The second answer only chooses the word:
a difference that no referee decides is still a change, and credit needs proof of the candidate's whole reading.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_abgate.judge import fields, triggers
from pytest_abgate.judge.prompts import PROMPT_CHANGED, TEXT_IS_MISSING, prompt_differences
from pytest_abgate.judge.replies import Misreading, are_alike, misreadings
from pytest_abgate.judge.settings import SETTINGS_DIFFER, settings_changes
from pytest_abgate.records import Difference, EngineInput, Fault, Request, Role, Turn

_SAY_NOTHING_OF_THE_TURN = ("prompt_drift", "connection_error")
_FIELDS_OF_THE_REPLY = ("content", "reasoning", "reasoning_content", "tool_calls", "finish_reason", "output")
_FIELDS_OF_ITS_END = ("stop_reason", "stop_sequence", "matched_stop", "status", "incomplete_details")


class Finding(NamedTuple):
    """One thing that is wrong or different in a turn."""

    arm: Role | None
    """The arm that a referee shows to be wrong, or None for a change that no referee decides."""
    fault: Fault
    is_shared: bool = False
    """Whether the baseline has this fault of the candidate too."""

    def as_difference(self, turn: int) -> Difference:
        fault = self.fault
        return Difference(
            fault=fault.name,
            kind=fault.kind or "",
            detail=fault.detail,
            arm=self.arm,
            turns=(turn,),
            shared=self.is_shared,
            trigger=fault.trigger,
        )


@dataclass(frozen=True)
class Basis:
    """What is known of a turn besides its two readings, each of which holds the faults that it shows by itself."""

    request: Request
    is_one_stack: bool = False
    """Whether both readings come from builds of one stack, so that even its own fields and spacing have to agree."""
    differ_on_purpose: bool = False
    """Whether the arms have different models, tokenizers or chat templates."""
    is_expected: bool = False
    """Whether each reply has been held against the one right reply."""
    is_scripted: bool = False
    """Whether the baseline's reply is no standard: it is the faultless scripted arm's, or a real model wrote it."""
    uncompared: tuple[str, ...] = ()
    """The fields that one of the readings cannot have."""
    end_token: str = ""
    proves: Callable[[Role, Misreading], bool] = lambda role, misreading: False
    """Whether a referee shows that this arm's reply is wrong in this way."""
    is_wholly_right: Callable[[], bool] = lambda: False
    """Whether a referee shows that the candidate's whole reply is right."""


def basis_of_a_case(baseline_kind: str | None, candidate_kind: str, *, is_open: bool, on_purpose: bool) -> Basis:
    """What is known of a conformance case, whose readings have been held against its expected reply."""
    return Basis(
        Request(tools=None),
        is_one_stack=baseline_kind == candidate_kind,
        differ_on_purpose=on_purpose,
        is_expected=not is_open,
        is_scripted=baseline_kind == "scripted",
    )


def is_on_purpose(difference: Difference, differ_on_purpose: bool) -> bool:
    """Whether a change only follows from giving the arms different models, tokenizers or chat templates."""
    is_in_the_input = difference.fault in (PROMPT_CHANGED.name, SETTINGS_DIFFER.name)
    return differ_on_purpose and difference.arm is None and is_in_the_input


def judge(baseline: Turn | None, candidate: Turn, basis: Basis) -> list[Finding]:
    """Return all that is wrong with the candidate's reading, and all in which it differs from the baseline's."""
    findings = list(_compared(baseline, candidate, basis)) if baseline else list(map(_new, _faults_of(candidate)))
    once = {(each.arm, each.fault.name, each.fault.kind, each.fault.trigger): each for each in reversed(findings)}
    return [each._replace(fault=_with_trigger(each.fault, candidate)) for each in reversed(once.values())]


def _with_trigger(fault: Fault, turn: Turn) -> Fault:
    return fault.model_copy(update={"trigger": triggers.of_fault(fault, turn.conditions)})


def _new(fault: Fault) -> Finding:
    return Finding("candidate", fault)


def _faults_of(turn: Turn) -> list[Fault]:
    return [fault for fault in turn.faults if fault.name not in _SAY_NOTHING_OF_THE_TURN]


def _symptom(fault: Fault) -> tuple[str, str | None]:
    """What two arms' faults have to have in common to be the same. Each stack words its errors in its own way."""
    return fault.name, fault.kind.partition(" (")[0] if fault.kind and fault.name == "http_error" else fault.kind


def _lacking(faults: Iterable[Fault], others: Iterable[Fault]) -> list[Fault]:
    symptoms = set(map(_symptom, others))
    return [fault for fault in faults if _symptom(fault) not in symptoms]


def _compared(baseline: Turn, candidate: Turn, basis: Basis) -> Iterator[Finding]:
    ours, theirs = _faults_of(candidate), _faults_of(baseline)
    own, only_theirs = _lacking(ours, theirs), _lacking(theirs, ours)
    shared = [fault for fault in ours if fault not in own]
    in_inputs = list(_input_changes(baseline, candidate, basis))
    if any(each.arm and each.fault.part == "prompt" for each in in_inputs):
        own = [fault for fault in own if fault.kind != TEXT_IS_MISSING]  # The comparison says which text, and where.
    in_reply, proven_theirs = _reply_changes(baseline, candidate, basis)
    only_theirs += proven_theirs

    has_no_fault = not ours and not any(each.arm for each in (*in_inputs, *in_reply))
    is_mended = bool(only_theirs) and has_no_fault and _is_right(baseline, candidate, basis)
    has_another_grammar = _has_another_grammar(baseline, candidate, basis)
    if is_mended and has_another_grammar:
        is_mended = not any(_rests_on_the_grammar(fault, basis) for fault in only_theirs)
    mended = [fault for fault in only_theirs if is_mended and (fault.part != "prompt" or _matches_template(candidate))]
    changes = [*in_inputs, *in_reply, *_other_changes(baseline, candidate, basis, [*own, *mended])]
    found = [*map(_new, own), *(each for each in changes if not _is_explained(each, own, mended, basis))]
    if has_another_grammar:
        found = [each._replace(arm=None) if _rests_on_the_grammar(each.fault, basis) else each for each in found]
    yield from found
    yield from (Finding("candidate", fault, is_shared=True) for fault in shared)
    yield from (Finding("baseline", fault) for fault in mended)
    if candidate.reply is None:
        return
    for fault in only_theirs:
        if fault not in mended and not any(each.fault.part == fault.part for each in found):
            yield Finding(None, fault.model_copy(update={"kind": f"only on the baseline, {fault.kind or fault.name}"}))


def have_one_reply(first: Turn, second: Turn) -> bool:
    """Whether both turns have a reply, and the two are alike."""
    return first.reply is not None and second.reply is not None and are_alike(first.reply, second.reply)


def _is_right(baseline: Turn, candidate: Turn, basis: Basis) -> bool:
    return basis.is_expected or have_one_reply(baseline, candidate) or basis.is_wholly_right()


def _matches_template(turn: Turn) -> bool:
    return bool(turn.engine and turn.engine.matches_template)


def _is_explained(change: Finding, own: list[Fault], mended: list[Fault], basis: Basis) -> bool:
    """Whether a referee has already named this change, as the candidate's fault or as the baseline's."""
    part, named = change.fault.part, [*own, *mended]
    if part == "settings":
        return any(fault.part == part and fault.field == change.fault.field for fault in named)
    if part == "status" or (part == "reply" and basis.is_expected):
        return any(fault.part == part and fault.kind for fault in named)
    is_credited = any(fault.part == part and fault.kind for fault in mended)
    return change.arm is None and part in ("prompt", "reply") and is_credited


def _has_another_grammar(baseline: Turn, candidate: Turn, basis: Basis) -> bool:
    """Whether the engines got different grammars for tokens that were recorded under one of them."""
    first, second = (turn.engine.settings if turn.engine else None for turn in (baseline, candidate))
    return (
        not basis.is_expected
        and first is not None
        and second is not None
        and first.get("grammar") != second.get("grammar")
    )


def _rests_on_the_grammar(fault: Fault, basis: Basis) -> bool:
    """An engine may refuse what another grammar allowed, and a forced call takes the form of its own grammar."""
    return fault.part == "status" or (fault.part == "reply" and basis.request.forces_a_call)


def _input_changes(baseline: Turn, candidate: Turn, basis: Basis) -> Iterator[Finding]:
    """Compare what the two engines got. Only the request's own text can referee a prompt."""
    first, second = baseline.engine, candidate.engine
    if first is None or second is None:
        return
    for fault, loses_text in prompt_differences(first, second):
        yield Finding("candidate" if loses_text and not basis.differ_on_purpose else None, fault)
    if first.grammar and second.grammar and first.grammar != second.grammar:
        kind = f"grammar differs (the baseline's engine had {first.grammar}, and the candidate's {second.grammar})"
        yield Finding(None, Fault(name=SETTINGS_DIFFER.name, kind=kind, detail=kind, part="settings", field="grammar"))
        uncompared = {"grammar"}
    else:
        uncompared = set()
    if (settings := _both_settings(first, second, basis)) is not None:
        changes = settings_changes(settings[0], settings[1], names={*settings[0], *settings[1]} - uncompared)
        yield from (Finding(None, fault) for fault in changes)


def _both_settings(first: EngineInput, second: EngineInput, basis: Basis) -> list[dict[str, Any]] | None:
    """Both engines' settings. For an arm that does not show its own, those that the request calls for stand in."""
    known = first if second.settings is None else second
    if known.settings is None:
        return None
    both = [dict(known.called_for if each.settings is None else each.settings) for each in (first, second)]
    # Some frontends look for stop strings themselves, which shows in the reply.
    unknowable = [] if basis.is_one_stack else ["stop"]
    if None in (first.settings, second.settings) and known.needs_a_grammar:
        unknowable.append("grammar")
    return [{name: value for name, value in each.items() if name not in unknowable} for each in both]


def _reply_changes(baseline: Turn, candidate: Turn, basis: Basis) -> tuple[list[Finding], list[Fault]]:
    """Name how the candidate's reply differs from the baseline's, and what the baseline is proven to get wrong."""
    first, second = baseline.reply, candidate.reply
    if first is None or second is None or basis.is_scripted or are_alike(first, second):
        return [], []
    if basis.is_expected and _written_tokens(baseline) != _written_tokens(candidate):
        return [], []  # Another prompt or grammar had the model write something else, and is reported itself.
    ours = misreadings(basis.request, second, first, basis.end_token)
    theirs = misreadings(basis.request, first, second, basis.end_token)
    changes = [Finding("candidate" if basis.proves("candidate", each) else None, each.fault) for each in ours]
    return changes, [each.fault for each in theirs if basis.proves("baseline", each)]


def _other_changes(baseline: Turn, candidate: Turn, basis: Basis, named: list[Fault]) -> Iterator[Finding]:
    """Compare the statuses, and every field of the two answers that no other finding covers."""
    if baseline.status != candidate.status and not basis.is_scripted:
        kind = f"the status is {candidate.status}, not {baseline.status}"
        yield Finding(None, Fault(name="http_error", kind=kind, detail=kind, part="status"))
    first, second = baseline.document, candidate.document
    if first is None or second is None:
        return
    covered = [*basis.uncompared, *(fault.field for fault in named if fault.field and fault.part != "settings")]
    if not have_one_reply(baseline, candidate):
        covered += (*_FIELDS_OF_THE_REPLY, *_FIELDS_OF_ITS_END)
    if _has_other_tokens(baseline, candidate) or basis.differ_on_purpose:
        covered.append("usage")  # Each arm's usage is held against its own engine.
    if basis.is_scripted:
        covered += ("completion_tokens", "total_tokens", "logprobs")  # Referees say which of these are right.
    if basis.differ_on_purpose:
        covered += ("model", "logprobs")
    if not basis.is_one_stack:
        first, second = fields.without_style(first), fields.without_style(second)
    yield from (Finding(None, fault) for fault in fields.field_changes(first, second, covered))


def _has_other_tokens(baseline: Turn, candidate: Turn) -> bool:
    first, second = baseline.engine, candidate.engine
    return first is not None and second is not None and first.token_counts != second.token_counts


def _written_tokens(turn: Turn) -> int | None:
    return turn.engine.token_counts[1] if turn.engine else None
