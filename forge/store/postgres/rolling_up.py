"""Keeps the roll-ups on the server close behind the events.

They are added from the stored events, after a write and only now and then. So a record stays two
round trips, and it makes no difference which version of Forge stored an event.
"""

from functools import partial

from forge.core.events import EventFilter
from forge.store import rollups
from forge.store.base import RolledUp
from forge.store.postgres.feed import PostgresFeed
from forge.store.postgres.server import Server
from forge.store.postgres.statements import PAGE_EVENTS, Statements
from forge.store.rollups import RollupQuery, RollupRow, Rollups
from forge.timeline.parsing import parse_facts

#: The roll-ups may be this many positions behind. A report reads those events itself.
MAX_LAG = 200
_ROLLED_UP = EventFilter(kinds=rollups.KINDS)


def read_rolled_up(server: Server, query: RollupQuery, wanted: EventFilter) -> RolledUp:
    """Return the rows of a roll-up, and those of the wanted events that it lacks."""
    with server.exchange(exclusive=False) as exchange:
        rows, damage = exchange.run(partial(Statements.rolled_up, query=query))
    if damage:  # Only a pass over the events names each damaged one, or sees that it was repaired.
        return RolledUp([], PostgresFeed(server, wanted).read())
    return RolledUp(
        [RollupRow(period, labels, [*map(int, amounts)]) for period, labels, *amounts in rows],
        PostgresFeed(server, wanted, after=exchange.rolled_up_to).read(),
    )


def roll_up_page(server: Server) -> bool:
    """Add one page of events to the roll-ups, and return whether there may be more to do."""
    with server.exchange(exclusive=False) as reading:
        (rows,) = reading.run(lambda sql: sql.page(_ROLLED_UP, after=sql.rolled_up_to()))
    parsed = [parse_facts(line.encode()) for _, line in rows]
    added, is_full = Rollups(), len(rows) == PAGE_EVENTS
    added.add_all(filter(None, parsed))
    position = int(rows[-1][0]) if is_full else reading.newest
    # The project is locked only now, so that the work above keeps no other writer waiting.
    with server.exchange(exclusive=True) as writing:
        writing.run(lambda _: "")
        if writing.rolled_up_to != reading.rolled_up_to:  # Another client was quicker.
            writing.run(lambda _: "COMMIT")
            return False
        writing.run(lambda sql: sql.add_rollups(added, position, damaged=None in parsed) + "COMMIT")
    return is_full
