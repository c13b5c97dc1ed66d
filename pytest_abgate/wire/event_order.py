"""The order of events that Responses and Messages share: one stream holds numbered parts that open, grow and close."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_abgate.wire.json_text import Json
from pytest_abgate.wire.protocol import Breach


@dataclass(frozen=True)
class EventOrder:
    """An API's names for the events that frame a stream and its parts."""

    first: str
    last: tuple[str, ...]
    opens: str
    closes: str
    index: str
    """The field that holds a part's number."""

    def breaches(self, events: Sequence[Json], *, thorough: bool) -> Iterator[Breach]:
        """Yield the breaches at which the official clients raise an error, and with `thorough` the others too."""
        events = [event for event in events if event.get("type") != "ping"]
        types = [event.get("type") for event in events]
        if types[:1] != [self.first]:
            yield Breach.at(f"the stream does not start with {self.first}", types[:1])
        if not types or types[-1] not in self.last:
            yield Breach.at(f"the stream does not end with {self.last[0]}", types[-1:])
        is_open: list[bool] = []
        for event in (each for each in events if self.index in each):
            index = event[self.index]
            if event.get("type") == self.opens:
                if type(index) is not int or index != len(is_open):
                    yield Breach.at(f"{self.index} does not count up from 0", event)
                    return
                is_open.append(True)
            elif type(index) is not int or not 0 <= index < len(is_open):
                yield Breach.at(f"an event comes before its {self.opens}", event)
                return
            elif thorough and not is_open[index]:
                yield Breach.at(f"an event comes after its {self.closes}", event)
                return
            elif event.get("type") == self.closes:
                is_open[index] = False
        if thorough and any(is_open):
            yield Breach.at(f"a part has no {self.closes}", {self.index: is_open.index(True)})
