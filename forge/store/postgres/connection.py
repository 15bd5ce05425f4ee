"""Connections to PostgreSQL: every wait is bounded, and no message holds the password."""

import atexit
import os
import re
import selectors
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from forge.core.errors import StoreError

Row = list[Any]
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_URL_SHAPE = re.compile(
    r"postgres(ql)?://([^@/]*@)?((\[[^]@]*\]|[^@/:?,\[]*)(:\d*)?(,|(?=[/?]|$)))+"
    r"(/[^@?]*)?(\?\w+=.*)?"
)
_NO_PRIVILEGE = "42501"
_BAD_URL = (
    "FORGE_STORE_URL is not a valid URL. Write it as postgresql://USER:PASSWORD@HOST:5432/DATABASE,"
    " and percent-encode any of @ / ? % or spaces in the password"
)


class ServerError(StoreError):
    """The server refused a statement, or could not be reached."""

    def __init__(self, reason: str, sqlstate: str = "") -> None:
        step = "Check FORGE_STORE_URL and the server"
        if sqlstate == _NO_PRIVILEGE:
            step = "Give this role the grants that docs/postgresql.md lists"
        super().__init__(f"the shared store failed: {reason}. {step}")
        self.reason = reason
        #: Empty if the server never answered.
        self.sqlstate = sqlstate


class Connection:
    """Sends whole scripts in one round trip each, with no prepared statement or session state."""

    def __init__(self, url: str, timeout_seconds: float) -> None:
        self._url = url
        self._connection = _connect(url, timeout_seconds)
        self._pgconn = self._connection.pgconn
        self._escaping = pq.Escaping(self._pgconn)
        self._selector = _Selector()
        self._selector.register(self._pgconn.socket, selectors.EVENT_READ)
        self.reused = False

    def quote(self, text: str) -> str:
        """Return text as an SQL literal."""
        return self._escaping.escape_literal(text.encode()).decode()

    def run(self, script: str, timeout_seconds: float) -> list[list[Row]]:
        """Send a script, and return the rows of each statement that has rows, as text."""
        deadline, pgconn = time.monotonic() + timeout_seconds, self._pgconn
        tables, failure = [], None
        try:
            # libpq is driven directly: no server setting bounds the wait for a silent network.
            pgconn.send_query(script.encode())
            while pgconn.flush():
                self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE, deadline)
            while result := self._next_result(deadline):
                if result.status == pq.ExecStatus.TUPLES_OK:
                    tables.append(_rows(result))
                elif result.status == pq.ExecStatus.FATAL_ERROR:
                    failure = failure or result
        except (psycopg.Error, OSError) as error:
            self.close()
            raise ServerError(_redacted(str(error), self._url)) from None
        if failure:
            sqlstate = (failure.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode()
            message = failure.error_field(pq.DiagnosticField.MESSAGE_PRIMARY)
            reason = (message or failure.error_message).decode(errors="replace")
            raise ServerError(_redacted(reason, self._url), sqlstate)
        return tables

    def is_idle(self) -> bool:
        """Return whether the connection works and is outside any transaction."""
        return self._pgconn.transaction_status == pq.TransactionStatus.IDLE

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    def _next_result(self, deadline: float) -> pq.abc.PGresult | None:
        while self._pgconn.is_busy():
            self._wait(selectors.EVENT_READ, deadline)
        return self._pgconn.get_result()

    def _wait(self, events: int, deadline: float) -> None:
        self._selector.modify(self._pgconn.socket, events)
        if not self._selector.select(max(0, deadline - time.monotonic())):
            raise TimeoutError("the server did not answer in time")
        self._pgconn.consume_input()


# These are kept by process too, because a forked child must not use its parent's socket.
_idle: dict[tuple[int, str], list[Connection]] = {}


@contextmanager
def connected(url: str, timeout_seconds: float) -> Iterator[Connection]:
    """Lend a connection. It is kept for reuse unless it is broken or left in a transaction."""
    idle = _idle.setdefault((os.getpid(), url), [])
    try:
        connection = idle.pop()
    except IndexError:
        connection = Connection(url, timeout_seconds)
    try:
        yield connection
    finally:
        if connection.is_idle():
            connection.reused = True
            idle.append(connection)
        else:
            connection.close()


@atexit.register
def close_idle() -> None:
    """Close every connection that this process is keeping for reuse."""
    for (process, _), idle in list(_idle.items()):
        with suppress(IndexError):
            while process == os.getpid():
                idle.pop().close()


def address(url: str) -> str:
    """Return where the URL points, without its password."""
    options = _options(url)
    host, port = options.get("host", "localhost"), options.get("port", 5432)
    return _redacted(f"{host}:{port}/{options.get('dbname', '')}", url)


@lru_cache(maxsize=4)
def _options(url: str) -> dict[str, Any]:
    # An unescaped @ or / would make libpq read part of the password as the host, and print it.
    if "://" in url and not _URL_SHAPE.fullmatch(url):
        raise StoreError(_BAD_URL)
    try:
        return conninfo_to_dict(url)
    except (psycopg.Error, ValueError) as error:
        option = re.search(r'invalid URI query parameter: "(\w+)"', str(error))
        if option and "@" not in url.partition("?")[2]:  # It could be part of the password.
            raise StoreError(
                f"FORGE_STORE_URL has an option that libpq lacks, {option[1]}. Correct or remove it"
            ) from None
        raise StoreError(_BAD_URL) from None


def _connect(url: str, timeout_seconds: float) -> psycopg.Connection[Any]:
    options = {"application_name": "forge-budget", "connect_timeout": 5, **_options(url)}
    options["client_encoding"] = "UTF8"
    outcome: Future[psycopg.Connection[Any]] = Future()

    def connect() -> None:
        try:
            outcome.set_result(psycopg.connect(**options, autocommit=True))
        except Exception as error:
            outcome.set_exception(error)

    # It takes a thread, because `connect_timeout` covers neither name lookup nor a list of hosts.
    threading.Thread(target=connect, daemon=True).start()
    try:
        return outcome.result(timeout_seconds)
    except TimeoutError:
        outcome.add_done_callback(lambda late: None if late.exception() else late.result().close())
        raise ServerError(f"{address(url)} did not answer in time") from None
    except (psycopg.Error, ValueError) as error:
        raise ServerError(_redacted(str(error), url)) from None


def _rows(result: pq.abc.PGresult) -> list[Row]:
    columns, value = range(result.nfields), result.get_value
    return [[(value(row, c) or b"").decode() for c in columns] for row in range(result.ntuples)]


def _redacted(message: str, url: str) -> str:
    options = _options(url)
    typed = re.findall(r"://[^:@/]*:([^@]+)@", url)
    for secret in (
        *typed,
        *map(unquote, typed),
        options.get("password"),
        options.get("sslpassword"),
    ):
        if secret:
            message = message.replace(secret, "***")
    return " ".join(message.strip().partition("\n")[0].split()).rstrip(".")
