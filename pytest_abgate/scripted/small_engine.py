"""Writes a request's whole output at once, within its grammar, for the workers that stand in for an engine."""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import cue, model_facts
from .generation import Generation
from .model import Model

_ALTERNATIVES = re.compile(r'root ::= "[^"]*"( \| "[^"]*")*\s*')
"""The only grammars in EBNF that this module reads."""

Format = Mapping[str, Any]
Ends = set[int]
"""The places in a text at which a format can end."""


class Asked(NamedTuple):
    """What a frontend asks of the engine."""

    prompt: Sequence[int]
    settings: dict[str, Any]
    grammar_waits: bool = False
    """Whether the grammar applies only after the reasoning."""
    max_tokens: int | None = None
    stop_token_ids: Collection[int] = ()
    stop: Collection[str] = ()


class Output(NamedTuple):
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

    def write(self, asked: Asked) -> Output:
        generation = self.model.generate(asked.prompt, asked.settings)
        if grammar := asked.settings.get("grammar"):
            try:
                generation.choose(lambda ids: self._accepts(grammar, ids), after_reasoning=asked.grammar_waits)
            except UnknownGrammarError as error:
                generation.give_up(f"the built-in worker cannot apply {error}")
        return self._until_it_stops(generation, asked)

    def ids_for(self, meaning: cue.Output, prompt: str, grammar: Mapping[str, Any] | None) -> Sequence[int]:
        """Write what the model means after this prompt, in the first way that the grammar allows, if there is one."""
        meaning = self.model.within_the_switch(meaning, prompt)
        with contextlib.suppress(UnknownGrammarError):
            for way in self.model.ways(meaning, prompt, has_grammar=True) if grammar else ():
                if grammar and any(self._accepts(grammar, way.ids[start:]) for start in (0, way.thought_tokens)):
                    return way.ids
        return self.model.ways(meaning, prompt, has_grammar=False)[0].ids

    def _accepts(self, grammar: Mapping[str, Any], ids: Sequence[int]) -> bool:
        # A grammar may spell the end token out, as harmony's do.
        return any(_accepts(grammar, self.model.vocabulary.decode(each)) for each in (ids[:-1], ids))

    def _until_it_stops(self, generation: Generation, asked: Asked) -> Output:
        """Take steps until a token, a string or the limit ends the output. A stop string does not shorten its step."""
        steps: list[list[int]] = []
        output: list[int] = []
        while generation.left:
            steps.append([])
            for token in generation.step():
                steps[-1].append(token)
                output.append(token)
                if token in asked.stop_token_ids and token not in self._end_ids:
                    return Output(steps, matched=token)
                if len(output) == asked.max_tokens and token not in self._end_ids:
                    return Output(steps, "length")
            text = self.model.vocabulary.decode(output) if asked.stop else ""
            if found := [stop for stop in asked.stop if stop in text]:
                return Output(steps, matched=min(found, key=text.index))
        return Output(steps)


class UnknownGrammarError(Exception):
    """A grammar has a part that this module cannot read. The message names it."""


def _accepts(grammar: Mapping[str, Any], text: str) -> bool:
    """Whether a grammar, in the form that `sampling` gives it, allows this whole text.

    It reads JSON schemas, regular expressions, choices, and xgrammar's structural tags, which are a tree of formats.
    xgrammar itself needs torch.
    """
    ((kind, value),) = grammar.items()
    match kind:
        case "json" | "json_object":
            form = {"type": "json_schema", "json_schema": value if kind == "json" else {"type": "object"}}
        case "regex":
            form = {"type": "regex", "pattern": value}
        case "choice":
            return text in value
        case "grammar" if _ALTERNATIVES.fullmatch(value):
            return json.dumps(text) in re.findall('"[^"]*"', value)
        case "structural_tag" if isinstance(value, dict) and "format" in value:
            form = value["format"]
        case _:
            raise UnknownGrammarError(f"a grammar of the kind {kind}")
    return len(text) in _ends(form, text, [0])


def _ends(form: Format, text: str, starts: Iterable[int]) -> Ends:
    kind = form.get("type", "tag")
    if kind not in _READERS:
        raise UnknownGrammarError(f"the format {kind} of a structural tag")
    return {end for start in starts for end in _READERS[kind](form, text, start)}


def _literal(value: Any, text: str, starts: Iterable[int]) -> Ends:
    """Match a text, any of a list of texts, or a token that is given by its text."""
    words = [value["token"]] if isinstance(value, dict) else [value] if isinstance(value, str) else value
    return {start + len(word) for start in starts for word in words if text.startswith(word, start)}


def _json(form: Format, text: str, start: int) -> Ends:
    if form.get("style", "json") != "json":
        # The arguments are in a family's own markup, which the model writes as it should.
        return _any_text(form, text, start)
    import jsonschema
    import referencing

    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
    except ValueError:
        return set()
    try:
        # With a registry of its own, a $ref is never fetched.
        validator = jsonschema.Draft202012Validator(form["json_schema"], registry=referencing.Registry())
        return {end} if validator.is_valid(value) else set()
    except Exception as error:  # A broken schema can raise anything.
        raise UnknownGrammarError(f"this JSON schema: {error}") from None


def _any_text(form: Format, text: str, start: int) -> Ends:
    banned = [text.index(word, start) + len(word) for word in form.get("excludes", ()) if word in text[start:]]
    return set(range(start, min(banned, default=len(text) + 1)))


def _regex(form: Format, text: str, start: int) -> Ends:
    return {end for end in range(start, len(text) + 1) if re.fullmatch(form["pattern"], text[start:end])}


def _sequence(form: Format, text: str, start: int) -> Ends:
    ends = {start}
    for element in form["elements"]:
        ends = _ends(element, text, ends)
    return ends


def _or(form: Format, text: str, start: int) -> Ends:
    return {end for element in form["elements"] for end in _ends(element, text, [start])}


def _tag(form: Format, text: str, start: int) -> Ends:
    return _literal(form["end"], text, _ends(form["content"], text, _literal(form["begin"], text, [start])))


def _repeated(step: Callable[[Ends], Ends], starts: Ends) -> Ends:
    """The places that any number of steps can reach."""
    reached, new = set(starts), starts
    while new := step(new) - reached:
        reached |= new
    return reached


def _star(form: Format, text: str, start: int) -> Ends:
    return _repeated(lambda places: _ends(form["content"], text, places), {start})


def _plus(form: Format, text: str, start: int) -> Ends:
    return {end for first in _ends(form["content"], text, [start]) for end in _star(form, text, first)}


def _optional(form: Format, text: str, start: int) -> Ends:
    return {start} | _ends(form["content"], text, [start])


def _several_tags(form: Format, text: str, firsts: Ends, between: Callable[[Ends], Ends]) -> Ends:
    """The places at which a run of a format's tags can end, if the first of them starts at one of `firsts`."""
    any_tag = {"type": "or", "elements": form["tags"]}
    after_one = _ends(any_tag, text, firsts)
    if form.get("stop_after_first"):
        return after_one
    return _repeated(lambda places: _ends(any_tag, text, between(places)), after_one)


def _tags_with_separator(form: Format, text: str, start: int) -> Ends:
    ends = _several_tags(form, text, {start}, lambda places: _literal(form["separator"], text, places))
    return ends if form.get("at_least_one") else ends | {start}


def _triggered_tags(form: Format, text: str, start: int) -> Ends:
    """Match free text in which each trigger starts one of the tags."""

    def free_text(places: Ends) -> Ends:
        return _ends({"type": "any_text", "excludes": [*form["triggers"], *form.get("excludes", ())]}, text, places)

    firsts = {start} if form.get("at_least_one") else free_text({start})
    ends = _several_tags(form, text, firsts, free_text)
    if not form.get("stop_after_first"):
        ends = free_text(ends)
    return ends if form.get("at_least_one") else ends | firsts


_READERS: dict[str, Callable[[Format, str, int], Ends]] = {
    "const_string": lambda form, text, start: _literal(form["value"], text, [start]),
    "json_schema": _json,
    "any_text": _any_text,
    "regex": _regex,
    "sequence": _sequence,
    "or": _or,
    "tag": _tag,
    "optional": _optional,
    "star": _star,
    "plus": _plus,
    "tags_with_separator": _tags_with_separator,
    "triggered_tags": _triggered_tags,
}
