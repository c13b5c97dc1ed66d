"""Works out a generated folder's card, from a family and from whatever the real model brings along."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from . import template
from .card import ModelCard
from .families import HARMONY
from .family import TAG, Family
from .model_facts import end_ids, special_tokens
from .probing import CALL, Probe, Style
from .rendering import TemplateError
from .vocabulary import BEGIN, END, OTHER_END, START, vocabulary_in

GENERATED_NAMES = {"eos_token": END, "bos_token": BEGIN}
"""The special tokens that a chat template is given where the model's own tokenizer is not at hand."""


class UnusableError(Exception):
    """A vocabulary or a template cannot be used. The message gives the reason and the remedy."""


def generated_card(family: Family, chat_template: str | None = None) -> ModelCard:
    """The card for a generated tokenizer, with a real chat template or else a generated one."""
    if family is HARMONY:
        return ModelCard(family.name, "o200k", list(family.ends), family.ends[1], marks_new_turn=False)
    ends = list(dict.fromkeys([*family.ends, END, OTHER_END]))
    origin = dict(family.origin) if family.origin else None
    card = ModelCard(family.name, "bytes", ends, f"{START}assistant", family_origin=origin)
    if chat_template is None:
        return dataclasses.replace(card, template=template.generated(family))
    return _with_template(card, family, chat_template, GENERATED_NAMES)


def real_card(family: Family, real: Path, chat_template: str | None) -> ModelCard:
    """The card for the tokenizer in a real model's folder."""
    try:
        names, vocabulary = special_tokens(real), vocabulary_in(real)
        ends = [*family.ends, names["eos_token"], *(vocabulary.decode([each]) for each in end_ids(real))]
    except Exception as error:  # The tokenizers library raises the bare class.
        raise UnusableError(f"its tokenizer cannot be read: {error}") from None
    origin = dict(family.origin) if family.origin else None
    ends = list(dict.fromkeys(filter(None, ends)))
    card = ModelCard(family.name, "real", ends, family.turn_marker, template_variables=names, family_origin=origin)
    if chat_template:
        return _with_template(card, family, chat_template, names)
    if not family.turn_marker:
        raise UnusableError("it has no Jinja chat template")
    return card


def _with_template(card: ModelCard, family: Family, text: str, names: Mapping[str, str]) -> ModelCard:
    marker, marks_new_turn = _turn_marker(family, text, names)
    return dataclasses.replace(
        card,
        turn_marker=marker,
        marks_new_turn=marks_new_turn,
        template=text,
        template_variables=dict(names),
        template_is_ours=False,
    )


def _turn_marker(family: Family, text: str, names: Mapping[str, str]) -> tuple[str, bool]:
    """Find what a template writes once for each turn with a call, and whether it also opens a new turn with that."""
    problem = "marks no turn of the assistant"
    for style in (Style(""), Style("", arguments_as_text=True), Style(short_ids=True)):
        probe = Probe(text, names, style)
        try:
            closed = probe.after_question()
            prompts = [probe.after_question(probe.call_and_result() * turns, ask=True) for turns in range(3)]
        except TemplateError as error:
            problem = f"cannot be rendered: {error}"
            continue
        header = prompts[0].removeprefix(closed)
        if family.think:
            header = header.partition(family.think[0].strip())[0]
        for marker in filter(None, [header.strip(), *TAG.findall(family.calls([CALL]))]):
            counts = [prompt.count(marker) for prompt in prompts]
            if counts in ([0, 1, 2], [1, 2, 3]):
                return marker, counts[0] == 1
        # A template that marks no earlier turn still serves every case that has only one.
        if header.strip() and prompts[0].startswith(closed):
            return header.strip(), True
    raise UnusableError(f"its chat template {problem}")
