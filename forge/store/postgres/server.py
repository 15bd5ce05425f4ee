"""One transaction on the server, and a place among its events."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import inf
from typing import NamedTuple

from forge.core.context import Context
from forge.core.errors import StoreError
from forge.core.events import Event, EventFilter, Line, record_key
from forge.core.spend import Spend, StoredHold
from forge.store.base import REFUNDABLE, Transaction, UnconfirmedError
from forge.store.postgres import migrations, queries
from forge.store.postgres.connection import Connection, Query, ServerError, connected
from forge.store.tables import PLANS, Row, Rows, Select
from forge.store.totals import add_up
from forge.timeline.reading import note_damage, parse_event

_SERVER_WENT_AWAY = ("", "57P01", "57P02", "57P05")
_ALREADY_STORED = "23505"
#: A correction must be like its response in these, which say what it does to a ledger.
_OF_LEDGER = ("change", "total_resets", "in_ledger")
#: The class of errors for SQL that does not fit the schema, or the role's rights.
_DOES_NOT_FIT = "42"


class Server(NamedTuple):
    """One project's budget on one server."""

    url: str
    project: str
    context: Context
    #: Why the server cannot be used, if this call has found that out already.
    outage: StoreError | None = None

    @contextmanager
    def exchange(self, *, exclusive: bool) -> Iterator["Exchange"]:
        """Talk to the server for as long as the block runs."""
        with ExitStack() as cleanup:
            yield Exchange(self, cleanup, exclusive=exclusive)


class Rider(NamedTuple):
    """What the organisation's budget adds to a commit."""

    lines: Sequence[Line]
    holds: Sequence[StoredHold] | None
    #: Further statements.
    script: Sequence[Query] = ()


class Exchange(Transaction):
    """The transaction begins with its first statements, which saves a round trip.

    An exclusive one lasts until `append`; any other ends with each call.
    """

    def __init__(self, server: Server, cleanup: ExitStack, *, exclusive: bool) -> None:
        self._server, self._cleanup, self._exclusive = server, cleanup, exclusive
        self._project, self._context = server.project, server.context
        self._connection: Connection | None = None
        #: The lines that `append` has stored.
        self.appended: Sequence[Line] = ()
        self.rider: Rider | None = None
        #: The holds of each project, as they were last read.
        self._old_holds: dict[str, list[StoredHold]] = {}

    def select(self, *selects: Select) -> list[Rows]:
        """Return the rows of each selection, in one round trip."""
        results = self.run(*(queries.select(self._project, each) for each in selects))
        return [each.rows(result) for each, result in zip(selects, results, strict=True)]

    def holds(self, project: str | None = None) -> list[StoredHold]:
        """Return the holds of all machines that have not lapsed, by default in its own project."""
        project = self._project if project is None else project
        (rows,) = self.run(queries.holds(project, self._context.timestamp()))
        self._old_holds[project] = [
            StoredHold(id, until, Spend(*amount), spender) for id, until, spender, *amount in rows
        ]
        return [*self._old_holds[project]]

    def may_approve(self) -> bool:
        """Return whether this role has the rights of forge_approver."""
        return bool(self.run(queries.MAY_APPROVE)[0][0][0])

    def forgotten_before(self) -> str:
        """Return the day before which an administrator has deleted the records."""
        return str(self.run(queries.KEPT_FROM)[0][0][0])

    def as_correction(self, record: Event) -> Event | None:
        """Give a spender's correction the time and the labels of the spend that it takes back."""
        key = record_key(record["change"], record.get("key", ""), record.get("host"))
        ((approves,),), places = self.run(
            queries.MAY_APPROVE, queries.own_spend(self._project, key)
        )
        if approves:
            return record
        own = record | {"in_ledger": "total_tokens" in record}
        for place, *left in places:
            fits = all(
                x + record.get(name, 0) >= 0 for x, name in zip(left, REFUNDABLE, strict=True)
            )
            if fits and all(place[name] == own.get(name) for name in _OF_LEDGER):
                fields = record | place | {"in_ledger": None}
                return {name: value for name, value in fields.items() if value is not None}
        return None

    def append(self, lines: Sequence[Line], already_stored: Sequence[Line] = ()) -> None:
        """Store the events, replace the holds if any were set, and end the transaction."""
        # A failure to connect leaves no doubt about the commit.
        if not self._connection:
            self.run()
        try:
            self._commit(lines)
        except ServerError as error:
            if error.sqlstate != _ALREADY_STORED:
                raise
            # Asking only now saves every other write a round trip while it holds the lock.
            self.run(Query("ROLLBACK TO appending"))
            self._commit(self._unstored(lines))

    def run(self, *script: Query) -> list[list[Row]]:
        """Run statements. The first call also begins the transaction, and migrates the schema."""
        if self._connection and self._exclusive:
            return self._connection.run(script, queries.timeout(self._context))
        try:
            if (results := self._begin(script)) is not None:
                return results
        except ServerError as error:
            if not error.sqlstate.startswith(_DOES_NOT_FIT):
                raise
        migrations.migrate(self._connect(), self._context)
        if (results := self._begin(script)) is None:
            raise StoreError("the shared store's schema has just changed. Try again")
        return results

    def _commit(self, lines: Sequence[Line]) -> None:
        events = [line.event for line in lines]
        script = [Query("SAVEPOINT appending")] if lines else []
        script += self._storing(self._project, lines, self._new_holds)
        if rider := self.rider:
            script += [
                *self._storing(queries.ORGANISATION, rider.lines, rider.holds),
                *rider.script,
            ]
            reports = add_up((x for x in events if "plan_windows" in x), self._context.now())
            script += queries.add(queries.ORGANISATION, {PLANS.name: reports[PLANS.name]})
        try:
            self.run(*script, queries.COMMIT)
        except ServerError as error:
            if error.sqlstate not in _SERVER_WENT_AWAY:
                raise
            unconfirmed = UnconfirmedError(
                f"the shared store did not confirm the write: {error.reason}. "
                "Once it is back, forge timeline shows whether it was stored"
            )
            unconfirmed.events = events
            raise unconfirmed from None
        self.appended = lines

    def _storing(
        self, project: str, lines: Sequence[Line], holds: Sequence[StoredHold] | None
    ) -> Iterator[Query]:
        if lines:
            holds_any_text = bool(self._connection and self._connection.holds_any_text())
            yield queries.append(project, lines, holds_any_text=holds_any_text)
            added = add_up((line.event for line in lines), self._context.now(), totals=False)
            yield from queries.add(project, queries.left_to_client(added))
        if holds is not None:
            yield from queries.set_holds(project, self._old_holds.get(project, ()), holds)

    def _begin(self, script: Sequence[Query]) -> list[list[Row]] | None:
        """Return the results of the first statements, or None if the schema is not current."""
        connection = self._connect()
        opening = [*queries.begin(self._context, exclusive=self._exclusive), queries.VERSION]
        if self._exclusive:
            whole = [*opening, queries.lock(self._project), *script]
        else:
            whole = [*opening, *script, queries.COMMIT]
        version, *results = connection.run(whole, queries.timeout(self._context))
        return results[self._exclusive :] if version == migrations.CURRENT else None

    def _connect(self) -> Connection:
        if self._server.outage:
            raise StoreError(*self._server.outage.args)
        self._cleanup.close()
        self._connection = None
        self._connection = self._cleanup.enter_context(connected(self._server.url, self._context))
        return self._connection


class PostgresFeed:
    """Keeps a position among the events of all machines."""

    def __init__(self, server: Server, wanted: EventFilter, containing: str = "") -> None:
        self._server, self._wanted, self._containing = server, wanted, containing
        self._position: int = 0
        self.page_size = queries.PAGE_EVENTS

    def read(self, up_to: float = inf) -> Iterator[Event]:
        """Yield the selected events that no earlier call has yielded, as far as a position."""
        project = self._server.project
        while True:
            start = self._position
            page = queries.page(project, self._wanted, start, self._containing, self.page_size)
            with self._server.exchange(exclusive=False) as exchange:
                rows, last = exchange.run(page, queries.newest(project))
            for self._position, line, db_user in rows:
                if self._position > up_to:
                    return
                event = parse_event(line.encode())
                if not event:
                    note_damage(self._server.context, f"forge.events position {self._position}")
                elif self._wanted.matches(event):
                    yield event | {"db_user": db_user} if db_user else event
            if len(rows) < self.page_size:
                # What the server's filter has passed over need not be searched again.
                newest = last[0][0] if last else 0
                searched = start + queries.SEARCHED_POSITIONS if self._containing else newest
                self._position = max(start, min(searched, newest))
                if searched >= newest:
                    return
