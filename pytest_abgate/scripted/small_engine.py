"""Writes a request's whole output at once, for the workers that stand in for an engine without running one."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import model_facts
from .generation import Generation
from .grammar import UnknownGrammarError, accepts
from .model import Model


class Asked(NamedTuple):
    """What a frontend asks of the engine."""

    prompt: Sequence[int]
    settings: dict[str, Any]
    grammar_waits: bool = False
    """Whether the grammar applies only after the reasoning."""
    max_tokens: int | None = None
    stop_token_ids: Collection[int] = ()
    stop: Collection[str] = ()


class Written(NamedTuple):
    """The output for one request, in the engine's steps."""

    steps: Sequence[Sequence[int]]
    finish: str = "stop"
    matched: int | str | None = None
    """The request's stop token or stop string that ended the output, if one did."""


class SmallEngine:
    """The scripted model, with an engine's handling of grammars, stops and the token limit."""

    def __init__(self, folder: str) -> None:
        self.model = Model.load(folder)
        self._end_ids = model_facts.end_ids(Path(folder))

    def write(self, asked: Asked) -> Written:
        generation = self.model.generate(asked.prompt, asked.settings)
        if grammar := asked.settings.get("grammar"):
            try:
                generation.choose(lambda ids: self._accepts(grammar, ids), after_reasoning=asked.grammar_waits)
            except UnknownGrammarError as error:
                generation.give_up(f"the built-in worker cannot apply {error}")
        return self._until_it_stops(generation, asked)

    def _accepts(self, grammar: Mapping[str, Any], ids: Sequence[int]) -> bool:
        # A grammar may spell the end token out, as harmony's do.
        return any(accepts(grammar, self.model.vocabulary.decode(each)) for each in (ids[:-1], ids))

    def _until_it_stops(self, generation: Generation, asked: Asked) -> Written:
        """Take steps until a token, a string or the limit ends the output. A stop string does not shorten its step."""
        steps: list[list[int]] = []
        output: list[int] = []
        while generation.left:
            steps.append([])
            for token in generation.step():
                steps[-1].append(token)
                output.append(token)
                if token in asked.stop_token_ids and token not in self._end_ids:
                    return Written(steps, matched=token)
                if len(output) == asked.max_tokens and token not in self._end_ids:
                    return Written(steps, "length")
            text = self.model.vocabulary.decode(output) if asked.stop else ""
            if found := [stop for stop in asked.stop if stop in text]:
                return Written(steps, matched=min(found, key=text.index))
        return Written(steps)
