"""What a scripted engine got and did for one cue. No frontend shows that, so a later cue asks the model for it."""

import base64
import dataclasses
import json
import re
import zlib
from dataclasses import dataclass
from typing import Any

_PACKED = re.compile(r"REPORT([A-Za-z0-9_=-]+)\.")


@dataclass
class EngineReport:
    """One request, as the engine saw it."""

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
