"""What the scripted agent means to say, before any family's markup."""

import itertools
import json
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from .cue import Cue, Output, ToolCall

SETTINGS_VARIABLE = "ABGATE_SCRIPT"


@dataclass(frozen=True)
class Settings:
    """A leg's `script` table."""

    seed: int = 0
    wrong_action: float = 0.0
    quirks: dict[str, float] = field(default_factory=dict)
    delay: float = 0.0
    models: dict[str, dict[str, float | None]] = field(default_factory=dict)

    def of(self, model: str, cue: Cue | None = None) -> "Settings":
        """Return the settings for one of a router's models, which may make mistakes that the others do not."""
        own = self.models.get(model, {})
        if cue and self.chance_of_the_weak_model(cue) < (own.get("fails_below") or 0):
            return replace(self, wrong_action=1.0)
        rate = own.get("wrong_action")
        return self if rate is None else replace(self, wrong_action=rate)

    def chance_of_the_weak_model(self, cue: Cue) -> float:
        """How likely the scripted classifier thinks it that the weak model copes with a cue."""
        return round(self.draw(cue, 0, "p_solve"), 2)

    def draw(self, cue: Cue, step: int, event: str) -> float:
        """Draw a number from 0 to 1 that depends only on the seed and these arguments, so both arms draw alike."""
        return random.Random(f"{self.seed}/{cue.id}/{step}/{event}").random()

    @classmethod
    def from_environment(cls) -> "Settings":
        return cls(**json.loads(os.environ.get(SETTINGS_VARIABLE, "{}")))


def answer(cue: Cue | None, turns_taken: int, settings: Settings) -> Output:
    """The agent's next output, after `turns_taken` replies to this cue."""
    if cue is None:
        return Output(reasoning="Nothing is asked of me.", text="OK")
    if cue.output:
        return cue.output

    def happens(event: str, rate: float, step: int) -> bool:
        return settings.draw(cue, step, event) < rate

    turns = [cue.calls] if cue.together and cue.calls else [(call,) for call in cue.calls]
    if turns_taken >= len(turns):
        say = cue.wrong if cue.wrong and happens("wrong_action", settings.wrong_action, turns_taken) else cue.say
        return Output(reasoning="That is everything that was asked for.", text=say or "That is done.")
    call, *others = turns[turns_taken]
    if happens("wrong_action", settings.wrong_action, turns_taken):
        call = _mistaken(call)
    quirks = {name for name, rate in settings.quirks.items() if happens(name, rate, turns_taken)}
    unclosed = "unclosed_think" in quirks
    return Output(
        reasoning=f"The next step is {call.name}.",
        text="One moment, please." if "text_before_call" in quirks and not unclosed else "",
        calls=(call, *others),
        closes_think=not unclosed,
    )


def possible_answers(cue: Cue | None, turns_taken: int) -> Iterator[Output]:
    """Everything that the agent may answer at this point, whatever the rates of its `script` table are."""
    for wrong_action, unclosed_think, text_before_call in itertools.product((0.0, 1.0), repeat=3):
        quirks = {"unclosed_think": unclosed_think, "text_before_call": text_before_call}
        yield answer(cue, turns_taken, Settings(wrong_action=wrong_action, quirks=quirks))


def _mistaken(call: ToolCall) -> ToolCall:
    """A well-formed call that does nothing: its first text argument names something that does not exist."""
    first = next((name for name, value in call.arguments.items() if isinstance(value, str)), None)
    return call if first is None else replace(call, arguments={**call.arguments, first: "unknown"})
