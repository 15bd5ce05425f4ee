"""One transaction on the server, with the schema created and its version checked."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from forge.core.context import Context
from forge.core.errors import StoreError
from forge.core.events import Line
from forge.core.keys import Span
from forge.core.spend import Counted, Ledger, Spend
from forge.store.base import Totals, UnconfirmedError
from forge.store.postgres import statements
from forge.store.postgres.connection import Connection, Row, ServerError, close_idle, connected
from forge.store.postgres.statements import SCHEMA_VERSION, Statements
from forge.store.projection import as_counted

CONNECT_TIMEOUT_SECONDS = 3.0
STATEMENT_TIMEOUT_SECONDS = 5.0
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

    def totals(self, change: str, spans: Sequence[Span] = ()) -> Totals:
        """Return a change's ledger and the sum over each span."""
        ledgers, *sums = self.run(
            lambda sql: sql.ledgers(change) + "".join(map(sql.sum_over, spans))
        )
        ledger = _ledgers(ledgers).get(change, Ledger())
        return Totals(ledger, [_spend(table[0]) for table in sums])

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        """Return what is recorded under those of `keys` that have been used."""
        tables = self.run(lambda sql: sql.seen(keys)) if keys else []
        return {name: as_counted([*map(int, sums)]) for rows in tables for name, *sums in rows}

    def ledgers(self) -> dict[str, Ledger]:
        """Return the ledger of every change."""
        return _ledgers(self.run(lambda sql: sql.ledgers(None))[0])

    def sums(self, spans: Sequence[Span]) -> dict[str, Spend]:
        """Return what is recorded under each name within `spans`."""
        tables = self.run(lambda sql: "".join(map(sql.rows_within, spans)))
        return {name: _spend(amounts) for rows in tables for name, *amounts in rows}

    def commit(self, lines: Sequence[Line]) -> None:
        """Store the events and end the transaction."""
        if not self._connection:
            self.run(lambda _: "")  # A failure to connect leaves no doubt about the commit.
        try:
            self.run(lambda sql: sql.append(lines, self._server.context.now()) + "COMMIT")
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
        try:
            version, *tables = connection.run(text + ("" if self._exclusive else "COMMIT"), timeout)
        except ServerError as error:
            if error.sqlstate.startswith("42"):  # The SQL does not fit, so the schema may be newer.
                self._refuse_newer_schema()
            raise
        _check_version(version)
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
