"""vLLM's extension of Chat Completions, through which it returns a turn's token ids."""

import json
import re
from array import array
from collections.abc import Mapping

from pytest_abgate.records import TurnTokens

_FIELD = "return_token_ids"
# Inside a JSON string each quote is escaped, so this matches no text of the model's.
_IDS = re.compile(rb'"(prompt_token_ids|token_ids)":\s*(\[[\d,\s]*\])')
_SILENT_STEP = b'"delta":{},"logprobs":null,"finish_reason":null'
"""What marks the event of an engine step that gave no text. vLLM sends those only to carry their ids."""


class VllmIds:
    """The `TokenRequest` that asks vLLM for the ids, and takes them out of its answer again."""

    def __init__(self, body: bytes) -> None:
        request = json.loads(body)
        self._harness_asked = bool(request.get(_FIELD))
        self._has_one_choice = request.get("n") in (None, 1)
        self.body = json.dumps({**request, _FIELD: True}).encode()
        self.headers: Mapping[str, str] = {}

    def take(self, answer: bytes) -> tuple[bytes, TurnTokens | None]:
        prompt, output = array("I"), array("I")
        for name, numbers in _IDS.findall(answer):
            (output if name == b"token_ids" else prompt).extend(json.loads(numbers))
        tokens = TurnTokens(prompt, output) if prompt and output and self._has_one_choice else None
        if self._harness_asked:
            return answer, tokens
        # Unasked, vLLM gives both fields as null.
        events = _IDS.sub(rb'"\1":null', answer).split(b"\n\n")
        return b"\n\n".join(event for event in events if _SILENT_STEP not in event), tokens
