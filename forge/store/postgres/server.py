"""One transaction on the server, with the schema created and its version checked."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from forge.core.context import Context
from forge.core.errors import StoreError
from forge.core.events import RECORD, VOID, EventFilter, Line
from forge.core.holds import Hold, holds_from_json, holds_to_json
from forge.core.keys import DERIVED, Span, event_key
from forge.core.spend import Counted, Ledger, Spend
from forge.store.base import Place, Totals, UnconfirmedError
from forge.store.postgres import statements
from forge.store.postgres.connection import Connection, Row, ServerError, close_idle, connected
from forge.store.postgres.statements import PAGE_EVENTS, SCHEMA_VERSION, Statements
from forge.store.projection import Projection
from forge.timeline.parsing import parse_facts

CONNECT_TIMEOUT_SECONDS = 3.0
STATEMENT_TIMEOUT_SECONDS = 5.0
#: A hook stops catching up when it has only this much time left.
_SECONDS_FOR_OWN_WORK = 2.5
_SPEND = EventFilter(kinds=(RECORD, VOID))
_UNDEFINED_TABLE = "42P01"
_SERVER_WENT_AWAY = ("", "57P01", "57P02", "57P05")

Script = Callable[[Statements], str]


class Server(NamedTuple):
    """One project's budget on one server."""

    url: str
    project: str
    context: Context

    @contextmanager
    def exchange(self, *, exclusive: bool) -> Iterator["Exchange"]:
        """Talk to the server for as long as the block runs."""
        with ExitStack() as cleanup:
            yield Exchange(self, cleanup, exclusive=exclusive)


class Exchange:
    """The transaction begins with its first statements, which saves a round trip.

    An exclusive one lasts until `commit`; any other ends with each call.
    """

    def __init__(self, server: Server, cleanup: ExitStack, *, exclusive: bool) -> None:
        self._server, self._cleanup, self._exclusive = server, cleanup, exclusive
        self._connection: Connection | None = None
        #: The positions of the last event in the derived sums, in the roll-ups, and of all.
        self._derived_up_to = self.rolled_up_to = self.newest = 0

    def totals(
        self, change: str, spans: Sequence[Span] = (), listed: Sequence[Span] = ()
    ) -> Totals:
        """Return a change's ledger, the sum over each span and the listed rows."""
        ledgers, *tables = self.run(
            lambda sql: "".join(
                [sql.ledgers(change), *map(sql.sum_over, spans), sql.rows_within(listed)]
            )
        )
        missed = self._missed(first for first, _ in (*spans, *listed))
        sums = [
            _spend(rows[0]).plus(missed.sum_over(span))
            for span, rows in zip(spans, tables, strict=False)
        ]
        rows = _rows_by_name(tables[len(spans) :], missed.within(listed))
        return Totals(_ledgers(ledgers).get(change, Ledger()), sums, rows)

    def stored_ids(self, ids: Collection[str], since: Place = None) -> set[str]:
        """Return which of these events the server has."""
        seen = self.seen({event_key(event_id) for event_id in ids})
        return {event_id for event_id in ids if event_key(event_id) in seen}

    def holds(self) -> list[Hold]:
        """Return the holds that have not lapsed."""
        (rows,) = self.run(Statements.holds)
        return holds_from_json(rows[0][0] if rows else None, self._server.context.timestamp())

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        """Return what is recorded under those of `keys` that have been used."""
        tables = self.run(lambda sql: sql.seen(keys)) if keys else []
        found = Projection()
        found.sums = {name: tuple(map(int, sums)) for rows in tables for name, *sums in rows}
        found.extend(self._missed(keys))
        return found.counted(keys)

    def ledgers(self) -> dict[str, Ledger]:
        """Return the ledger of every change."""
        return _ledgers(self.run(lambda sql: sql.ledgers(None))[0])

    def sums(self, spans: Sequence[Span]) -> dict[str, Spend]:
        """Return what is recorded under each name within `spans`."""
        tables = self.run(lambda sql: sql.rows_within(spans))
        return _rows_by_name(tables, self._missed(first for first, _ in spans).within(spans))

    def commit(self, lines: Sequence[Line], holds: Sequence[Hold] | None = None) -> None:
        """Store the events, replace the holds if any are given, and end the transaction."""
        if not self._connection:
            self.run(lambda _: "")  # A failure to connect leaves no doubt about the commit.
        now, is_level = self._server.context.now(), self._derived_up_to >= self.newest

        def script(sql: Statements) -> str:
            new_holds = "" if holds is None else sql.set_holds(holds_to_json(holds))
            return sql.append(lines, now, derived=is_level) + new_holds + "COMMIT"

        try:
            self.run(script)
        except ServerError as error:
            if error.sqlstate not in _SERVER_WENT_AWAY:
                raise
            unconfirmed = UnconfirmedError(
                f"the shared store did not confirm the write: {error.reason}. "
                "Once it is back, forge timeline shows whether it was stored"
            )
            unconfirmed.events = [line.event for line in lines]
            raise unconfirmed from None

    def run(self, script: Script) -> list[list[Row]]:
        """Run a script. The first one also begins the transaction, and creates a missing schema."""
        if self._connection and self._exclusive:
            return self._connection.run(script(self._sql(self._connection)), self._timeout())
        tables = self._connect_and_begin(script)
        if self._exclusive and self._derived_up_to < self.newest:
            self._catch_up()
            return self.run(script) if tables else tables
        return tables

    def _catch_up(self) -> None:
        """Add what version 0.1 has written to the derived sums, for as long as there is time."""
        context = self._server.context
        while self._derived_up_to < self.newest:
            missed = Projection()
            position = self._read_page(missed, self._derived_up_to, self.newest)
            self.run(partial(Statements.add_derived, missed=missed, position=position))
            self._derived_up_to = position
            if position < self.newest:  # Committing each page lets other writers have a turn.
                self.run(lambda _: "COMMIT")
                self._begin(lambda _: "")
                if context.seconds_left(_SECONDS_FOR_OWN_WORK) < _SECONDS_FOR_OWN_WORK:
                    return

    def _missed(self, names: Iterable[str]) -> Projection:
        """Return what the derived sums lack, if any of `names` is one of them."""
        missed, position, newest = Projection(), self._derived_up_to, self.newest
        if any(name.startswith(DERIVED) for name in names):
            while position < newest:
                if self._server.context.out_of_time():
                    raise StoreError(
                        "Forge is still adding up the events that an older version stored. "
                        "To finish that now, run: forge doctor"
                    )
                position = self._read_page(missed, position, newest)
        return missed

    def _read_page(self, missed: Projection, after: int, last: int) -> int:
        """Add the next events' derived sums to `missed`, and return the position reached."""
        (rows,) = self.run(partial(Statements.page, wanted=_SPEND, after=after))
        parsed = (parse_facts(line.encode()) for position, line in rows if int(position) <= last)
        missed.apply_all([*filter(None, parsed)], self._server.context.now())
        missed.sums = {name: row for name, row in missed.sums.items() if name.startswith(DERIVED)}
        return min(last, int(rows[-1][0])) if len(rows) == PAGE_EVENTS else last

    def _connect_and_begin(self, script: Script) -> list[list[Row]]:
        try:
            return self._begin(script)
        except ServerError as error:
            was_idle = self._connection is not None and self._connection.reused
            if error.sqlstate == _UNDEFINED_TABLE:
                self._create_schema()
            elif was_idle and error.sqlstate in _SERVER_WENT_AWAY:
                close_idle()  # The server may only have restarted since they were last used.
            else:
                raise
        return self._begin(script)

    def _begin(self, script: Script) -> list[list[Row]]:
        connection = self._connect()
        sql, timeout = self._sql(connection), self._timeout()
        text = sql.begin(timeout * 0.9, exclusive=self._exclusive) + script(sql)
        text += "" if self._exclusive else "COMMIT"
        try:
            version, (positions,), *tables = connection.run(text, timeout)
        except ServerError as error:
            if error.sqlstate.startswith("42"):  # The SQL does not fit, so the schema may be newer.
                self._refuse_newer_schema()
            raise
        _check_version(version)
        self._derived_up_to, self.rolled_up_to, self.newest = (int(at or 0) for at in positions)
        return tables

    def _refuse_newer_schema(self) -> None:
        try:
            (version,) = self._connect().run("SELECT version FROM forge.version", self._timeout())
        except ServerError:
            return
        _check_version(version)

    def _create_schema(self) -> None:
        connection = self._connect()
        _, [(namespaces, tables)] = connection.run(
            statements.CREATE_LOCK + statements.WHAT_EXISTS, self._timeout()
        )
        script = "" if int(tables) else statements.create_schema(namespace_exists=namespaces != "0")
        connection.run(script + "COMMIT", self._timeout())

    def _connect(self) -> Connection:
        self._cleanup.close()
        self._connection = None
        timeout = self._server.context.seconds_left(CONNECT_TIMEOUT_SECONDS)
        self._connection = self._cleanup.enter_context(connected(self._server.url, timeout))
        return self._connection

    def _sql(self, connection: Connection) -> Statements:
        return Statements(self._server.project, connection.quote)

    def _timeout(self) -> float:
        return self._server.context.seconds_left(STATEMENT_TIMEOUT_SECONDS)


def _check_version(rows: list[Row]) -> None:
    found = ", ".join(row[0] for row in rows) or "unknown"
    if found != str(SCHEMA_VERSION):
        raise StoreError(
            f"the shared store's schema is version {found}, newer than or unlike version "
            f"{SCHEMA_VERSION}, which this Forge reads. Upgrade Forge on this machine"
        )


def _ledgers(rows: list[Row]) -> dict[str, Ledger]:
    return {
        change: Ledger(_spend(totals), int(resets), status)
        for change, *totals, resets, status in rows
    }


def _spend(amounts: Row) -> Spend:
    return Spend(*(int(amount or 0) for amount in amounts))


def _rows_by_name(tables: list[list[Row]], missed: dict[str, Spend]) -> dict[str, Spend]:
    stored = {name: _spend(amounts) for rows in tables for name, *amounts in rows}
    return stored | {name: spend.plus(stored.get(name, Spend())) for name, spend in missed.items()}
