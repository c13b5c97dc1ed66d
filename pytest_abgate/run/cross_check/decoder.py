"""Builds the cross-check's `Decoder` from a recording's model files."""

from collections.abc import Iterable
from pathlib import Path

from pytest_abgate.arms.model_files import vocabulary_of
from pytest_abgate.diagnose.cross_check.prompts import date_formats
from pytest_abgate.diagnose.cross_check.turn import Decoder
from pytest_abgate.scripted.model_facts import end_ids, read_config


def decoder_for(kept: Path, own_templates: Iterable[str] = ()) -> Decoder:
    """Load the recorded model's vocabulary, end tokens and date formats. Raises `ValueError` if they are damaged."""
    vocabulary, config = vocabulary_of(kept), read_config(kept, "tokenizer_config.json")
    end = config.get("eos_token") or ""
    named_end = vocabulary.encode(end["content"] if isinstance(end, dict) else end)
    templates = [str(config.get("chat_template")), *own_templates]
    templates += [path.read_text(encoding="utf-8") for path in kept.glob("*.jinja")]
    return Decoder(vocabulary.decode, {*end_ids(kept), *named_end}, date_formats(templates))
