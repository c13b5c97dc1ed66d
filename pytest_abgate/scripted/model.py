"""The scripted model as an engine sees it: prompt ids in, output ids out."""

import json
from collections.abc import Iterable
from pathlib import Path

from .agent import Settings, answer
from .cue import last_cue
from .families import FAMILIES
from .vocabulary import START, Vocabulary

FAMILY_FILE = "abgate.json"
CONTEXT_LENGTH = 524_288


class Model:
    def __init__(self, folder: str) -> None:
        self.family = FAMILIES[json.loads((Path(folder) / FAMILY_FILE).read_text())["family"]]
        self.vocabulary = Vocabulary(self.family.tokens)
        self.settings = Settings.from_environment()

    def generate(self, prompt: Iterable[int]) -> list[int]:
        """The whole output, with its end token."""
        cue, rest = last_cue(self.vocabulary.decode(prompt))
        # The last header opens the turn that is being asked for.
        turns_taken = rest.count(f"{START}assistant") - 1
        text = self.family.write(answer(cue, turns_taken, self.settings))
        return [*self.vocabulary.encode(text), self.vocabulary.end]
