"""Follows each change's ledger through time, keeping a bounded number of points."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from forge.core import events
from forge.core.events import Event
from forge.core.spend import MEASURES, Measure, Spend

_MAX_POINTS = 120
_MAX_MARKS = 100

#: A change's ceiling on each measure, or None where it has none.
Ceilings = Mapping[Measure, int | None]


class Point(NamedTuple):
    """A change's totals and ceilings at one moment."""

    at: str
    totals: Spend
    ceilings: Ceilings


class Mark(NamedTuple):
    """A crossing or a reset in a change's history."""

    #: This is "crossing" or "reset".
    kind: str
    #: The ledger at that moment, before any reset took effect.
    point: Point
    event: Event


class History:
    """Follows one change. It keeps ever fewer points as the history grows."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        self.marks: list[Mark] = []
        self._last: Event | None = None
        self._stride, self._skipped = 1, 0

    def move(self, event: Event) -> None:
        """Take an event that moved the ledger."""
        self._last = event
        self._skipped += 1
        if self._skipped >= self._stride:
            self.keep_last()

    def mark(self, kind: str, event: Event) -> None:
        """Take a crossing or a reset, and keep the point at which it happened."""
        self.keep_last()
        if self.points:
            self.marks = [*self.marks[1 - _MAX_MARKS :], Mark(kind, self.points[-1], event)]

    def keep_last(self) -> None:
        """Turn the latest event into a point, if it is not one yet."""
        event = self._last
        if not event:
            return
        previous = self.points[-1] if self.points else Point("", Spend(), dict.fromkeys(MEASURES))
        is_record = event["event"] == events.RECORD
        # Imports come in no order, and a ledger's line cannot run backwards.
        at = max(previous.at, event["spent_at"] if is_record else event["timestamp"])
        ceilings: Ceilings = {measure: event.get(f"max_{measure.field}") for measure in MEASURES}
        if not is_record or ceilings == previous.ceilings:  # Points share a copy, to save memory.
            ceilings = previous.ceilings
        if len(self.points) >= _MAX_POINTS + 2 * len(self.marks):
            self._thin()
        self.points.append(Point(at, events.totals_of(event), ceilings))
        self._last, self._skipped = None, 0

    def _thin(self) -> None:
        marked = {id(mark.point) for mark in self.marks}
        self.points = [
            point
            for number, point in enumerate(self.points)
            if number % 2 == 0 or id(point) in marked or id(self.points[number - 1]) in marked
        ]
        self._stride *= 2


class Histories:
    """Follows every change."""

    def __init__(self) -> None:
        self.changes: dict[str, History] = {}
        #: The latest crossings and resets, of any change and scope.
        self.incidents: deque[Event] = deque(maxlen=_MAX_MARKS)
        self.days_crossed: set[str] = set()

    def following(self, stream: Iterable[Event]) -> Iterator[Event]:
        """Pass a stream of events on, and take note of each on the way."""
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
