"""Works out what the unread lines of a timeline add up to, one stretch at a time."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from forge.store.local.timeline import Timeline
from forge.store.projection import Position, Projection
from forge.timeline.facts import Facts
from forge.timeline.parsing import parse_facts

#: This many lines are added up at once, and a deadline is checked between batches.
BATCH_LINES = 10_000
#: From this many unread bytes on, the quick parser makes up for the time that it takes to load.
LONG_REPLAY_BYTES = 4_000_000


class Stretch(NamedTuple):
    """Some lines of a timeline. A stretch that is not full is the last."""

    #: What they add, and the positions at their end.
    added: Projection
    #: The file and number of each that is damaged.
    damage: list[str]
    is_full: bool = False


class Stretches:
    """Reads the lines that follow a projection's positions. It changes nothing."""

    def __init__(
        self, timeline: Timeline, unread: Sequence[str], start: Projection, now: datetime
    ) -> None:
        self._timeline, self._unread, self._now = timeline, unread, now
        self._stretch = Stretch(start.sequel(), [])
        read = sum(start.positions.get(name, Position()).offset for name in unread)
        size = sum(timeline.path(name).stat().st_size for name in unread)
        self.is_long = size - read >= LONG_REPLAY_BYTES

    def read(self, batches: int = 1, *, roll_up: bool = False) -> Iterator[Stretch]:
        """Yield stretches of that many batches. `roll_up` also adds up what reports need."""
        full_batches = 0
        for name in self._unread:
            lines = self._timeline.lines(name, self._position(name).offset)
            while self._take(name, islice(lines, BATCH_LINES), roll_up=roll_up) == BATCH_LINES:
                full_batches += 1
                if full_batches == batches:
                    yield self._stretch._replace(is_full=True)
                    self._stretch, full_batches = Stretch(self._stretch.added.sequel(), []), 0
        yield self._stretch

    def _take(self, name: str, lines: Iterator[bytes], *, roll_up: bool) -> int:
        """Add some lines to the stretch, and return how many there were."""
        added, start, events = self._stretch.added, self._position(name), self._events(name, lines)
        added.apply_all(added.rollups[name].adding(events) if roll_up else events, self._now)
        return self._position(name).lines - start.lines

    def _events(self, name: str, lines: Iterator[bytes]) -> Iterator[Facts]:
        """Yield the events among some lines, note the damaged ones, and move the position on."""
        added, start, parse = self._stretch.added, self._position(name), self._parser()
        offset, number = start.offset, start.lines
        for line in lines:
            number += 1
            if (facts := parse(line)) is not None:
                yield facts
            elif line.strip():
                added.gaps += 1  # The events before it have been applied by now.
                self._stretch.damage.append(f"{self._timeline.path(name)} line {number}")
                if not start.damage_line:
                    start = start._replace(damage_offset=offset, damage_line=number)
            offset += len(line)
        if number > start.lines:
            added.positions[name] = self._timeline.advanced(name, start, offset, number)

    def _position(self, name: str) -> Position:
        return self._stretch.added.positions.get(name, Position())

    def _parser(self) -> Callable[[bytes], Facts | None]:
        if not self.is_long:
            return parse_facts
        from forge.timeline.quick_parsing import parse_facts_quickly

        return parse_facts_quickly
