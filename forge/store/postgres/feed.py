"""Reads a project's events from the server in order, and carries on later from where it stopped."""

from collections.abc import Iterator

from forge.core.events import Event, EventFilter
from forge.store.postgres.server import Server
from forge.store.postgres.statements import PAGE_EVENTS, SEARCHED_POSITIONS, Statements
from forge.timeline.parsing import note_damage, parse_event


class PostgresFeed:
    """Keeps a position among the events of all machines."""

    def __init__(
        self, server: Server, wanted: EventFilter, after: int = 0, containing: str = ""
    ) -> None:
        self._containing = containing
        self._server, self._wanted, self._position = server, wanted, after

    def read(self) -> Iterator[Event]:
        """Yield the selected events that no earlier call has yielded, a page at a time."""
        while True:
            start = self._position
            with self._server.exchange(exclusive=False) as exchange:
                (rows,) = exchange.run(self._next_page)
            for number, line in rows:
                self._position = int(number)
                event = parse_event(line.encode())
                if not event:
                    note_damage(self._server.context, f"forge.events position {number}")
                elif self._wanted.matches(event):
                    yield event
            if len(rows) < PAGE_EVENTS:
                # What the server's filter has passed over need not be searched again.
                searched = start + SEARCHED_POSITIONS if self._containing else exchange.newest
                self._position = max(start, min(searched, exchange.newest))
                if searched >= exchange.newest:
                    return

    def _next_page(self, sql: Statements) -> str:
        return sql.page(self._wanted, self._position, self._containing)
