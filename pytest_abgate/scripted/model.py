"""The scripted model as an engine sees it: prompt ids in, output ids out."""

import dataclasses
import functools
import hashlib
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import model_facts, o200k
from .agent import Settings, answer
from .card import ModelCard
from .cue import Cue, Output, last_cue
from .family import Draft, Family, drafts_under_a_grammar
from .generation import Chunking, Encoded, EngineReport, Generation
from .vocabulary import END, START, ByteVocabulary, Vocabulary, vocabulary_in

CONTEXT_LENGTH = 524_288
_REMEMBERED = 1024
_LONGEST_OUTPUT = 65_536


def special_tokens_of(card: ModelCard, family: Family) -> tuple[str, ...]:
    """The tokens of a generated vocabulary that a detokenizer leaves out."""
    return END, START, *family.prompt_tokens, *card.ends, *card.template_variables.values()


def generated_vocabulary(card: ModelCard, family: Family) -> ByteVocabulary:
    return ByteVocabulary.with_markup([*family.tokens, *special_tokens_of(card, family)])


class Model:
    """The scripted model, which finds the cue in a prompt and answers it in its family's markup."""

    def __init__(self, card: ModelCard, folder: Path) -> None:
        self.card, self.folder = card, folder
        self.family = card.build_family()
        self.settings = Settings.from_environment()
        self.vocabulary: Vocabulary
        if card.vocabulary == "real":
            self.vocabulary = vocabulary_in(folder)
        elif card.vocabulary == "o200k":
            self.vocabulary = o200k.load(folder / o200k.FILE)
        else:
            self.vocabulary = generated_vocabulary(card, self.family)
        self.encode = functools.lru_cache(maxsize=4)(self.vocabulary.encode)
        """Encodes a text. One turn's prompt is needed both to count it and to record it."""
        self.end = self.vocabulary.encode(card.ends[0])[0]
        self._reports: dict[str, EngineReport] = {}

    @classmethod
    def load(cls, folder: str | Path) -> "Model":
        return cls(ModelCard.read(Path(folder)), Path(folder))

    @functools.cached_property
    def sampling_defaults(self) -> dict[str, Any]:
        return model_facts.sampling_defaults(self.folder)

    @functools.cached_property
    def end_ids(self) -> set[int]:
        return {*model_facts.end_ids(self.folder), *(self.vocabulary.encode(end)[0] for end in self.card.ends)}

    def intend(self, cue: Cue | None, turns_taken: int, prompt: str | None, *, name: str = "") -> Output:
        """Decide what to say to a cue. The model does not reason where the prompt has switched thinking off."""
        if cue and cue.recall:
            report = self._reports.pop(cue.id, None)
            output = Output(reasoning="Recalling.", text=report.packed() if report else "Nothing.")
        else:
            output = answer(cue, turns_taken, self.settings.of(name, cue))
        return self.within_the_switch(output, prompt)

    def within_the_switch(self, output: Output, prompt: str | None) -> Output:
        if output.verbatim is None and not self.family.may_reason(prompt or self.family.switch):
            return dataclasses.replace(output, reasoning="", between="")
        return output

    def lengthened(self, output: Output, prompt: str, settings: Mapping[str, Any]) -> Output:
        """Go on writing for as long as `min_tokens` or `ignore_eos` keeps the model from ending."""
        least = settings.get("max_tokens", 0) if settings.get("ignore_eos") else settings.get("min_tokens", 0)
        if not least or "grammar" in settings:
            return output
        more = " x" * (min(least, _LONGEST_OUTPUT) + 1 - len(self.encode(self.write(output, prompt))))
        if output.verbatim is not None:
            return dataclasses.replace(output, verbatim=output.verbatim + more)
        return dataclasses.replace(output, text=output.text + more)

    def remember(self, cue: Cue | None, report: EngineReport) -> None:
        """Keep the report on an exact output, so that a later cue can recall it."""
        if cue and cue.output:
            self._reports[cue.id] = report
            if len(self._reports) > _REMEMBERED:
                del self._reports[next(iter(self._reports))]

    def write(self, output: Output, prompt: str) -> str:
        """Write an output as text, up to its first end token, where an engine would stop."""
        return self._ended(self.family.write(output, think_is_open=self.family.opens_reasoning(prompt)), output)

    def _ended(self, text: str, output: Output) -> str:
        usual = self.family.ends or self.card.ends[:1]
        text += output.end or (usual[-1] if output.calls else usual[0])
        start, end = min((text.index(end), end) for end in (*self.card.ends, output.end) if end and end in text)
        return text[:start] + end

    def first_tokens(self, text: str, count: int) -> str:
        return self.vocabulary.decode(self.vocabulary.encode(text)[:count])

    def generate(self, prompt_ids: Sequence[int], settings: dict[str, Any]) -> Generation:
        prompt = self.vocabulary.decode(prompt_ids)
        cue, rest = last_cue(prompt)
        turns_taken = max(rest.count(self.card.turn_marker) - self.card.marks_new_turn, 0)
        output = self.lengthened(self.intend(cue, turns_taken, prompt), prompt, settings)
        digest = hashlib.sha256(array("I", prompt_ids).tobytes()).hexdigest()[:16]
        report = EngineReport(prompt, digest, len(prompt_ids), self.family.may_reason(prompt), settings=settings)
        self.remember(cue, report)
        ways = self.ways(output, prompt, has_grammar="grammar" in settings, bare_json=not cue or cue.bare_json)
        generation = Generation(ways, chunking_of(cue), report, self.end)
        generation.is_recall = bool(cue and cue.recall)
        return generation

    def ways(self, output: Output, prompt: str, *, has_grammar: bool, bare_json: bool = True) -> list[Encoded]:
        """The ways of writing an output, the likeliest first. Without a grammar there is one."""
        if has_grammar:
            drafts = drafts_under_a_grammar(output, self.family, prompt, bare_json=bare_json)
            return [self._encoded(draft, output) for draft in dict.fromkeys(drafts)]
        text = self.write(output, prompt)
        return [Encoded(text, self.vocabulary.encode(text), reasons=bool(output.reasoning))]

    def _encoded(self, draft: Draft, output: Output) -> Encoded:
        """Encode a draft. No token spans the end of the reasoning, where a grammar may start."""
        rest = self._ended(draft.rest, output)
        thought = self.vocabulary.encode(draft.thought)
        answer = output.calls[0].name if output.calls else output.text
        lead = len(self.vocabulary.encode(rest[: max(rest.find(answer), 0)]))
        ids = [*thought, *self.vocabulary.encode(rest)]
        return Encoded(draft.thought + rest, ids, draft.reasons, len(thought), len(thought) + lead)


def chunking_of(cue: Cue | None) -> Chunking:
    return Chunking(cue.chunk, cue.first_chunk) if cue else Chunking()
