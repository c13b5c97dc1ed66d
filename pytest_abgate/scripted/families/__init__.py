"""The built-in model families, by name. Each TOML file in this folder is one."""

import re
import tomllib
from pathlib import Path

from ..family import Family, Markup, family_from

FAMILIES: dict[str, Family] = {
    path.stem: family_from(path.stem, tomllib.loads(path.read_text(encoding="utf-8")), is_built_in=True)
    for path in sorted(Path(__file__).parent.glob("*.toml"))
}
HARMONY = FAMILIES["harmony"]
"""The one family whose prompts and vocabulary frontends bring along, whatever a model's folder holds."""


def family_of(model: str) -> Family | None:
    """Find the family that a model id is known to belong to, or return None. `scripted-NAME` names one outright."""
    if named := FAMILIES.get(model.lower().removeprefix("scripted-")):
        return named
    return next((family for family in FAMILIES.values() if re.search(family.matches, model, re.IGNORECASE)), None)


def all_markup() -> list[Markup]:
    """The markup of every built-in family, and of Mistral's and Llama's models."""
    others = Markup(call=r"\[TOOL_CALLS\]|<\|python_tag\|>", end_token=r"<\|eot_id\|>")
    return [*(family.markup for family in FAMILIES.values()), others]
