"""Holds the prompt that an arm makes through another API against the one that it makes through chat."""

from collections.abc import Iterator

from pytest_abgate.judge.prompts import prompt_differences
from pytest_abgate.records import EngineInput, Fault
from pytest_abgate.suites.conformance.preparation import Prepared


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
