"""The file in a generated folder that tells the scripted model its family, its vocabulary and its template."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .derivation import derive
from .families import FAMILIES
from .family import Family
from .family_table import family_from

CARD_FILE = "abgate.json"


@dataclass(frozen=True)
class ModelCard:
    """What the model needs to know of its folder."""

    family: str
    vocabulary: str
    """The kind of vocabulary: `bytes`, `o200k` or `real`."""
    ends: list[str]
    """The tokens that end a turn. The first is added to an output whose family has none of its own."""
    turn_marker: str
    """What the prompt holds once for each of the agent's turns."""
    marks_new_turn: bool = True
    """Whether the prompt also holds the marker for the turn that is about to be written."""
    template: str | None = None
    """The chat template, or None where frontends render the prompt with code of their own."""
    template_variables: dict[str, str] = field(default_factory=dict)
    template_is_ours: bool = True
    family_origin: dict[str, Any] | None = None
    """The table or the template that the family comes from, unless it is built in."""

    @classmethod
    def read(cls, folder: Path) -> "ModelCard":
        return cls(**json.loads((folder / CARD_FILE).read_bytes()))

    def build_family(self) -> Family:
        origin = self.family_origin
        if origin is None:
            return FAMILIES[self.family]
        if "table" in origin:
            return family_from(self.family, origin["table"])
        return derive(origin["template"], origin["variables"])
