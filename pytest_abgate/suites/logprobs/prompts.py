"""The prompts of the logprobs suite, as token ids: our own, or those of a recording."""

import itertools
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from pytest_abgate.errors import InputError
from pytest_abgate.models.family_choice import template_of
from pytest_abgate.scripted.model_facts import special_tokens
from pytest_abgate.scripted.rendering import TemplateError, render_real
from pytest_abgate.scripted.vocabulary import Vocabulary
from pytest_abgate.store.recording import Recording

Ids = tuple[int, ...]

_WEATHER = {
    "name": "get_forecast",
    "description": "Get the weather forecast for a town.",
    "parameters": {"type": "object", "properties": {"town": {"type": "string"}}, "required": ["town"]},
}
_QUESTIONS = (
    "Explain why bread rises, in a short paragraph.",
    "Write a Python function that merges two sorted lists.",
    "Will it rain in Tromsø tomorrow?",
    "Erkläre auf Deutsch, warum es Ebbe und Flut gibt.",
    "A train covers 210 km in 3 hours. How far does it get in 5? Show each step.",
    "Translate into English: 图书馆星期一不开门，请改天再来。",
    "Write a SQL query that finds the three customers who spent the most.",
    "Décris en français un marché de village un matin d'hiver.",
    "Give me a JSON object that describes a bicycle, with five fields.",
    "What is the forecast for Valparaíso?",
    "Say in English what this means: Поезд опаздывает на двадцать минут из-за снега.",
    "Write a polite note that asks a neighbour to trim a hedge.",
    "Explica en español cómo se prepara una sopa de lentejas.",
    "Write a shell loop that renames every .txt file to .md.",
    "Compare a heat pump with a gas boiler.",
    "What does this do? `xs.filter(x => x % 2).map(x => x * x)`",
)
_WITH_A_TOOL = (2, 9)
"""The places in `_QUESTIONS` of those that are asked with a tool."""
_STORIES = (
    "a lighthouse keeper who gets an odd letter",
    "a market that opens only at night",
    "two rivals who share a garden",
    "a cook on a long voyage",
    "a town that lost its only map",
    "a child who repairs clocks",
    "the last ferry of the year",
)
"""The sampler is tested on stories, in which the model has a choice at nearly every word."""
_NAMES = ("Amara", "Bruno", "Chiyo", "Dmitri", "Elif", "Farid", "Greta", "Hemi", "Ines", "Jonas", "Kofi", "Lucia")
_GOODS = ("lamps", "ropes", "kettles", "saddles", "mirrors", "barrels", "violins", "ladders", "blankets", "anchors")
_TOWNS = ("Alder", "Brook", "Cliff", "Dale", "Fern", "Glen", "Heath", "Marsh", "Ridge", "Thorn", "Vale")


class Prompts(Protocol):
    """A source of prompts. The same number always gives the same prompt."""

    def short(self, number: int) -> Ids: ...

    def open_ended(self, number: int) -> Ids: ...

    def long(self, number: int, tokens: int) -> Ids:
        """A prompt of nearly so many tokens, and never more."""


class OwnPrompts:
    """Our own prompts, in the model's chat template. A model that has none gets them as plain text."""

    def __init__(self, folder: Path, vocabulary: Vocabulary, own_template: str | None) -> None:
        self._vocabulary = vocabulary
        self._template = template_of(own_template, folder)
        self._special_tokens = special_tokens(folder)

    def short(self, number: int) -> Ids:
        place = number % len(_QUESTIONS)
        tools = [{"type": "function", "function": _WEATHER}] if place in _WITH_A_TOOL else None
        return self._rendered(number, _QUESTIONS[place], tools)

    def open_ended(self, number: int) -> Ids:
        return self._rendered(number, f"Write a long story about {_STORIES[number % len(_STORIES)]}.")

    def long(self, number: int, tokens: int) -> Ids:
        """A ledger of made-up deliveries, whose first entries have to be repeated. No model can guess those."""
        draw = random.Random(f"{number}/{tokens}")
        entries = [
            f"Entry {place}: {draw.choice(_NAMES)} took {draw.randrange(12, 980)} {draw.choice(_GOODS)} "
            f"to {draw.choice(_TOWNS)}."
            for place in range(1, tokens // 8 + 2)
        ]

        def with_entries(count: int) -> Ids:
            question = "Copy entries 1, 2 and 3 of this ledger, word for word."
            return self._rendered(number, "\n".join([*entries[:count], "", question]))

        empty, fullest = len(with_entries(0)), len(with_entries(len(entries)))
        count = len(entries) * (tokens - empty) // (fullest - empty)
        while count > 0 and len(with_entries(count)) > tokens:
            count -= 1
        return with_entries(max(count, 0))[-tokens:]

    def _rendered(self, number: int, question: str, tools: list[dict[str, Any]] | None = None) -> Ids:
        # Each prompt starts in its own way, so that a server which ignores our name for its cache finds no prefix.
        opening = f"{number + 1}. You are a helpful assistant."
        if self._template is None:
            return tuple(self._vocabulary.encode(f"{self._special_tokens.get('bos_token', '')}{opening}\n{question}\n"))
        variables = {**self._special_tokens, "add_generation_prompt": True}
        asked = [{"role": "system", "content": opening}, {"role": "user", "content": question}]
        try:
            text = render_real(self._template, asked, variables | {"tools": tools})
        except TemplateError:
            text = self._without_a_system_message(f"{opening} {question}", variables)
        return tuple(self._vocabulary.encode(text))

    def _without_a_system_message(self, text: str, variables: dict[str, Any]) -> str:
        try:
            return render_real(str(self._template), [{"role": "user", "content": text}], variables)
        except TemplateError as error:
            raise InputError(f"the chat template refuses a plain question: {error}. Set chat_template.") from None


class RecordedPrompts:
    """The prompts that a night's engines got. Those that are too long for the purpose are left out, and never cut."""

    def __init__(self, recording: Recording, wanted: int) -> None:
        self._wanted = wanted
        distinct = {each.prompt.tobytes(): each.prompt for each in recording.all_tokens()}
        self._by_length = sorted(distinct.values(), key=len)

    def short(self, number: int) -> Ids:
        return self._spread(self._by_length[: max(len(self._by_length) // 4, self._wanted)], number)

    def open_ended(self, number: int) -> Ids:
        return self.short(number)

    def long(self, number: int, tokens: int) -> Ids:
        fitting = list(itertools.takewhile(lambda prompt: len(prompt) <= tokens, self._by_length))
        if not fitting:
            raise InputError(f"every prompt of the recording has over {tokens:,} tokens. Raise isl or max_model_len.")
        return self._spread(fitting[::-1][: max(len(fitting) // 4, self._wanted)], number)

    def _spread(self, prompts: Sequence[Sequence[int]], number: int) -> Ids:
        """Take prompts at even steps, so that they come from different conversations."""
        return tuple(prompts[number * max(len(prompts) // self._wanted, 1) % len(prompts)])
