"""Compares the server's totals with its events, and its events with this machine's copies."""

from collections.abc import Iterator, Sequence
from itertools import islice

from forge.core import events
from forge.core.events import Event, EventFilter, Origin
from forge.core.scopes import BY_RECENT_WORK
from forge.core.spend import Ledger, Spend
from forge.store import tables
from forge.store.base import Store, is_correction
from forge.store.postgres import migrations, queries
from forge.store.postgres.connection import Query, connected
from forge.store.postgres.joining import record_key_of
from forge.store.postgres.server import Exchange, PostgresFeed, Server
from forge.store.postgres.store import PostgresStore
from forge.store.tables import AMOUNTS, TOTALS, Rows, Select
from forge.store.totals import add_up
from forge.timeline.writing import emit

_BATCH_EVENTS = 1000
_FOR_APPROVERS = (events.VOID, events.RESET, events.GRANT, events.REVOKE)
_COMPARED = (tables.LEDGERS, tables.GRANTS, tables.PAUSES)
_BY_DAY = (
    f"SELECT grouping, owner, left(period, 10), {', '.join(map('sum({})'.format, AMOUNTS))} "
    "FROM forge.totals WHERE project = %s GROUP BY 1, 2, 3"
)


def wrong_tables(server: Server) -> list[str]:
    """Return the tables whose rows for a project are not what its events add up to."""
    project, selects = server.project, [*map(Select, _COMPARED)]
    script = [queries.KEPT_FROM, queries.newest(project), Query(_BY_DAY, [project])]
    with server.exchange(exclusive=False) as exchange:
        ((kept_from,),), newest, by_day, *results = exchange.run(
            *script, *(queries.select(project, each) for each in selects)
        )
    stored = {each.table.name: each.rows(rows) for each, rows in zip(selects, results, strict=True)}
    stored[TOTALS.name] = {row[:3]: row[3:] for row in by_day}
    expected: dict[str, Rows] = {name: {} for name in stored}
    stream = PostgresFeed(server, EventFilter()).read(up_to=newest[0][0] if newest else 0)
    while batch := list(islice(stream, queries.PAGE_EVENTS)):
        added = add_up(batch, server.context.now())
        for table in _COMPARED:
            table.merge(expected[table.name], added[table.name])
        for (grouping, owner, period, _), amounts in added[TOTALS.name].items():
            TOTALS.merge(expected[TOTALS.name], {(grouping, owner, period[:10]): amounts})
    for side in (stored, expected):
        side[TOTALS.name] = {
            key: amounts
            for key, amounts in side[TOTALS.name].items()
            if key[0] != BY_RECENT_WORK.name and key[2] >= kept_from
        }
    return [name for name in stored if stored[name] != expected[name]]


def rebuild(server: Server) -> None:
    """Work out the tables of all projects again from their events."""
    with connected(server.url, server.context) as connection:
        migrations.rebuild(connection, server.context)


class Copies:
    """This machine's events, some of which a restored database may lack."""

    def __init__(self, store: PostgresStore, local: Store, origin: Origin) -> None:
        self._store, self._local, self._origin = store, local, origin

    def lacking(self) -> list[Event]:
        """Return the events that the server lacks."""
        earlier = [step.event for step in self._store.joining(again=True).unjoined(self._store)]
        with self._store.server.exchange(exclusive=False) as exchange:
            # A correction that the server would refuse can never be sent.
            return earlier + [
                event
                for event in self._lost()
                if not is_correction(event) or exchange.as_correction(event)
            ]

    def send_again(self) -> None:
        """Give the server the events that it lacks, as far as this role may."""
        store = self._store
        store.join(store.joining(again=True))
        approves = store.may_approve()
        lost = [each for each in self._lost() if approves or each["event"] not in _FOR_APPROVERS]
        for batch in _batches(lost):
            with store.server.exchange(exclusive=True) as exchange:
                drafts = [*_on_present_ledgers(batch, exchange)]
                exchange.append(emit(drafts, self._origin, store.server.context.timestamp()))

    def _lost(self) -> Iterator[Event]:
        """Yield the copies that the server lacks, unless it has their spend from elsewhere."""
        store, since, project = self._store, self._store.forgotten_before(), self._origin.project
        stream = (
            event
            for event in self._local.events(EventFilter(), '"store"')
            if "store" in event
            and event["project"] == project
            and event.get("spent_at", "~") >= since
        )
        own_keys: dict[str, bool] = {}
        left_out = set()
        while batch := list(islice(stream, _BATCH_EVENTS)):
            stored = store.stored_ids([event["id"] for event in batch])
            keys = [_key_of(event) for event in batch]
            seen = store.seen([*filter(None, keys)])
            for event, key in zip(batch, keys, strict=True):
                is_stored = event["id"] in stored
                is_own = not key or own_keys.setdefault(key, is_stored or key not in seen)
                if not is_own or event.get("voids") in left_out:
                    left_out.add(event["id"])
                elif not is_stored:
                    yield event


def _key_of(event: Event) -> str | None:
    return events.void_key(event["voids"]) if "voids" in event else record_key_of(event)


def _batches(lost: Sequence[Event]) -> Iterator[list[Event]]:
    """A correction begins a batch, because the server must have its response first."""
    batch: list[Event] = []
    for event in lost:
        if batch and (is_correction(event) or len(batch) == _BATCH_EVENTS):
            yield batch
            batch = []
        batch.append(event)
    yield from filter(None, [batch])


def _on_present_ledgers(batch: Sequence[Event], exchange: Exchange) -> Iterator[Event]:
    """Yield each event with the running totals that it has now, after what others have stored."""
    stored = exchange.stored_ids([event["id"] for event in batch])
    ledgers: dict[str, Ledger] = {}
    for copy in (each for each in batch if each["id"] not in stored):
        event = {
            name: value for name, value in copy.items() if name != "waits" or "delivers" in copy
        }
        if "total_tokens" in event:
            change = event["change"]
            ledger = ledgers.get(change) or exchange.totals(change).ledger
            if not (moved := _moved(ledger, event)):
                totals = events.total_fields(ledger.spend, ledger.resets)
                is_spend = "tokens" in event
                kept = {k: v for k, v in event.items() if k not in (*totals, "status", "closed")}
                event = kept | ({"joined": True} if is_spend else totals)
            else:
                event |= events.total_fields(moved.spend, moved.resets)
            if is_correction(event):
                event = exchange.as_correction(event) or {}
            ledgers[change] = moved if moved and event else ledger
        if event:
            yield event


def _moved(ledger: Ledger, event: Event) -> Ledger | None:
    """Return a ledger after an event, or None if a reset has already cleared what that did."""
    resets, kind = event["total_resets"], event["event"]
    if kind == events.RESET and resets > ledger.resets:
        # Others may have sent their spend since the reset before this one came.
        spend = ledger.spend.minus(Spend(*(event[f"cleared_{name}"] for name in Spend._fields)))
        return Ledger(Spend(*(max(0, amount) for amount in spend)), resets)
    if kind == events.RESET or resets < ledger.resets or event.get("cleared"):
        return None
    if kind == events.ADOPTED:
        return ledger._replace(spend=Spend(*map(max, ledger.spend, events.totals_of(event))))
    spend = ledger.spend.plus(events.spend_of(event))
    return ledger._replace(spend=Spend(*(max(0, amount) for amount in spend)))
