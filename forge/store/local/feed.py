"""Reads a local timeline's events in order, and carries on later from where it stopped."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from forge.core.events import Event, EventFilter
from forge.store.local.folder import Folder
from forge.store.local.timeline import Timeline
from forge.timeline.reading import note_damage, parse_event

_REMEMBERED_IDS = 10_000


class LocalFeed:
    """Keeps a place in the timeline, across new files, a cleaning and an edit."""

    def __init__(self, folder: Folder, wanted: EventFilter) -> None:
        self._folder, self._wanted = folder, wanted
        self._name, self._offset, self._lines = "", 0, 0
        #: The line that ends at the offset. If it is no longer there, the file has been replaced.
        self._last_line = b""
        self._recent_ids: deque[str] = deque(maxlen=_REMEMBERED_IDS)

    def read(self) -> Iterator[Event]:
        """Yield the selected events that no earlier call has yielded."""
        # A cleaning can remove the files at any moment. The next call finds them in the backup.
        with suppress(FileNotFoundError):
            timeline = self._folder.readable().timeline
            # A file is complete once a later one is listed, so there is no need to go back.
            for name in timeline.names():
                if name > self._name:
                    self._name, self._offset, self._lines, self._last_line = name, 0, 0, b""
                if name == self._name:
                    yield from self._read_file(timeline)

    def _read_file(self, timeline: Timeline) -> Iterator[Event]:
        lines = timeline.lines(self._name, self._offset - len(self._last_line))
        if self._last_line and next(lines, None) != self._last_line:
            self._find_place(timeline)
            lines = timeline.lines(self._name, self._offset)
        for line in lines:
            self._offset += len(line)
            self._lines += 1
            self._last_line = line
            if event := parse_event(line):
                self._recent_ids.append(event["id"])
                if self._wanted.matches(event):
                    yield event
            elif line.strip():
                place = f"{timeline.path(self._name)} line {self._lines}"
                note_damage(self._folder.context, place)

    def _find_place(self, timeline: Timeline) -> None:
        """Move to just after the last event of a replaced file that has already been read."""
        recent, offset, place = set(self._recent_ids), 0, (0, 0, b"")
        for number, line in enumerate(timeline.lines(self._name), 1):
            offset += len(line)
            if (parse_event(line) or {}).get("id") in recent:
                place = offset, number, line
        self._offset, self._lines, self._last_line = place
