"""Reads a project's events from the server in order, and carries on later from where it stopped."""

from collections.abc import Iterator
from functools import partial

from forge.core.events import Event, EventFilter
from forge.store.postgres.server import Server
from forge.store.postgres.statements import PAGE_EVENTS, Statements
from forge.timeline.parsing import note_damage, parse_event


class PostgresFeed:
    """Keeps a position among the events of all machines."""

    def __init__(self, server: Server, wanted: EventFilter, after: int = 0) -> None:
        self._server, self._wanted, self._position = server, wanted, after

    def read(self) -> Iterator[Event]:
        """Yield the selected events that no earlier call has yielded, a page at a time."""
        while True:
            with self._server.exchange(exclusive=False) as exchange:
                page = partial(Statements.page, wanted=self._wanted, after=self._position)
                (rows,) = exchange.run(page)
            for number, line in rows:
                self._position = int(number)
                event = parse_event(line.encode())
                if not event:
                    note_damage(self._server.context, f"forge.events position {number}")
                elif self._wanted.matches(event):
                    yield event
            if len(rows) < PAGE_EVENTS:
                # What the server's filter has passed over need not be searched again.
                self._position = max(self._position, exchange.newest)
                return
