"""The organisation's budget. One database is one organisation.

It stores no spend of its own, because its totals are the rows of all projects. Its policy, grants,
alerts and holds are kept under the empty project. While a project is writing, the organisation
takes part in that transaction, so that a record and its verdict are one step.
"""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import NamedTuple

from forge.core.events import Event, EventFilter, Line
from forge.core.spend import StoredHold
from forge.store import tables
from forge.store.base import Store, Transaction
from forge.store.postgres import queries
from forge.store.postgres.connection import Query
from forge.store.postgres.queries import ORGANISATION
from forge.store.postgres.server import Exchange, PostgresFeed, Rider, Server
from forge.store.postgres.store import PostgresStore
from forge.store.tables import Rows, Select

_OF_ALL_PROJECTS = (tables.TOTALS, tables.VOIDS)
_OF_THE_PROJECT = (tables.LEDGERS, tables.EVENTS, tables.COUNTED, tables.SESSIONS)
_OWN_MARKS = ("alert:", "void:")
_LEAST_PAGE_EVENTS = 100
# This steps from one project to the next in the index, and so reads no other event.
_PROJECTS = Query(
    "WITH RECURSIVE found AS (SELECT min(project) AS name FROM forge.events UNION ALL "
    "SELECT (SELECT min(project) FROM forge.events WHERE project > name) FROM found "
    "WHERE name IS NOT NULL) SELECT name FROM found WHERE name IS NOT NULL"
)
_MACHINES = Query(
    "SELECT actor, machine, db_user, max(last_seen) FROM forge.machines GROUP BY 1, 2, 3 "
    "ORDER BY 1, 4 DESC"
)


class StoredPolicy(NamedTuple):
    """The organisation's policy. Its text holds the addresses, which must not be shown."""

    text: str
    set_by: str
    set_at: str


class Machine(NamedTuple):
    """Says when one person's machine last reported."""

    actor: str
    machine: str
    db_user: str
    last_seen: str


class OrganisationStore(Store):
    """The organisation, as seen from one project or from none."""

    def __init__(self, server: Server, member: PostgresStore | None = None) -> None:
        self._server, self._member = server._replace(project=ORGANISATION), member
        self._project = member.server.project if member else None

    def policy(self) -> StoredPolicy | None:
        """Return the policy, if there is one."""
        rows = self._read(Query("SELECT content, set_by, set_at FROM forge.policy"))
        return StoredPolicy(*rows[0]) if rows else None

    def machines(self) -> list[Machine]:
        """Return every machine that has reported, by person."""
        return [Machine(*row) for row in self._read(_MACHINES)]

    def projects(self) -> list[str]:
        """Return every name under which there are events."""
        return [name for (name,) in self._read(_PROJECTS)]

    def select(self, *selects: Select) -> list[Rows]:
        """Return the rows of each selection, all as they were at one moment."""
        with self._server.exchange(exclusive=False) as exchange:
            return OrganisationTransaction(exchange, self._project).select(*selects)

    def holds(self) -> list[StoredHold]:
        """Return the holds of all projects that have not lapsed."""
        with self._server.exchange(exclusive=False) as exchange:
            return exchange.holds()

    @contextmanager
    def transaction(self) -> Iterator["OrganisationTransaction"]:
        """Keep out the writers of all projects."""
        if self._member and (exchange := self._member.exchange):
            yield OrganisationTransaction(exchange, self._project, rides_along=True)
            return
        with self._server.exchange(exclusive=True) as exchange:
            yield OrganisationTransaction(exchange, self._project)

    def events(self, wanted: EventFilter, containing: str = "") -> Iterator[Event]:
        """Yield the selected events of all projects, in order of time."""
        return _Feeds(self, self._server, wanted, containing).read()

    def feed(self, wanted: EventFilter) -> "_Feeds":
        """Return a feed of the selected events of all projects."""
        return _Feeds(self, self._server, wanted)

    def _read(self, query: Query) -> list[tables.Row]:
        with self._server.exchange(exclusive=False) as exchange:
            return exchange.run(query)[0]


class OrganisationTransaction(Transaction):
    """Reads and appends for the organisation, within an exchange."""

    def __init__(
        self, exchange: Exchange, project: str | None, *, rides_along: bool = False
    ) -> None:
        self._exchange, self._project, self.rides_along = exchange, project, rides_along
        #: The lock is taken with the first selection, which saves a round trip.
        self._lock = [queries.lock(ORGANISATION)] if rides_along else []
        self._script: list[Query] = []

    def select(self, *selects: Select) -> list[Rows]:
        """Return the rows of each selection, in one round trip."""
        lock, self._lock = self._lock, []
        script = (queries.select(self._whose(each), each) for each in selects)
        results = self._exchange.run(*lock, *script)[len(lock) :]
        return [each.rows(result) for each, result in zip(selects, results, strict=True)]

    def holds(self) -> list[StoredHold]:
        """Return the holds of all projects that have not lapsed."""
        if self._lock:
            self.select()
        return self._exchange.holds(ORGANISATION)

    def may_approve(self) -> bool:
        """Return whether this role has the rights of forge_approver."""
        return self._exchange.may_approve()

    def forgotten_before(self) -> str:
        """Return the day before which an administrator has deleted the records."""
        return self._exchange.forgotten_before()

    def as_correction(self, record: Event) -> Event | None:
        """Return a correction as its project will store it."""
        return self._exchange.as_correction(record)

    def set_policy(self, text: str | None, now: str) -> None:
        """Have `append` replace the policy, or with None remove it."""
        insert = Query("INSERT INTO forge.policy (content, set_at) VALUES (%s, %s)", [text, now])
        self._script = [Query("DELETE FROM forge.policy"), *([insert] if text else [])]

    def append(self, lines: Sequence[Line], already_stored: Sequence[Line] = ()) -> None:
        """Store the events, or leave them for the project's commit."""
        self._exchange.rider = Rider(lines, self._new_holds, self._script)
        if not self.rides_along:
            self._exchange.append([])

    def _whose(self, wanted: Select) -> str | None:
        """Return the project whose rows are meant, or None for all."""
        if wanted.table in _OF_ALL_PROJECTS:
            return None
        if wanted.table is tables.SESSIONS:
            return self._project
        is_own = wanted.table is tables.COUNTED and all(
            key.startswith(_OWN_MARKS) for key in wanted.among or ()
        )
        is_the_projects = wanted.table in _OF_THE_PROJECT and not is_own
        return self._project if self._project and is_the_projects else ORGANISATION


class _Feeds:
    """Keeps a place in each project's events, since only those are committed in their order."""

    def __init__(
        self, store: OrganisationStore, server: Server, wanted: EventFilter, containing: str = ""
    ) -> None:
        self._store, self._server = store, server
        self._wanted, self._containing = wanted, containing
        self._feeds: dict[str, PostgresFeed] = {}
        #: The events that a feed has given and that wait for their turn, by project.
        self._ahead: dict[str, Event] = {}

    def read(self) -> Iterator[Event]:
        """Yield the selected events that no earlier call has yielded."""
        names = self._store.projects()
        for name in names:
            feed = PostgresFeed(self._server._replace(project=name), self._wanted, self._containing)
            feed.page_size = max(_LEAST_PAGE_EVENTS, feed.page_size // len(names))
            self._feeds.setdefault(name, feed)
        for _, name in heapq.merge(*map(self._times, names), key=itemgetter(0)):
            yield self._ahead.pop(name)

    def _times(self, name: str) -> Iterator[tuple[str, str]]:
        if name in self._ahead:  # An earlier call failed before it came to this one.
            yield self._ahead[name]["timestamp"], name
        for event in self._feeds[name].read():
            self._ahead[name] = event
            yield event["timestamp"], name
