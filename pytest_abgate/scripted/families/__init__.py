"""The model families, by name."""

import re

from ..family import Family
from . import deepseek, glm, harmony, hermes, kimi, minimax, qwen

# The first match wins, and older Qwen models write Hermes.
FAMILIES: dict[str, Family] = {
    module.FAMILY.name: module.FAMILY for module in (deepseek, glm, harmony, hermes, kimi, minimax, qwen)
}


def family_of(model: str) -> Family | None:
    return next((family for family in FAMILIES.values() if re.search(family.matches, model, re.IGNORECASE)), None)
