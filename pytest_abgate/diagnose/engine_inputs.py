"""Compares what two scripted engines were given for one conformance case."""

import functools
from collections.abc import Iterator

from pytest_abgate.diagnose.cross_check.prompts import PROMPT_CHANGED, prompt_changes
from pytest_abgate.diagnose.cross_check.settings import SETTINGS_DIFFER
from pytest_abgate.records import EngineInput, Fault, Turn

TEXT_IS_MISSING = "text of the request is missing from the prompt"


def input_differences(baseline: Turn, candidate: Turn) -> Iterator[Fault]:
    """Yield each way in which the candidate's engine got another prompt or grammar than the baseline's."""
    first, second = baseline.engine, candidate.engine
    if first is None or second is None:
        return
    if first.grammar and second.grammar and first.grammar != second.grammar:
        kind = f"the baseline's engine had {first.grammar}, and the candidate's {second.grammar}"
        yield Fault(name=SETTINGS_DIFFER.name, kind=kind, detail=kind)
    # A prompt that lacks a text is the defect of its own arm, and the other arm is right to differ from it.
    if _missing(baseline) == _missing(candidate):
        yield from prompt_differences(first, second)


def _missing(turn: Turn) -> list[str]:
    return [fault.detail for fault in turn.faults if fault.kind == TEXT_IS_MISSING]


@functools.lru_cache(maxsize=16)
def prompt_differences(baseline: EngineInput, candidate: EngineInput) -> list[Fault]:
    """Name each difference between two prompts. The tests of one case follow each other, and have the same prompts."""
    if baseline.prompt is None or candidate.prompt is None:
        return []
    if baseline.prompt != candidate.prompt:
        return prompt_changes(baseline.prompt, candidate.prompt, candidate.own_texts)
    if baseline.prompt_ids and candidate.prompt_ids and baseline.prompt_ids != candidate.prompt_ids:
        kind = "the same text has other token ids"
        return [Fault(name=PROMPT_CHANGED.name, kind=kind, detail=kind)]
    return []
