"""OpenAI's Completions API, as far as a probe needs it. It is how we ask whether an engine alone is alive."""

import json
from collections.abc import Sequence

from pytest_abgate.json_text import as_table, as_tables, as_text, loads_clipped
from pytest_abgate.records import Reply
from pytest_abgate.wire.chat import ChatCompletions


class Completions(ChatCompletions):
    """The `Wire` for a probe that is made of token ids, and so needs no chat template."""

    name = path = "completions"

    def probes(self, model: str, *, limit_tokens: bool) -> Sequence[bytes]:
        # SGLang takes a prompt of the id 0 for an empty one.
        return [json.dumps({"model": model, "prompt": [1], "max_tokens": 1}).encode()]

    def read_reply(self, body: str) -> Reply | None:
        choices = as_tables(as_table(loads_clipped(body)).get("choices"))
        return Reply(content=as_text(choices[0].get("text"))) if choices else None


COMPLETIONS = Completions()
