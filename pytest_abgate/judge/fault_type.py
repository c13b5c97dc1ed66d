"""What is registered for a fault: its check, its meaning and its advice."""

from collections.abc import Callable
from dataclasses import dataclass

from pytest_abgate.records import Reply, Request

Check = Callable[[Request, Reply], str | None]
"""Looks at one reply, and returns a sentence that says what it saw, or None if the fault is not there."""

TOOL_PARSER, REASONING_PARSER = "{tool_parser}", "{reasoning_parser}"
"""In advice, these become the arm's key if its kind uses that key, and plain words otherwise."""


@dataclass(frozen=True)
class FaultType:
    """One kind of fault that a reply can show."""

    name: str
    meaning: str
    """A sentence that tells a report's reader when this fault is seen."""
    advice: str
    """What to look at first. Reports put the word "check" in front."""
    check: Check | None = None
    """The function that finds the fault, or None for a fault that one reply cannot show by itself."""
    decides: bool = True
    """Whether significantly more of this fault on the candidate is a regression. Otherwise it is only a finding."""
    harmless_to_scores: bool = False
    """Whether harnesses ignore this fault, so that it is never named as the cause of a loss."""
    breaks_scoring: bool = False
    """Whether this fault can crash a harness that replays the calls to score them. The arm is then to blame."""

    def seen_in(self, request: Request, reply: Reply) -> str | None:
        """What the check sees in this reply, or None."""
        return self.check(request, reply) if self.check else None


def fault(
    *, meaning: str, advice: str, decides: bool = True, harmless_to_scores: bool = False, breaks_scoring: bool = False
) -> Callable[[Check], FaultType]:
    """Turn a check into a `FaultType`, which is named after the function."""

    def register(check: Check) -> FaultType:
        return FaultType(check.__name__, meaning, advice, check, decides, harmless_to_scores, breaks_scoring)

    return register
