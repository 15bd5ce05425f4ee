"""The SQL of the shared store. Users' text is only ever a parameter."""

import json
from collections.abc import Iterable, Mapping, Sequence

from forge.core.context import Context
from forge.core.events import Event, EventFilter, Line
from forge.core.spend import Spend, StoredHold
from forge.core.text import storable
from forge.store.postgres.connection import Query
from forge.store.tables import COUNTED, EVENTS, LEDGERS, TABLES, TOTALS, Select
from forge.store.totals import Additions

STATEMENT_TIMEOUT_SECONDS = 5.0
PAGE_EVENTS = 5000
#: One page looks at no more positions than this, so that a search ends in time.
SEARCHED_POSITIONS = 100_000
LOCK_CLASS = 0x666F7267  # "forg": keeps these advisory locks apart from other programs'
#: A client that stalls while holding the project's lock is cut off, so that others go on.
_IDLE_LIMIT_MILLISECONDS = 3000
#: Totals are found by these. Other text is spelled out if the encoding may lack its letters.
_NAMES = ("project", "change", "session", "actor", "agent", "key")

VERSION = Query("SELECT * FROM forge.version")
COMMIT = Query("COMMIT")
MAY_APPROVE = Query("SELECT forge.may_approve()")
KEPT_FROM = Query("SELECT kept_from FROM forge.retention")
#: The organisation's own events are stored under this name, which no project can have.
ORGANISATION = ""


def timeout(context: Context) -> float:
    """Return how long the next round trip may take."""
    return context.seconds_left(STATEMENT_TIMEOUT_SECONDS)


def begin(context: Context, *, exclusive: bool) -> list[Query]:
    """Return the statements that begin a transaction."""
    # A writer must see what the last lock holder committed; a reader, one single moment.
    level = "READ COMMITTED" if exclusive else "REPEATABLE READ READ ONLY"
    return [
        Query(f"BEGIN ISOLATION LEVEL {level}"),
        Query("SET LOCAL statement_timeout = %s", [max(1, int(timeout(context) * 900))]),
        # Otherwise a function that someone has put in `public` could run with this role's rights.
        Query("SET LOCAL search_path = pg_catalog"),
        Query(f"SET LOCAL idle_in_transaction_session_timeout = {_IDLE_LIMIT_MILLISECONDS}"),
    ]


def lock(project: str) -> Query:
    """Return the statement that keeps a project's other writers out."""
    return Query(f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, hashtext(%s))", [project])


def select(project: str | None, wanted: Select) -> Query:
    """Return the query for the selected rows of one project, or with None of all."""
    own = [] if project is None else [project]
    source = f"forge.{wanted.table.name} WHERE {'project = ?' if own else 'true'}"
    if wanted.among is None:
        text, parameters = wanted.sql(source)
        return Query(text.replace("?", "%s"), [*own, *parameters])
    # One probe for each value, whatever the planner believes about a fast-growing table.
    text, parameters = wanted.sql(f"{source} AND {wanted.table.key[0]} = wanted")
    text = f"SELECT found.* FROM unnest(?::text[]) AS wanted, LATERAL ({text} LIMIT 1) AS found"
    return Query(text.replace("?", "%s"), [[*wanted.among], *own, *parameters])


def append(project: str, lines: Sequence[Line], *, holds_any_text: bool) -> Query:
    """Return the statement that stores events. It fails if one of their ids is stored."""
    columns = ("project", "id", "change", "event", "line")
    rows = (
        (
            project,
            event["id"],
            event["change"],
            event["event"],
            _unescaped(event, text, holds_any_text),
        )
        for event, text in lines
    )
    source, parameters = _source("events", columns, rows)
    return Query(f"INSERT INTO forge.events ({', '.join(columns)}) {source}", parameters)


def _unescaped(event: Event, text: str, holds_any_text: bool) -> str:
    """The server parses each line, and a database with no encoding cannot read an escape."""
    if "\\u" not in text:
        return text
    texts = {
        name: storable(x)
        if holds_any_text or name in _NAMES
        else x.encode("ascii", "backslashreplace").decode()
        for name, x in event.items()
        if isinstance(x, str)
    }
    return json.dumps(event | texts, ensure_ascii=False, separators=(",", ":"))


def left_to_client(added: Additions) -> Additions:
    """Return some new events' additions, without those that the server works out by itself."""
    counted = added[COUNTED.name].items()
    marks = {key: row for key, row in counted if not key[0].startswith(("id:", "log:"))}
    return added | {LEDGERS.name: {}, TOTALS.name: {}, COUNTED.name: marks}


def add(project: str, added: Additions) -> list[Query]:
    """Return the statements that put what some events add into the tables."""
    script = []
    for table in TABLES:
        if table is not EVENTS and added.get(table.name):
            rows = ((project, *key, *values) for key, values in added[table.name].items())
            source, parameters = _source(table.name, ("project", *table.key, *table.values), rows)
            text = f"INSERT INTO forge.{table.name} {table.upsert(source, ('project',))}"
            script.append(Query(text, parameters))
    return script


def own_spend(project: str, key: str) -> Query:
    """Return the query for what this role has put under a key, and may take back."""
    return Query("SELECT * FROM forge.own_spend(%s, %s)", [project, key])


def holds(project: str, now: str) -> Query:
    """Return the query for the holds that have not lapsed."""
    columns = f"id, expires_at, spender, {', '.join(Spend._fields)}"
    text = f"SELECT {columns} FROM forge.holds WHERE project = %s AND expires_at > %s"
    return Query(text, [project, now])


def set_holds(project: str, old: Sequence[StoredHold], new: Sequence[StoredHold]) -> list[Query]:
    """Return the statements that replace a project's holds. Each that stays keeps its owner."""
    columns = ("project", "id", "expires_at", *Spend._fields, "spender")
    rows = ((project, x.id, x.expires_at, *x.amount, {**x.spender}) for x in new if x not in old)
    source, parameters = _source("holds", columns, rows)
    kept = [each.id for each in new if each in old]
    insert = f"INSERT INTO forge.holds ({', '.join(columns)}) {source} ON CONFLICT DO NOTHING"
    return [
        Query("DELETE FROM forge.holds WHERE project = %s AND id <> ALL(%s)", [project, kept]),
        Query(insert, parameters),
    ]


def newest(project: str) -> Query:
    """Return the query for the position of a project's last event, which has no row if none."""
    text = "SELECT position FROM forge.events WHERE project = %s ORDER BY position DESC LIMIT 1"
    return Query(text, [project])


def page(project: str, wanted: EventFilter, after: int, containing: str, size: int) -> Query:
    """Return the query for the next events.

    Positions are given out under the lock, so paging by them skips nothing.
    """
    conditions: Mapping[str, object] = {
        "project = %s": project,
        "position > %s": after,
        "position <= %s": after + SEARCHED_POSITIONS if containing else None,
        "strpos(line, %s) > 0": containing or None,
        "event = ANY(%s)": [*wanted.kinds],
        "change = %s": wanted.change,
        "id = %s": wanted.id,
    }
    given = {condition: value for condition, value in conditions.items() if value is not None}
    text = f"SELECT position, line, db_user FROM forge.events WHERE {' AND '.join(given)}"
    return Query(f"{text} ORDER BY position LIMIT {size}", [*given.values()])


def _source(
    table: str, columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> tuple[str, list[str]]:
    """Return a query that gives some rows, and its one parameter. The table gives their types."""
    records = json.dumps([dict(zip(columns, row, strict=True)) for row in rows], ensure_ascii=False)
    text = f"SELECT {', '.join(columns)} FROM json_populate_recordset(NULL::forge.{table}, %s)"
    return text, [records]
