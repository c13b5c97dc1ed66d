"""SGLang's extension of Chat Completions, through which it returns a turn's token ids."""

import json
from array import array
from collections.abc import Mapping

from pytest_abgate.records import TurnTokens

_HEADERS = {"x-sglext-return-input-ids": "1", "x-sglext-return-output-ids": "1"}
_ASKED_BY = {"input_ids": "return_input_ids_in_sglext", "output_ids": "return_output_ids_in_sglext"}
"""The request fields through which a harness may ask for the same ids."""
_DATA = b"data: "


class SglangIds:
    """The `TokenRequest` that asks SGLang for the ids, and takes them out of its answer again."""

    def __init__(self, body: bytes) -> None:
        request = json.loads(body)
        self._unasked = [name for name, field in _ASKED_BY.items() if not request.get(field)]
        self.body = body
        self.headers: Mapping[str, str] = _HEADERS

    def take(self, answer: bytes) -> tuple[bytes, TurnTokens | None]:
        """Take the ids from a whole reply, or from the event of a stream that holds them."""
        parts = answer.split(b"\n\n")
        place = next((place for place, part in enumerate(parts) if b'"sglext":' in part), None)
        if place is None:
            return answer, None
        completion = json.loads(parts[place].removeprefix(_DATA))
        extension = completion.pop("sglext") or {}
        prompt, outputs = extension.get("input_ids"), extension.get("output_ids") or []
        tokens = TurnTokens(array("I", prompt), array("I", outputs[0])) if prompt and len(outputs) == 1 else None
        if rest := {name: value for name, value in extension.items() if name not in self._unasked}:
            completion["sglext"] = rest
        if rest or completion["choices"]:
            start = _DATA if parts[place].startswith(_DATA) else b""
            parts[place] = start + json.dumps(completion, ensure_ascii=False, separators=(",", ":")).encode()
        else:
            del parts[place]
        return b"\n\n".join(parts), tokens
