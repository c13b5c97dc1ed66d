"""Builds the cross-check's `Decoder` from a recording's model files."""

import functools
from collections.abc import Sequence
from pathlib import Path

from pytest_abgate.arms.model_files import vocabulary_of
from pytest_abgate.judge.prompts import date_formats
from pytest_abgate.judge.recorded_turn import Decoder
from pytest_abgate.judge.settings import CalledFor
from pytest_abgate.scripted import sampling, template
from pytest_abgate.scripted.card import ModelCard
from pytest_abgate.scripted.model_facts import chat_template_in, end_ids, read_config, sampling_defaults, special_tokens
from pytest_abgate.wire.json_text import Json


def decoder_for(kept: Path, own_templates: Sequence[str] = ()) -> Decoder:
    """Load the recorded model's vocabulary, end tokens and defaults. Raises `ValueError` if they are damaged."""
    vocabulary, config = vocabulary_of(kept), read_config(kept, "tokenizer_config.json")
    end = config.get("eos_token") or ""
    named_end = vocabulary.encode(end["content"] if isinstance(end, dict) else end)
    templates = [str(config.get("chat_template")), *own_templates]
    templates += [path.read_text(encoding="utf-8") for path in kept.glob("*.jinja")]
    defaults = sampling_defaults(kept)
    chat_template = next(filter(None, own_templates), None) or chat_template_in(kept)
    card = ModelCard(
        "", "real", [], "", template=chat_template, template_variables=special_tokens(kept), template_is_ours=False
    )
    return Decoder(
        vocabulary.decode,
        {*end_ids(kept), *named_end},
        date_formats(templates),
        called_for=lambda request: CalledFor(*sampling.called_for(request, defaults)),
        render=functools.partial(_rendered, card),
    )


def _rendered(card: ModelCard, request: Json) -> str | None:
    """Render a request, or return None if the template cannot. It serves only as a hint to a report's reader."""
    try:
        return template.render(card, request)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
