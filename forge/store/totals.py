"""Works out the rows that some events add to a store's tables."""

import json
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from forge.core import clock, events
from forge.core.clock import QUARTER, minute_of, period_at
from forge.core.events import Event
from forge.core.plans import COVERED, account_of
from forge.core.responses import Usage
from forge.core.scopes import GROUPINGS, RECENT, Grouping
from forge.core.spend import Origin
from forge.core.text import render_json
from forge.store.tables import (
    ALERTS,
    AMOUNTS,
    COUNTED,
    EVENTS,
    GRANTS,
    LAST_SESSIONS,
    LEDGERS,
    PAUSES,
    PLANS,
    SESSIONS,
    TABLES,
    TOTALS,
    VOIDS,
    Row,
    Rows,
    Table,
)

#: The kinds of event that have `AMOUNTS`.
KINDS = (events.RECORD, events.VOID, events.ADOPTED)
#: What some events add to each table, by the table's name.
Additions = dict[str, Rows]

_FIELDS = tuple(dict.fromkeys(field for grouping in GROUPINGS for field in grouping.fields))
_NO_USAGE, _NO_ORIGIN = tuple(Usage()), Origin()
#: What a key has counted if it only tells that something has happened.
_MARK = (0, 0, 0, 1, *_NO_USAGE, *_NO_ORIGIN)
_as_json = lru_cache(maxsize=256)(render_json)


def add_up(stream: Iterable[Event], now: datetime, *, totals: bool = True) -> Additions:
    """Return what some events add to each table. `totals` says whether that table is wanted."""
    adding = _Adding()
    for event in stream:
        adding.take(event)
    added = adding.finish()
    if totals:
        added[TOTALS.name] = adding.totals(minute_of(clock.stamp(now - RECENT)))
    return added


def amounts_of(event: Event) -> Row:
    """Return the `AMOUNTS` of a record, a void or an adoption."""
    kind = event["event"]
    if kind == events.ADOPTED:
        # There are records behind the totals that join a server or follow a renamed branch.
        has_records = event.keys() & {"store", "renamed_from", "renamed_to"}
        return (0,) * (len(AMOUNTS) - 1) + (0 if has_records else 1,)
    tokens, usd_nanos, is_subagent = event["tokens"], event["usd_nanos"], "agent" in event
    return (
        tokens,
        usd_nanos,
        event["tool_calls"],
        1 if kind == events.RECORD else -1,
        event.get("cache_read_tokens", 0),
        tokens if is_subagent else 0,
        usd_nanos if is_subagent else 0,
        usd_nanos if event.get("price_estimated") else 0,
        usd_nanos if event.get("billing") == COVERED else 0,
        0,
    )


def ledger_row(event: Event) -> Row:
    """Return a change's row of `LEDGERS` after an event that carries running totals."""
    status = events.CLOSED if event.get("closed") else event.get("status", "ok")
    return *events.read_totals(event), event.get("total_resets", 0), status


class _Adding:
    """Takes events one at a time. What many of them share is worked out once, at the end."""

    def __init__(self) -> None:
        self._rows: Additions = {table.name: {} for table in TABLES}
        #: The amounts of the events that have the same minute and the same `_FIELDS`.
        self._alike: dict[Row, list[Row]] = defaultdict(list)
        #: The last event that moved each change's ledger, and that each session logged.
        self._last_of_change: dict[str, Event] = {}
        self._last_of_session: dict[str, Event] = {}
        self._first_spent: dict[str, str] = {}

    def take(self, event: Event) -> None:
        kind, change, session = event["event"], event["change"], event.get("session")
        self._rows[EVENTS.name][event["id"],] = ()
        if "total_tokens" in event:
            self._last_of_change[change] = event
        if kind in KINDS:
            amounts, moment = amounts_of(event), event.get("spent_at") or event["timestamp"]
            self._alike[minute_of(moment), *map(event.get, _FIELDS)].append(amounts)
            if session:
                self._last_of_session[session] = event
                self._first_spent[session] = min(self._first_spent.get(session, "~"), str(moment))
                last_sessions = self._rows[LAST_SESSIONS.name]
                last_sessions[change,] = last_sessions["",] = (session,)
        if kind == events.RECORD:
            self._take_record(event, amounts[:4])
        else:
            self._take_other(event)

    def finish(self) -> Additions:
        for change, event in self._last_of_change.items():
            self._put(LEDGERS, (change,), ledger_row(event))
        for session, event in self._last_of_session.items():
            first = self._first_spent.get(session)
            self._put(SESSIONS, (session,), (None, event["change"], event["timestamp"], first))
        return self._rows

    def totals(self, recent_since: str) -> Rows:
        rows: Rows = {}
        minutes = _Sums(_FIELDS, {alike: _sum(amounts) for alike, amounts in self._alike.items()})
        recent = {alike: row for alike, row in minutes.rows.items() if alike[0] >= recent_since}
        # Most groupings can start from these, which are far fewer.
        quarters = minutes.regrouped(QUARTER, tuple(each for each in _FIELDS if each != "change"))
        for grouping in GROUPINGS:
            if grouping.only_recent:
                source = minutes._replace(rows=recent)
            else:
                is_coarse = grouping.grain >= QUARTER and {*grouping.fields} <= {*quarters.fields}
                source = quarters if is_coarse else minutes
            rows |= source.totals(grouping)
        return rows

    def _take_record(self, record: Event, spend: Row) -> None:
        key, host, model = record.get("key"), record.get("host"), record.get("model")
        if record.get("price_estimated"):
            self._mark(events.estimate_key(model or ""))
        if host and (windows := record.get("plan_windows")):
            self._put(PLANS, (account_of(host, record["actor"]),), (windows,))
        if not key:
            return
        name = events.record_key(record["change"], key, host)
        logged_at = record.get("logged_at") or record.get("spent_at")
        origin = Origin.of(record.get("session"), logged_at) if model else _NO_ORIGIN
        self._put(COUNTED, (name,), (*spend, *map(record.get, Usage._fields, _NO_USAGE), *origin))
        if host is None and model is not None:
            self._mark(events.model_mark(name, model))
        elif host is not None and not events.looks_unique(key):
            self._mark(events.time_mark(name, str(logged_at)))

    def _take_other(self, event: Event) -> None:
        kind = event["event"]
        if kind == events.DELIVERED:
            row = None if event["waits"] else "", event["reached"]
            self._put(ALERTS, (event["raised_at"], event["delivers"]), row)
        elif kind in events.ALERTS and event.get("waits"):
            self._put(ALERTS, (event["timestamp"], event["id"]), (json.dumps(event), None))
        if kind in (events.VOID, events.REVOKE):
            self._mark(events.void_key(event["voids"]))
        if kind == events.VOID:
            self._put(VOIDS, (event["timestamp"], event["id"]), (json.dumps(event),))
        elif kind == events.PAUSE:
            self._put(PAUSES, ("",), (event["until"],))
        elif kind in (events.WARNING, events.EXCEEDED, events.REFUSED):
            self._mark(events.alert_key(event))
        elif kind in (events.GRANT, events.REVOKE):
            self._put(GRANTS, *_grant_row(event))
        elif kind == events.SESSION_STARTED:
            self._last_of_session[event["session"]] = event
            self._put(SESSIONS, (event["session"],), (json.dumps(event), None, None, None))

    def _mark(self, key: str) -> None:
        self._put(COUNTED, (key,), _MARK)

    def _put(self, table: Table, key: Row, values: Row) -> None:
        table.merge(self._rows[table.name], {key: values})


class _Sums(NamedTuple):
    """The amounts under each period and each set of values for some event fields."""

    fields: tuple[str, ...]
    rows: Rows

    def regrouped(self, grain: int, fields: tuple[str, ...]) -> "_Sums":
        """Return the same amounts in periods that are no shorter, and by no more fields."""
        longer = {period: period_at(period, grain) for period in {key[0] for key in self.rows}}
        places, groups = [1 + self.fields.index(field) for field in fields], defaultdict(list)
        for key, amounts in self.rows.items():
            groups[longer[key[0]], *map(key.__getitem__, places)].append(amounts)
        return _Sums(fields, {key: _sum(members) for key, members in groups.items()})

    def totals(self, grouping: Grouping) -> Rows:
        """Return one grouping's rows of `TOTALS`."""
        rows, first_label = {}, 2 if grouping.owner else 1
        for key, amounts in self.regrouped(grouping.grain, grouping.fields).rows.items():
            owner = key[1] if grouping.owner else None
            rows[grouping.name, owner or "", key[0], _as_json(key[first_label:])] = amounts
        return rows


def _sum(amounts: list[Row]) -> Row:
    return tuple(map(sum, zip(*amounts, strict=True))) if len(amounts) > 1 else amounts[0]


def _grant_row(event: Event) -> tuple[Row, Row]:
    """A revocation repeats its grant's fields, so both give the same row."""
    scope = f"{event['scope']} {event.get('window', '')}".strip()
    revoked_at = event["timestamp"] if event["event"] == events.REVOKE else None
    given = (
        (event["granted_at"], event["voids"]) if revoked_at else (event["timestamp"], event["id"])
    )
    values = *map(event.get, GRANTS.values[:-1]), revoked_at
    return (scope, event.get("granted_to", ""), *given), values
