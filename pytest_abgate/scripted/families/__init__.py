"""The model families, by name."""

import re

from ..family import Family, Markup
from . import deepseek, glm, harmony, hermes, kimi, minimax, qwen

# The first match wins, and older Qwen models write Hermes.
FAMILIES: dict[str, Family] = {
    module.FAMILY.name: module.FAMILY for module in (deepseek, glm, harmony, hermes, kimi, minimax, qwen)
}


def family_of(model: str) -> Family | None:
    """Find the family that a model id belongs to, or return None."""
    return next((family for family in FAMILIES.values() if re.search(family.matches, model, re.IGNORECASE)), None)


def all_markup() -> list[Markup]:
    """The markup of every family, and of Mistral's and Llama's models, which the scripted model cannot play."""
    unscripted = Markup(call=r"\[TOOL_CALLS\]|<\|python_tag\|>", end_token=r"<\|eot_id\|>")
    return [*(family.markup for family in FAMILIES.values()), unscripted]
