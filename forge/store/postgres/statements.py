"""The SQL of the shared store. Every text in it passes through the connection's own quoting."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from importlib.resources import files

from forge.core.events import RECORD, EventFilter, Line
from forge.core.keys import DERIVED, Span, event_key
from forge.store.projection import SUM_FIELDS, Projection, Sums
from forge.store.rollups import AMOUNTS, RollupQuery, Rollups
from forge.timeline.facts import facts_of

SCHEMA_VERSION = 1
PAGE_EVENTS = 5000
SEARCHED_POSITIONS = 100_000
#: A client that stalls while holding the project's lock is cut off, so that others go on.
_IDLE_LIMIT_MILLISECONDS = 3000
_LOCK_CLASS = 0x666F7267  # "forg": keeps these advisory locks apart from other programs'
_LEDGER_COLUMNS = ("tokens", "usd_nanos", "tool_calls", "records", "resets", "status")
_REPLACE_LEDGER = ", ".join(f"{column} = excluded.{column}" for column in _LEDGER_COLUMNS)
_ADD_SUMS = ", ".join(f"{column} = s.{column} + excluded.{column}" for column in SUM_FIELDS)
_INTO_SUMS = "INSERT INTO forge.sums AS s"
_ON_SAME_NAME = "ON CONFLICT (project, name) DO UPDATE SET"
#: This row's `records` holds the position of the last event that the derived sums include.
_DERIVED_UP_TO = "derived-up-to"
#: Roll-ups are rows of `forge.sums` whose names begin with this, so they need no change to the
#: schema. Their amounts fill its columns from the left, whatever those are called.
ROLLUP = "rollup1:"
_ROLLUP_COLUMNS = SUM_FIELDS[: len(AMOUNTS)]
_ROLLED_UP_TO, _ROLLUP_DAMAGE = f"{ROLLUP}up-to", f"{ROLLUP}damage"
#: Holds live in a row of `forge.ledgers` under this project name, which no forge.toml can give.
#: So they need no change to the schema, and no further rights for a client's role.
_HOLDS = "' holds'"

CREATE_LOCK = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_LOCK_CLASS});"
WHAT_EXISTS = """
SELECT count(DISTINCT n.oid), count(c.oid) FROM pg_namespace n
LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = 'version' WHERE n.nspname = 'forge'
"""


def create_schema(*, namespace_exists: bool) -> str:
    """Return the script that creates Forge's tables."""
    # Not IF NOT EXISTS: that needs the right to create schemas even when there is one.
    tables = files(__package__).joinpath("schema.sql").read_text(encoding="utf-8")
    return ("" if namespace_exists else "CREATE SCHEMA forge;") + tables


class Statements:
    """Writes the SQL for one project."""

    def __init__(self, project: str, quote: Callable[[str], str]) -> None:
        self._quote = quote
        self._project = quote(project)

    def begin(self, timeout_seconds: float, *, exclusive: bool) -> str:
        """Return the script that begins a transaction.

        It selects the schema's version, and then the position of the last event in the derived
        sums, of the last in the roll-ups, and of the newest.
        """
        # A writer must see what the last lock holder committed; a reader, one single moment.
        level = "READ COMMITTED" if exclusive else "REPEATABLE READ READ ONLY"
        lock = f", pg_advisory_xact_lock({_LOCK_CLASS}, hashtext({self._project}))"
        return (
            f"BEGIN ISOLATION LEVEL {level};"
            f"SET LOCAL statement_timeout = {max(1, int(timeout_seconds * 1000))};"
            f"SET LOCAL idle_in_transaction_session_timeout = {_IDLE_LIMIT_MILLISECONDS};"
            f"SELECT version{lock if exclusive else ''} FROM forge.version;"
            f"SELECT (SELECT records {self._named(_DERIVED_UP_TO)}), "
            f"{self.rolled_up_to()}, ({self._newest()});"
        )

    def ledgers(self, change: str | None) -> str:
        """Return the query for one change's ledger, or for all with None."""
        one = "" if change is None else f" AND change = {self._quote(change)}"
        columns = ", ".join(_LEDGER_COLUMNS)
        return f"SELECT change, {columns} FROM forge.ledgers WHERE project = {self._project}{one};"

    def sum_over(self, span: Span) -> str:
        """Return the query for the sum over a span."""
        sums = "sum(tokens), sum(usd_nanos), sum(tool_calls), sum(records)"
        return f"SELECT {sums} {self._within(span)}"

    def rows_within(self, spans: Sequence[Span]) -> str:
        """Return one query for each row within the spans, or nothing if there are no spans."""
        columns = "name, tokens, usd_nanos, tool_calls, records"
        queries = [f"SELECT {columns} {self._within(span).removesuffix(';')}" for span in spans]
        return " UNION ALL ".join(queries) + ";" if queries else ""

    def seen(self, keys: Collection[str]) -> str:
        """Return up to two queries for keys and their sums."""
        prefix = event_key("")
        ids = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
        names = [key for key in keys if not key.startswith(prefix)]
        script = ""
        if names:
            script += self._look_up(f"name, {', '.join(SUM_FIELDS)}", "sums", "name", names)
        if ids:
            zeros = ", 0" * len(SUM_FIELDS)
            script += self._look_up(f"'{prefix}' || id{zeros}", "events", "id", ids)
        return script

    def append(self, lines: Sequence[Line], now: datetime, *, derived: bool) -> str:
        """Return the script that stores events and updates what they add up to."""
        if not lines:
            return ""
        quote, state = self._quote, Projection()
        state.apply_all([facts_of(line.event) for line in lines], now)
        rows = []
        for event, text in lines:
            rows.append(map(quote, (event["id"], event["change"], event["event"], text)))
        script = (
            f"INSERT INTO forge.events (project, id, change, event, line) {self._values(rows)};"
        )
        if state.ledgers:
            ledgers = self._values(
                (quote(change), *ledger.spend, ledger.resets, quote(ledger.status))
                for change, (ledger, _) in state.ledgers.items()
            )
            script += f"INSERT INTO forge.ledgers {ledgers} ON CONFLICT (project, change) "
            script += f"DO UPDATE SET {_REPLACE_LEDGER};"
        if derived:
            script += self._add_sums(state.sums)
            return script + self._set_position(_DERIVED_UP_TO, f"({self._newest()})")
        basic = {name: row for name, row in state.sums.items() if not name.startswith(DERIVED)}
        return script + self._add_sums(basic)

    def add_derived(self, missed: Projection, position: int) -> str:
        """Return the script that adds the derived sums of the events up to a position."""
        return self._add_sums(missed.sums) + self._set_position(_DERIVED_UP_TO, position)

    def rolled_up_to(self) -> str:
        """Return the expression for the position of the last event in the roll-ups."""
        return f"coalesce((SELECT records {self._named(_ROLLED_UP_TO)}), 0)"

    def add_rollups(self, added: Rollups, position: int, *, damaged: bool) -> str:
        """Return the script that adds the roll-ups of the events up to a position."""
        unused = [0] * (len(SUM_FIELDS) - len(AMOUNTS))
        sums = {
            f"{ROLLUP}{grouping.name}:{period}{labels}": (*amounts, *unused)
            for grouping, (period, labels, amounts) in added.rows()
        }
        damage = self._set_position(_ROLLUP_DAMAGE, position) if damaged else ""
        return self._add_sums(sums) + self._set_position(_ROLLED_UP_TO, position) + damage

    def rolled_up(self, query: RollupQuery) -> str:
        """Return the queries for a roll-up's rows, and for whether it has met a damaged event."""
        prefix, width = f"{ROLLUP}{query.grouping.name}:", query.grouping.grain
        period = f"substr(name, {len(prefix) + 1}, {width if query.by_period else 0})"
        labels = f"substr(name, {len(prefix) + 1 + width})"
        sums = ", ".join(f"sum({column})" for column in _ROLLUP_COLUMNS)
        within = self._within((prefix + query.since, prefix + query.until)).removesuffix(";")
        return (
            f"SELECT {period}, {labels}, {sums} {within} GROUP BY 1, 2;"
            f"SELECT records {self._named(_ROLLUP_DAMAGE)};"
        )

    def holds(self) -> str:
        """Return the query for the project's holds."""
        return (
            "SELECT status FROM forge.ledgers "
            f"WHERE project = {_HOLDS} AND change = {self._project};"
        )

    def set_holds(self, holds: str) -> str:
        """Return the statement that replaces the project's holds."""
        return (
            f"INSERT INTO forge.ledgers VALUES ({_HOLDS}, {self._project}, 0, 0, 0, 0, 0, "
            f"{self._quote(holds)}) ON CONFLICT (project, change) "
            "DO UPDATE SET status = excluded.status;"
        )

    def latest_with_session(self, change: str | None) -> str:
        """Return the query for the last record that names a session, among the recent events."""
        one = "" if change is None else f" AND change = {self._quote(change)}"
        recent = (
            f"SELECT * FROM forge.events WHERE project = {self._project} "
            f"ORDER BY position DESC LIMIT {PAGE_EVENTS}"
        )
        return (
            f"SELECT line FROM ({recent}) AS recent WHERE event = '{RECORD}'{one} "
            f"AND line LIKE '%\"session\":%' LIMIT 1;"
        )

    def page(self, wanted: EventFilter, after: int | str, containing: str = "") -> str:
        """Return the query for the next events.

        Positions are given out under the lock, so paging by them skips nothing. A search for
        the text `containing` covers only `SEARCHED_POSITIONS`, so that it ends in time.
        """
        quote = self._quote
        where = f"project = {self._project} AND position > {after}"
        where += f" AND event IN ({', '.join(map(quote, wanted.kinds))})"
        for column, value in (("change", wanted.change), ("id", wanted.id)):
            if value is not None:
                where += f" AND {column} = {quote(value)}"
        if containing:
            where += f" AND position <= {after} + {SEARCHED_POSITIONS}"
            where += f" AND strpos(line, {quote(containing)}) > 0"
        return (
            f"SELECT position, line FROM forge.events WHERE {where} "
            f"ORDER BY position LIMIT {PAGE_EVENTS};"
        )

    def _add_sums(self, sums: Mapping[str, Sums]) -> str:
        rows = self._values((self._quote(name), *row) for name, row in sums.items())
        return f"{_INTO_SUMS} {rows} {_ON_SAME_NAME} {_ADD_SUMS};" if sums else ""

    def _set_position(self, name: str, position: int | str) -> str:
        row = [position if field == "records" else 0 for field in SUM_FIELDS]
        values = self._values([(f"'{name}'", *row)])
        return f"{_INTO_SUMS} {values} {_ON_SAME_NAME} records = excluded.records;"

    def _newest(self) -> str:
        return (
            f"SELECT position FROM forge.events WHERE project = {self._project} "
            "ORDER BY position DESC LIMIT 1"
        )

    def _named(self, name: str) -> str:
        return f"FROM forge.sums WHERE project = {self._project} AND name = '{name}'"

    def _look_up(self, columns: str, table: str, key: str, values: Iterable[str]) -> str:
        # One probe for each value, whatever the planner believes about a fast-growing table.
        return (
            f"SELECT found.* FROM unnest(ARRAY[{', '.join(map(self._quote, values))}]) AS wanted, "
            f"LATERAL (SELECT {columns} FROM forge.{table} "
            f"WHERE project = {self._project} AND {key} = wanted LIMIT 1) AS found;"
        )

    def _within(self, span: Span) -> str:
        first, last = map(self._quote, span)
        return (
            f"FROM forge.sums WHERE project = {self._project} AND name BETWEEN {first} AND {last};"
        )

    def _values(self, rows: Iterable[Iterable[object]]) -> str:
        return "VALUES " + ", ".join(
            f"({self._project}, {', '.join(map(str, row))})" for row in rows
        )
