"""Builds the cross-check's `Decoder` from a recording's model files."""

import re
from collections.abc import Iterable
from pathlib import Path

from pytest_abgate.arms.model_files import vocabulary_of
from pytest_abgate.diagnose.cross_check.turn import Decoder
from pytest_abgate.scripted.model_facts import end_ids, read_config

_DATE_CALL = re.compile(r"""strftime_now\(\s*["']([^"']+)["']""")
_HARMONYS_DATE = "Current date: %Y-%m-%d"


def decoder_for(kept: Path, own_templates: Iterable[str] = ()) -> Decoder:
    """Load the recorded model's vocabulary, end tokens and date formats. Raises `ValueError` if they are damaged."""
    vocabulary, config = vocabulary_of(kept), read_config(kept, "tokenizer_config.json")
    end = config.get("eos_token") or ""
    named_end = vocabulary.encode(end["content"] if isinstance(end, dict) else end)
    templates = [str(config.get("chat_template")), *own_templates]
    templates += [path.read_text(encoding="utf-8") for path in kept.glob("*.jinja")]
    formats = {_HARMONYS_DATE, *_DATE_CALL.findall("\n".join(templates))}
    return Decoder(vocabulary.decode, {*end_ids(kept), *named_end}, sorted(formats, key=len, reverse=True))
