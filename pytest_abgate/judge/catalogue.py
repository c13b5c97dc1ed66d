"""All the faults that a run knows: the built-in ones, and those that a hook adds."""

import functools
from collections.abc import Collection, Iterable

from pytest_abgate.errors import RunError
from pytest_abgate.judge import checks, contract, contrast, fields, prompts, replay, settings
from pytest_abgate.judge.fault_type import REASONING_PARSER, TOOL_PARSER, FaultType
from pytest_abgate.records import Fault, RecordedFault, Reply, Request, Rules

_PARSERS = {
    TOOL_PARSER: ("tool_parser", "the candidate's tool-call parser"),
    REASONING_PARSER: ("reasoning_parser", "the candidate's reasoning parser"),
}


class FaultCatalogue(dict[str, FaultType]):
    """Fault types by name. Where a reply shows several, the first is the likeliest reason for a loss."""

    def plus(self, added: Iterable[FaultType]) -> "FaultCatalogue":
        """Return this catalogue with more faults. An added fault replaces an earlier fault of the same name."""
        return FaultCatalogue(self | {each.name: each for each in added})

    def shown_by(self, request: Request, reply: Reply) -> tuple[Fault, ...]:
        """Run every check on one reply."""
        faults = []
        for name, fault_type in self.items():
            try:
                if seen := fault_type.seen_in(request, reply):
                    faults.append(Fault(name=name, detail=str(seen)))
            except Exception as error:
                # A check that fails is our trouble or its author's, and says nothing of the arm.
                raise RunError(f"the check for {name} raised {error!r}. Mend it, and use --leg-resume.") from error
        return tuple(faults)

    @functools.cached_property
    def added(self) -> "FaultCatalogue":
        """The faults that hooks added, and that can decide a verdict."""
        return FaultCatalogue(
            (name, each) for name, each in self.items() if BUILT_IN_FAULTS.get(name) is not each and each.decides
        )

    @property
    def findings(self) -> list[str]:
        """The names of the faults that are reported but decide nothing."""
        return [name for name, fault_type in self.items() if not fault_type.decides]

    def advice(self, name: str, uses: Collection[str]) -> str | None:
        """What to check on a candidate that `uses` these keys, or None if the name is no fault's."""
        if name not in self:
            return None
        advice = self[name].advice
        for placeholder, (key, words) in _PARSERS.items():
            advice = advice.replace(placeholder, f"candidate.{key}" if key in uses else words)
        return advice

    def for_the_record(self) -> tuple[RecordedFault, ...]:
        """What a run's folder has to keep of the faults that are not built in."""
        added = [each for name, each in self.items() if BUILT_IN_FAULTS.get(name) is not each]
        return tuple(RecordedFault(**{key: getattr(each, key) for key in RecordedFault.model_fields}) for each in added)


BUILT_IN_FAULTS = FaultCatalogue(
    (value.name, value)
    for module in (checks, contrast, contract, replay, prompts, settings, fields)
    for value in vars(module).values()
    if isinstance(value, FaultType)
)


def catalogue_of(rules: Rules) -> FaultCatalogue:
    """Rebuild the catalogue of a run that has been played. Faults that a hook added come without their checks."""
    return BUILT_IN_FAULTS.plus(FaultType(**dict(each)) for each in rules.added_faults)
