"""Connections to PostgreSQL: every wait is bounded, and no message holds the password."""

import atexit
import os
import re
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, timeout_from_conninfo

from forge.core.context import Context
from forge.core.errors import InputError, StoreError
from forge.store.tables import Row

#: Unless the URL says otherwise, a server gets this long to accept a connection. Each of several
#: gets less, so that a hook still has time for the second.
_CONNECT_SECONDS, _CONNECT_SECONDS_FOR_EACH = 3, 2
#: A connection that was kept for reuse gets this long to show that it still works.
_PROBE_SECONDS = 1.0
#: It need not show that if the same call has used it within this time.
_FRESH_SECONDS = 0.1
_URL_SHAPE = re.compile(
    r"postgres(ql)?://([^@/]*@)?((\[[^]@]*\]|[^@/:?,\[]*)(:\d*)?(,|(?=[/?]|$)))+"
    r"(/[^@?]*)?(\?\w+=.*)?"
)
_NO_PRIVILEGE, _UNTRANSLATABLE, _NEEDS_APPROVER = "42501", "22P05", "FG001"
_BAD_URL = (
    "FORGE_STORE_URL is not a valid URL. Write it as postgresql://USER:PASSWORD@HOST:5432/DATABASE,"
    " and percent-encode any of @ / ? % or spaces in the password"
)


class ServerError(StoreError):
    """The server refused a statement, or could not be reached."""

    def __init__(self, reason: str, sqlstate: str = "") -> None:
        step = "Check FORGE_STORE_URL and the server"
        if sqlstate == _NO_PRIVILEGE:
            step = (
                "This role must be a member of forge_spender, and the roles must have been made "
                "as docs/organisation.md shows"
            )
        super().__init__(f"the shared store failed: {reason}. {step}")
        self.reason = reason
        #: Empty if the server never answered.
        self.sqlstate = sqlstate


class Query(NamedTuple):
    """One statement, which has a `%s` for each parameter."""

    text: str
    parameters: Sequence[object] = ()


class Connection:
    """Sends whole scripts in one round trip each, with no prepared statement or session state."""

    def __init__(self, url: str, context: Context) -> None:
        self._url = url
        self._connection = _connect(url, context)
        #: The call that last used it, which is known by its notes, and when that was.
        self.last_use = context.notes, time.monotonic()

    def run(self, script: Sequence[Query], timeout_seconds: float) -> list[list[Row]]:
        """Send a script, and return the rows of each statement that has rows."""
        cursor, results = psycopg.ClientCursor(self._connection), []
        parameters = [parameter for query in script for parameter in query.parameters]
        try:
            with self._cut_off_after(timeout_seconds):
                cursor.execute(";\n".join(query.text for query in script), parameters)
        except (psycopg.Error, OSError) as error:
            raise _failure(error, self._url) from None
        while True:
            if cursor.pgresult and cursor.pgresult.status == pq.ExecStatus.TUPLES_OK:
                results.append(cursor.fetchall())
            if not cursor.nextset():
                return results

    def holds_any_text(self) -> bool:
        """Return whether the database's encoding has every letter."""
        return self._connection.info.parameter_status("server_encoding") in ("UTF8", "SQL_ASCII")

    def is_idle(self) -> bool:
        """Return whether the connection is open and outside any transaction."""
        return self._connection.pgconn.transaction_status == pq.TransactionStatus.IDLE

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    @contextmanager
    def _cut_off_after(self, seconds: float) -> Iterator[None]:
        """No setting of the server or of libpq bounds the wait for a silent network."""
        is_late = threading.Event()

        def cut_off() -> None:
            is_late.set()
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

        with socket.socket(fileno=socket.dup(self._connection.fileno())) as link:
            timer = threading.Timer(seconds, cut_off)
            timer.start()
            try:
                yield
            except psycopg.Error:
                if is_late.is_set():
                    raise TimeoutError("the server did not answer in time") from None
                raise
            finally:
                timer.cancel()
                timer.join()


# These are kept by process too, because a forked child must not use its parent's socket.
_idle: dict[tuple[int, str], list[Connection]] = {}


@contextmanager
def connected(url: str, context: Context) -> Iterator[Connection]:
    """Lend a connection. It is kept for reuse unless it is broken or left in a transaction."""
    idle = _idle.setdefault((os.getpid(), url), [])
    connection = _still_working(idle, context) or Connection(url, context)
    try:
        yield connection
    finally:
        if connection.is_idle():
            connection.last_use = context.notes, time.monotonic()
            idle.append(connection)
        else:
            connection.close()


def _still_working(idle: list[Connection], context: Context) -> Connection | None:
    """Take an idle connection, unless a restart or a router has ended it without a word."""
    try:
        connection = idle.pop()
    except IndexError:
        return None
    user, used_at = connection.last_use
    if user is context.notes and time.monotonic() - used_at < _FRESH_SECONDS:
        return connection
    try:
        connection.run([Query("SELECT")], context.seconds_left(3 * _PROBE_SECONDS) / 3)
    except ServerError:
        connection.close()
        _close_idle()  # The others have waited even longer.
        return None
    return connection


@atexit.register
def _close_idle() -> None:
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


def _connect(url: str, context: Context) -> psycopg.Connection[Any]:
    hosts = _options(url).get("host", "").count(",") + 1
    seconds = _CONNECT_SECONDS if hosts == 1 else _CONNECT_SECONDS_FOR_EACH
    options = {"application_name": "forge-budget", "connect_timeout": seconds, **_options(url)}
    options["client_encoding"] = "UTF8"
    outcome: Future[psycopg.Connection[Any]] = Future()

    def connect() -> None:
        try:
            outcome.set_result(psycopg.connect(**options, autocommit=True))
        except Exception as error:
            outcome.set_exception(error)

    # It takes a thread, because `connect_timeout` covers neither name lookup nor a deadline.
    threading.Thread(target=connect, daemon=True).start()
    try:
        wait = min(hosts * timeout_from_conninfo(options) + 1, threading.TIMEOUT_MAX)
        return outcome.result(context.seconds_left(wait))
    except (TimeoutError, psycopg.errors.ConnectionTimeout):
        outcome.add_done_callback(lambda late: None if late.exception() else late.result().close())
        raise ServerError(f"{address(url)} did not answer in time") from None
    except (psycopg.Error, ValueError) as error:
        raise ServerError(_redacted(str(error), url)) from None


def _failure(error: Exception, url: str) -> Exception:
    """Return the error to raise for a script that has failed."""
    if not (isinstance(error, psycopg.Error) and error.sqlstate):
        return ServerError(_redacted(str(error), url))
    reason = _redacted(error.diag.message_primary or str(error), url)
    if error.sqlstate == _UNTRANSLATABLE:  # Trying again later would not help.
        return InputError(
            f"the shared store's database cannot hold one of these names ({reason}). Use another "
            "name, or move the store to a database with the encoding UTF8"
        )
    if error.sqlstate == _NEEDS_APPROVER:
        return InputError(f"{reason}. Ask an approver to do this")
    return ServerError(reason, error.sqlstate)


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
