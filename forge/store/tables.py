"""The tables in which both stores keep what their events add up to, and how rows are selected.

Every row can be worked out again from the events. Rows can be held in memory too, which is how a
reader takes in the events that a store's tables do not have yet.
"""

from collections.abc import Collection, Mapping, Sequence
from operator import add
from types import MappingProxyType
from typing import Any, NamedTuple

from forge.core.responses import Usage
from forge.core.spend import Origin, Spend
from forge.core.verdict import Grant

Row = tuple[Any, ...]
#: The values of some rows, by their keys.
Rows = dict[Row, Row]

_LEAST = "{0} = CASE WHEN t.{0} < excluded.{0} THEN t.{0} ELSE coalesce(excluded.{0}, t.{0}) END"


class Table(NamedTuple):
    """Describes one table."""

    name: str
    key: tuple[str, ...]
    values: tuple[str, ...] = ()
    #: Whether later values are added to a row. If not, they replace its own, unless they are None.
    adds: bool = False
    #: The values of which the least is kept instead.
    least: tuple[str, ...] = ()

    def merge(self, rows: Rows, later: Rows) -> None:
        """Put the rows of later events into `rows`."""
        for key, values in later.items():
            if before := rows.get(key):
                merged = map(self._kept, self.values, before, values)
                values = tuple(map(add, before, values) if self.adds else merged)
            rows[key] = values

    def upsert(self, source: str, key: tuple[str, ...] = ()) -> str:
        """Return the SQL that does what `merge` does. `key` has a store's own further columns."""
        rule = "{0} = t.{0} + excluded.{0}" if self.adds else "{0} = coalesce(excluded.{0}, t.{0})"
        rules = ((_LEAST if name in self.least else rule).format(name) for name in self.values)
        action = f"UPDATE SET {', '.join(rules)}"
        return (
            f"AS t ({', '.join(key + self.key + self.values)}) {source} "
            f"ON CONFLICT ({', '.join(key + self.key)}) DO {action if self.values else 'NOTHING'}"
        )

    def _kept(self, name: str, before: Any, later: Any) -> Any:
        if name in self.least and before and later:
            return min(before, later)
        return before if later is None else later


#: What each row of totals adds up. The last counts the totals adopted from a ledger file.
AMOUNTS = (
    *Spend._fields,
    "cache_read_tokens",
    "subagent_tokens",
    "subagent_usd_nanos",
    "estimated_usd_nanos",
    "plan_usd_nanos",
    "adoptions",
)

LEDGERS = Table("ledgers", ("change",), (*Spend._fields, "resets", "status"))
#: `labels` is a JSON list, with a value for each of the grouping's labels.
TOTALS = Table("totals", ("grouping", "owner", "period", "labels"), AMOUNTS, adds=True)
COUNTED = Table("counted", ("key",), (*Spend._fields, *Usage._fields, *Origin._fields), adds=True)
EVENTS = Table("events", ("id",))
GRANTS = Table("grants", Grant._fields[:4], (*Grant._fields[4:], "revoked_at"))
#: `started` is the `session.started` event, as JSON.
SESSIONS = Table(
    "sessions",
    ("session",),
    ("started", "last_change", "last_seen", "first_spent"),
    least=("first_spent",),
)
#: The row whose change is empty has the session that last spent on any change.
LAST_SESSIONS = Table("last_sessions", ("change",), ("session",))
#: What a host last said of each person's subscription.
PLANS = Table("plans", ("account",), ("windows",))
#: Each void, as JSON. Spend that is voided after a grant no longer adds to its ceiling.
VOIDS = Table("voids", ("voided_at", "id"), ("void",))
#: The row whose owner is empty says when the latest pause of the whole budget ends.
PAUSES = Table("pauses", ("owner",), ("until",))
#: `alert` is the event as JSON, and empty once every address has it. `reached` has their numbers.
ALERTS = Table("alerts", ("raised_at", "id"), ("alert", "reached"))

TABLES = (
    LEDGERS,
    TOTALS,
    COUNTED,
    EVENTS,
    GRANTS,
    VOIDS,
    PAUSES,
    SESSIONS,
    LAST_SESSIONS,
    PLANS,
    ALERTS,
)


class Select(NamedTuple):
    """Selects rows of one table by their keys."""

    table: Table
    #: The values to look up, in a table whose key is one column.
    among: Collection[str] | None = None
    equal: Mapping[str, str] = MappingProxyType({})
    #: A column, its least value, and the value from which on rows are left out.
    between: tuple[str, str, str] | None = None
    #: In a table that adds, the columns to keep. Rows that agree on those are added together.
    by: tuple[str, ...] | None = None
    #: Whether to leave out the totals of timeline files that have been deleted, as reports do.
    in_timeline: bool = False

    @property
    def key(self) -> tuple[str, ...]:
        """The columns in the keys of the result."""
        return self.table.key if self.by is None else self.by

    def within(self, rows: Rows) -> Rows:
        """Return what this selects among some rows in memory."""
        if self.among is not None:
            return {(each,): rows[each,] for each in self.among if (each,) in rows}
        place, keys = self.table.key.index, list(rows)
        for name, value in self.equal.items():
            at = place(name)
            keys = [key for key in keys if key[at] == value]
        if self.between:
            at, (_, since, until) = place(self.between[0]), self.between
            keys = [key for key in keys if since <= key[at] < until]
        found: Rows = {}
        for key in keys:
            self.table.merge(found, {tuple(key[place(name)] for name in self.key): rows[key]})
        return found

    def sql(self, source: str) -> tuple[str, list[str]]:
        """Return the query and its parameters, each of which has a `?`.

        `source` is the table and the store's own conditions, which must cover `among`.
        """
        where, parameters = "".join(f" AND {name} = ?" for name in self.equal), self.equal.values()
        if self.between:
            where += f" AND {self.between[0]} >= ? AND {self.between[0]} < ?"
        values = self.table.values
        if self.by is not None:
            values = tuple(f"coalesce(sum({name}), 0)" for name in values)
            where += f" GROUP BY {', '.join(self.by)}" if self.by else ""
        query = f"SELECT {', '.join(self.key + values)} FROM {source}{where}"
        return query, [*parameters, *(self.between or ())[1:]]

    def rows(self, result: list[Row]) -> Rows:
        """Return the rows that a database gave for `sql`."""
        width = len(self.key)
        if self.table.adds:  # PostgreSQL gives a sum as a decimal.
            return {row[:width]: tuple(map(int, row[width:])) for row in result}
        return {row[:width]: row[width:] for row in result}


def merge_selected(
    selects: Sequence[Select], found: Sequence[Rows], later: Mapping[str, Rows]
) -> None:
    """Add to the result of each selection what it selects among later rows, by table."""
    for select, rows in zip(selects, found, strict=True):
        if among := later.get(select.table.name):
            select.table.merge(rows, select.within(among))
