"""Groups equal differences into defects, so that a report counts each defect once."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pytest_abgate.records import PairKey, Role
from pytest_abgate.summary import Defect

DefectStatus = Literal["new", "known", "mended", "shared", "finding"]
_ORDER: tuple[DefectStatus, ...] = ("new", "known", "shared", "mended", "finding")


class Instance(NamedTuple):
    """The turns of one episode that show a defect, and what was seen at the first of them."""

    key: PairKey
    played_by: Role | None
    """The arm whose recorded episode it is, or None for a conformance case."""
    turns: tuple[int, ...]
    detail: str


@dataclass
class DefectGroup:
    """One defect, with every place that shows it. A `finding` is a difference for which no arm is proven at fault."""

    fault: str
    kind: str | None
    status: DefectStatus
    instances: list[Instance] = field(default_factory=list)

    @property
    def tests(self) -> list[PairKey]:
        return list(dict.fromkeys(each.key for each in self.instances))

    @property
    def turns(self) -> int:
        return sum(len(each.turns) for each in self.instances)

    @property
    def arm(self) -> Role:
        return "baseline" if self.status == "mended" else "candidate"

    @property
    def extent(self) -> str:
        """The defect's kind, and how often it shows."""
        return f"{self.kind}, in {self.turns} turn(s) of {len(self.tests)} test(s)"

    def summary(self) -> Defect:
        assert self.status != "finding"
        return Defect(fault=self.fault, kind=self.kind, arm=self.arm, tests=len(self.tests), status=self.status)

    def __str__(self) -> str:
        first = self.instances[0]
        where = f"first at {first.key}, turn {first.turns[0]} of the {first.played_by}'s episode"
        return f"{self.fault}: {self.extent}; {where}"


class DefectGroups:
    """Collects instances under their defects."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str | None, DefectStatus], DefectGroup] = {}

    def add(self, fault: str, kind: str | None, status: DefectStatus, instance: Instance) -> None:
        self._groups.setdefault((fault, kind, status), DefectGroup(fault, kind, status)).instances.append(instance)

    def in_order(self) -> list[DefectGroup]:
        """The defects, with the new ones first, and then by the number of their tests."""
        return sorted(self._groups.values(), key=lambda group: (_ORDER.index(group.status), -len(group.tests)))
