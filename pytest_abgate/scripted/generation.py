"""One request in a scripted engine: the tokens still to be written, their logprobs, and the report of what it got."""

import base64
import dataclasses
import json
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

_PACKED = re.compile(r"REPORT([A-Za-z0-9_=-]+)\.")


FORBIDDEN = "the engine's grammar forbids this output"

CHOSEN_LOGPROB = -0.25
"""The log-probability of each token that the model writes."""
_OTHERS = range(65, 91)
"""Tokens that any vocabulary has. In a generated one, they are the capital letters."""


@dataclass
class EngineReport:
    """One request, as the engine saw it.

    No frontend shows this, so a later cue asks the model for it.
    """

    prompt: str | None
    """The decoded prompt, or None from our own frontend where the model has no template."""
    prompt_ids: str | None = None
    """A hash of the prompt's ids, if a real frontend made them."""
    prompt_tokens: int | None = None
    may_reason: bool = True
    """Whether the prompt left thinking on."""
    wrote: str = ""
    output_tokens: int = 0
    reasoned: bool = False
    """Whether the output holds the reasoning, which the prompt or a grammar may have ruled out."""
    grammar_from: int | None = None
    """The first token, counted from 0, to which a grammar applied."""
    answer_was_free: bool = True
    """Whether the model began its answer with no grammar in force."""
    settings: dict[str, Any] | None = None
    """The sampling settings that the engine got, or None from our own frontend, which has no engine."""
    obstacle: str | None = None
    """Why the engine could not write the output, if it could not."""

    def packed(self) -> str:
        """The report as one word, which no parser takes for markup."""
        data = zlib.compress(json.dumps(dataclasses.asdict(self)).encode())
        return f"REPORT{base64.urlsafe_b64encode(data).decode()}."

    @classmethod
    def found_in(cls, response: str) -> "EngineReport | None":
        """Find a packed report anywhere in a response, since a faulty parser may have filed it under any key."""
        if not (found := _PACKED.search(response)):
            return None
        try:
            return cls(**json.loads(zlib.decompress(base64.urlsafe_b64decode(found[1]))))
        except (ValueError, TypeError, zlib.error):
            return None


class Encoded(NamedTuple):
    """One way of writing the output, with its end token."""

    text: str
    ids: Sequence[int]
    reasons: bool = True
    thought_tokens: int = 0
    """The number of tokens up to the end of the reasoning."""
    answer_at: int = 0
    """The index of the token at which the answer's text, or its first call's name, starts."""


class Chunking(NamedTuple):
    """How many tokens the engine writes in each step."""

    size: int = 1
    first: int = 0

    def after(self, written: int) -> int:
        """The size of the step that follows this many tokens."""
        return self.first if self.first and not written else self.size


class Generation:
    """Writes the first of some ways of writing an output, and moves on to the next when a grammar rules that out."""

    def __init__(self, ways: Sequence[Encoded], chunking: Chunking, report: EngineReport, end: int) -> None:
        self.chunking = chunking
        self.report = report
        self.is_recall = False
        """Whether the output is the report on an earlier request."""
        self._end = end
        self._written = 0
        self._keep(ways)

    @classmethod
    def of(cls, ids: Sequence[int], end: int) -> "Generation":
        """Write these ids, one in each step."""
        return cls([Encoded("", ids)], Chunking(), EngineReport(None), end)

    @property
    def ids(self) -> Sequence[int]:
        """All the ids of the output, as far as it is decided."""
        return self._ways[0].ids if self._ways else [self._end]

    @property
    def left(self) -> int:
        return max(len(self.ids) - self._written, 0)

    def step(self, size: int = 0) -> list[int]:
        """Write one chunk's tokens, or `size` of them. After its last token, the model only repeats its end token."""
        ids = self.ids[self._written : self._written + (size or self.chunking.after(self._written))]
        self._written += len(ids)
        return list(ids) or [self._end]

    def step_within(self, allows: Callable[[int], bool], *, grammar_applies: bool) -> int:
        """Write one token that `allows` lets through, for an engine that masks the vocabulary at each step."""
        place = self._written
        if grammar_applies and self.report.grammar_from is None:
            self.report.grammar_from = place
        ways = [way for way in self._ways if place < len(way.ids) and allows(way.ids[place])]
        self._keep([way for way in ways if way.ids[place] == ways[0].ids[place]])
        self._written += 1
        return ways[0].ids[place] if ways else self._end

    def choose(self, accepts: Callable[[Sequence[int]], bool], *, after_reasoning: bool) -> None:
        """Settle on the first way that a grammar accepts, for an engine that can only check a whole output."""
        for way in self._ways:
            start = way.thought_tokens if after_reasoning else 0
            if accepts(way.ids[start:]):
                self.report.grammar_from = start
                self._keep([way])
                return
        self._keep([])

    def give_up(self, reason: str) -> None:
        """Write nothing but the end token, and report why."""
        self.report.obstacle = reason
        self._keep([])

    def _keep(self, ways: Sequence[Encoded]) -> None:
        self._ways, report = ways, self.report
        if not ways:
            report.obstacle = report.obstacle or FORBIDDEN
            return
        report.wrote, report.output_tokens, report.reasoned = ways[0].text, len(ways[0].ids), ways[0].reasons
        report.answer_was_free = report.grammar_from is None or report.grammar_from > ways[0].answer_at


def likeliest_tokens(token: int, count: int) -> list[tuple[int, float]]:
    """The likeliest tokens at the place where the model wrote this one, with their log-probabilities."""
    tokens = [token, *(other for other in _OTHERS if other != token)][: max(count, 0)]
    return [(each, CHOSEN_LOGPROB - 2 * rank) for rank, each in enumerate(tokens)]
