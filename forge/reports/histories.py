"""Follows each change's ledger through time, keeping a bounded number of points."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from forge.core import events
from forge.core.events import Event

_MAX_POINTS = 120
_MAX_MARKS = 100
_CEILING_FIELDS = ("max_tokens", "max_usd_nanos", "max_tool_calls")


class Point(NamedTuple):
    at: str
    #: Both in the order of `MEASURES`.
    totals: tuple[int, ...]
    ceilings: tuple[int | None, ...]


class Mark(NamedTuple):
    #: crossing or reset.
    kind: str
    #: The ledger at that moment, before any reset took effect.
    point: Point
    event: Event


class History:
    def __init__(self) -> None:
        self.points: list[Point] = []
        self.marks: list[Mark] = []
        self._last: Event | None = None
        self._stride, self._skipped = 1, 0

    def move(self, event: Event) -> None:
        self._last = event
        self._skipped += 1
        if self._skipped >= self._stride:
            self.keep_last()

    def mark(self, kind: str, event: Event) -> None:
        self.keep_last()
        if self.points:
            self.marks = [*self.marks[1 - _MAX_MARKS :], Mark(kind, self.points[-1], event)]

    def keep_last(self) -> None:
        if not (event := self._last):
            return
        previous = self.points[-1] if self.points else Point("", (), (None,) * 3)
        is_record = event["event"] == events.RECORD
        # Imports come in no order, and a ledger's line cannot run backwards.
        at = max(previous.at, event["spent_at"] if is_record else event["timestamp"])
        ceilings = tuple(map(event.get, _CEILING_FIELDS)) if is_record else previous.ceilings
        ceilings = previous.ceilings if ceilings == previous.ceilings else ceilings  # one copy
        if len(self.points) >= _MAX_POINTS + 2 * len(self.marks):
            self._thin()
        self.points.append(Point(at, events.read_totals(event)[:3], ceilings))
        self._last, self._skipped = None, 0

    def _thin(self) -> None:
        marked = {mark.point for mark in self.marks}
        self.points = [
            point
            for number, point in enumerate(self.points)
            if number % 2 == 0 or point in marked or self.points[number - 1] in marked
        ]
        self._stride *= 2


class Histories:
    def __init__(self) -> None:
        self.changes: dict[str, History] = {}
        #: The latest crossings and resets, of any change and scope.
        self.incidents: deque[Event] = deque(maxlen=_MAX_MARKS)
        self.days_crossed: set[str] = set()

    def following(self, stream: Iterable[Event]) -> Iterator[Event]:
        """Passes `stream` on, and takes note of it on the way."""
        for event in stream:
            change, kind = event["change"], event["event"]
            history = self.changes.get(change) or self.changes.setdefault(change, History())
            if kind == events.RESET:
                self.incidents.append(event)
                history.mark("reset", event)
                history.move(event)
                history.keep_last()
            elif "total_tokens" in event:
                history.move(event)
            elif kind == events.EXCEEDED:
                self.incidents.append(event)
                history.mark("crossing", event)
                if event["scope"] == "daily":
                    self.days_crossed.add(event["period"])
            yield event
        for history in self.changes.values():
            history.keep_last()
