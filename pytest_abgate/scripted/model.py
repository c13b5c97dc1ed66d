"""The scripted model as an engine sees it: prompt ids in, output ids out."""

import base64
import dataclasses
import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from . import o200k
from .agent import Settings, answer
from .cue import Cue, Output, last_cue
from .families import FAMILIES
from .family import THINK, as_json
from .vocabulary import ByteVocabulary, RealVocabulary, Vocabulary

CARD_FILE = "abgate.json"
CONTEXT_LENGTH = 524_288
_REMEMBERED = 1024


@dataclass(frozen=True)
class ModelCard:
    """What the model needs to know of its folder."""

    family: str
    vocabulary: str
    """The kind of vocabulary: `bytes`, `o200k` or `real`."""
    ends: list[str]
    """The tokens that end a turn. The first is added to an output that has none."""
    turn_marker: str
    """What the prompt holds once for each of the agent's turns."""
    marks_new_turn: bool = True
    """Whether the prompt also holds the marker for the turn that is about to be written."""
    template: str | None = None
    """The chat template, or None where frontends render the prompt with code of their own."""
    template_variables: dict[str, str] = field(default_factory=dict)


class Grammar(NamedTuple):
    """What a frontend asks the engine to enforce."""

    json_schema: Any = None
    """The schema that the output must follow, or None for a grammar of the family's own markup."""
    from_first_token: bool = False


class Generation(NamedTuple):
    """The token ids of one output, and how many of them the engine writes in each step."""

    ids: list[int]
    chunk: int


class Model:
    """The scripted model, which finds the cue in a prompt and answers it in its family's markup."""

    def __init__(self, card: ModelCard, folder: Path) -> None:
        self.card = card
        self.family = FAMILIES[card.family]
        self.settings = Settings.from_environment()
        self.vocabulary: Vocabulary
        if card.vocabulary == "real":
            self.vocabulary = RealVocabulary(folder / "tokenizer.json")
        elif card.vocabulary == "o200k":
            self.vocabulary = o200k.load(folder / o200k.FILE)
        else:
            self.vocabulary = ByteVocabulary.with_markup(self.family.tokens)
        self.encode = functools.lru_cache(maxsize=4)(self.vocabulary.encode)
        """Encodes a text. One turn's prompt is needed both to count it and to record it."""
        self.end = self.vocabulary.encode(card.ends[0])[0]
        self._given: dict[str, dict[str, str]] = {}

    @classmethod
    def load(cls, folder: str | Path) -> "Model":
        return cls(ModelCard(**json.loads((Path(folder) / CARD_FILE).read_bytes())), Path(folder))

    def intend(
        self, cue: Cue | None, turns_taken: int, prompt: str | None, *, constrained: bool = False, name: str = ""
    ) -> Output:
        """Decide what to say to a cue. The prompt of an exact output is kept, so that a later cue can recall it."""
        if cue and cue.recall:
            # As base64, which no parser takes for markup.
            return Output(
                reasoning="Recalling.", text=base64.b64encode(json.dumps(self._given.pop(cue.id, {})).encode()).decode()
            )
        if cue and cue.output and prompt is not None:
            self._given[cue.id] = {"prompt": f"{prompt}\n(decoded under a grammar)" if constrained else prompt}
            if len(self._given) > _REMEMBERED:
                del self._given[next(iter(self._given))]
        return answer(cue, turns_taken, self.settings.of(name))

    def write(self, output: Output, prompt: str) -> str:
        """Write an output as text, up to its first end token, where an engine would stop."""
        text = self.family.write(output, think_is_open=prompt.rstrip().endswith(THINK)) + self.card.ends[0]
        return text[: min(text.index(end) + len(end) for end in self.card.ends if end in text)]

    def first_tokens(self, text: str, count: int) -> str:
        return self.vocabulary.decode(self.vocabulary.encode(text)[:count])

    def generate(self, prompt_ids: Iterable[int], grammar: Grammar | None = None) -> Generation:
        prompt = self.vocabulary.decode(prompt_ids)
        cue, rest = last_cue(prompt)
        turns_taken = max(rest.count(self.card.turn_marker) - self.card.marks_new_turn, 0)
        output = self.intend(cue, turns_taken, prompt, constrained=grammar is not None)
        if grammar and grammar.json_schema is not None and output.calls:
            output = _as_json_answer(output, grammar.json_schema)
        if grammar and grammar.from_first_token:
            output, prompt = dataclasses.replace(output, reasoning=""), ""
        text = self.write(output, prompt)
        if cue and cue.id in self._given:
            self._given[cue.id]["wrote"] = text
        return Generation(self.vocabulary.encode(text), cue.chunk if cue else 1)


def _as_json_answer(output: Output, schema: Any) -> Output:
    """For a forced tool choice, frontends have the model write plain JSON: a list of calls, or one call's arguments."""
    listed = [{"name": call.name, "parameters": call.arguments} for call in output.calls]
    text = as_json(listed if schema.get("type") == "array" else output.calls[0].arguments)
    return Output(reasoning=output.reasoning, text=text)
