"""The text that the model wrote in a turn, and what can be told from it without any family's parser."""

import contextlib
import json
import re
from dataclasses import dataclass
from typing import Any

from pytest_abgate.json_text import arguments_of
from pytest_abgate.judge import markup
from pytest_abgate.judge.checks import strings_in
from pytest_abgate.records import Call, Request

THINK, END_THINK = "<think>", "</think>"
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class ModelText:
    """A turn's decoded output, up to the first of the request's stop strings, and the request that it answers."""

    text: str
    request: Request
    think_is_open: bool = False
    """Whether the prompt had opened the reasoning."""
    end_token: str = ""
    """The token with which the model ended its turn, if it did."""

    @classmethod
    def of(cls, text: str, request: Request, prompt_end: str, end_token: str) -> "ModelText":
        for stop in request.stop:
            text = text.partition(stop)[0]
        return cls(text, request, prompt_end.rstrip().endswith(THINK), end_token)

    @property
    def ends_within_reasoning(self) -> bool:
        return (self.think_is_open or THINK in self.text) and END_THINK not in self.text

    @property
    def repeats_a_think_tag(self) -> bool:
        return self.text.count(THINK) + self.think_is_open > 1 or self.text.count(END_THINK) > 1

    @property
    def drafts_a_call(self) -> bool:
        """Whether a call stands inside reasoning that is closed afterwards. Parsers may take it either way."""
        start = markup.whole_call_at(self.text)
        return start is not None and END_THINK in self.text[start:]

    @property
    def has_sound_calls(self) -> bool:
        """Whether every call is closed, and every call that is written as JSON is valid."""
        try:
            for found in markup.JSON_CALL_START.finditer(self.text):
                json.JSONDecoder().raw_decode(self.text, found.start())
        except (ValueError, RecursionError):
            return False
        return markup.closes_its_calls(self.text)

    @property
    def has_a_slip(self) -> bool:
        """Whether the model wrote something that parsers may take either way."""
        return self.repeats_a_think_tag or self.drafts_a_call or not self.has_sound_calls

    def tagged_values(self, key: str) -> list[str]:
        """The texts that stand between this key's tags, if the model's family writes each argument so."""
        tagged = (found for pattern in markup.TAGGED_VALUES for found in pattern.finditer(self.text))
        return [found["value"] for found in tagged if found["key"] == key]

    def holds(self, value: str) -> bool:
        """Whether the text holds a value, as it is or with JSON's escapes."""
        escaped = (json.dumps(value, ensure_ascii=ascii_only)[1:-1] for ascii_only in (False, True))
        return value in self.text or any(each in self.text for each in escaped)

    def holds_call(self, call: Call) -> bool:
        """Whether the text names this call's tool, and holds each of its text values."""
        arguments = arguments_of(call)
        is_named = call.name in self.text or call.name == self.request.named_tool
        return is_named and arguments is not None and all(map(self.holds, strings_in(arguments)))

    def json_values(self, key: str) -> list[Any]:
        """The values that the text gives this key, if the model writes its arguments as JSON."""
        values = []
        for found in re.finditer(rf"{re.escape(json.dumps(key, ensure_ascii=False))}\s*:\s*", self.text):
            with contextlib.suppress(ValueError, RecursionError):
                values.append(_DECODER.raw_decode(self.text, found.end())[0])
        return values
