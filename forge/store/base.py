"""Every store implements this interface. Budget decisions use only these methods."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from forge.core.clock import QUARTER, round_up
from forge.core.entries import label
from forge.core.errors import StoreError
from forge.core.events import RECORD, Event, EventFilter, Line, spend_of
from forge.core.plans import Plan
from forge.core.responses import Usage
from forge.core.scopes import CHANGE, PLAN, Bucket, Span
from forge.core.spend import Counted, Ledger, Origin, Spend, StoredHold
from forge.core.verdict import Grant, Tally
from forge.store import tables
from forge.store.tables import Row, Rows, Select

#: A record that takes from any of these is a correction.
REFUNDABLE = ("tokens", "usd_nanos", "tool_calls", "cache_read_tokens")
_NOTHING = (0,) * len(tables.AMOUNTS)
_PLAN_COLUMN = tables.AMOUNTS.index("plan_usd_nanos")


class Totals(NamedTuple):
    """A change's ledger, and all else that was read at the same moment."""

    ledger: Ledger
    #: One for each bucket that was asked for.
    tallies: list[Tally]
    #: Whether the store has logged the start of the session that was asked about.
    knows_session: bool = False
    #: When the budget's latest pause ends or ended.
    paused_until: str = ""


class Sum(NamedTuple):
    """What was spent in one period under one set of labels."""

    period: str
    #: The value of each of the grouping's fields. It is None where that was not reported.
    labels: dict[str, str | None]
    #: A value for each of `tables.AMOUNTS`.
    amounts: Row

    @property
    def spend(self) -> Spend:
        """The amounts that ceilings limit."""
        return Spend._make(self.amounts[:4])

    def tally(self, bucket: Bucket) -> Tally:
        """Return these amounts as a part of a bucket's."""
        return _tally(bucket, [self.amounts])


class AllLedgers(NamedTuple):
    """The ledgers of all changes."""

    readable: dict[str, Ledger]
    #: For each change whose ledger file is all that there is, and is damaged: what is wrong.
    damaged: dict[str, str]


class SessionHistory(NamedTuple):
    """Holds enough about a session for hooks to carry on after they have lost its state."""

    #: The `session.started` event, if hooks have seen the session.
    started: Event | None
    last_change: str | None


class UnconfirmedError(StoreError):
    """The commit was sent and its answer never came, so the events may or may not be stored."""

    events: Sequence[Event] = ()


class Reader(ABC):
    """Reads what a decision or a report needs. A store only has to select rows."""

    _ledger_table = tables.LEDGERS

    @abstractmethod
    def select(self, *selects: Select) -> list[Rows]:
        """Return the rows of each selection, all as they were at one moment."""

    @abstractmethod
    def holds(self) -> list[StoredHold]:
        """Return the holds that have not lapsed."""

    def totals(
        self, change: str, buckets: Sequence[Bucket] = (), session: str | None = None
    ) -> Totals:
        """Return a change's ledger and each bucket's spend and grants, all at once."""
        # A bucket that counts only some of a grouping's spend needs the rows of each label.
        parts = [[(span, bool(each.scope.only)) for span in each.spans()] for each in buckets]
        spans = [*dict.fromkeys(part for own in parts for part in own)]
        ledgers, sessions, pauses, *found = self.select(
            Select(self._ledger_table, [change]),
            Select(tables.SESSIONS, [session] if session else []),
            Select(tables.PAUSES, [""]),
            *map(_select_grants, buckets),
            *(_select_totals(span, ("labels",) * by_label) for span, by_label in spans),
        )
        ledger, tallies = self._ledger(change, ledgers.get((change,))), []
        sums = dict(zip(spans, found[len(buckets) :], strict=True))
        for bucket, own, grants in zip(buckets, parts, found, strict=False):
            if bucket.scope is CHANGE:
                tallies.append(change_tally(change, ledger, _grants(grants)))
            else:
                rows = [row for part in own for row in _covered(bucket, part[0], sums[part])]
                tallies.append(_tally(bucket, rows, _grants(grants)))
        knows_session = any(started for started, *_ in sessions.values())
        return Totals(
            ledger, [*map(self.with_gone, tallies)], knows_session, *pauses.get(("",), ())
        )

    def sums(self, span: Span, *, by_period: bool = True, in_timeline: bool = False) -> list[Sum]:
        """Return the totals within a span. Without `by_period`, all periods are added together.

        `in_timeline` leaves out the spend whose timeline file has been deleted.
        """
        by, grouping = ("owner", "labels", "period")[: 2 + by_period], span.grouping
        (rows,) = self.select(_select_totals(span, by)._replace(in_timeline=in_timeline))
        all_labels, sums = json.loads(f"[{','.join(key[1] for key in rows)}]"), []
        for ((owner, _, *period), amounts), labels in zip(rows.items(), all_labels, strict=True):
            values = [owner or None, *labels] if grouping.owner else labels
            named = dict(zip(grouping.fields, values, strict=True))
            sums.append(Sum("".join(period), named, amounts))
        return sums

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        """Return what is recorded under those of `keys` that have been used."""
        rows = self._look_up(tables.COUNTED, keys)
        return {
            key: Counted(Spend(*row[:4]), Usage(*row[4:-2]), Origin(*row[-2:]))
            for (key,), row in rows.items()
        }

    def stored_ids(self, ids: Collection[str]) -> set[str]:
        """Return which of these events are stored."""
        return {event_id for (event_id,) in self._look_up(tables.EVENTS, ids)}

    def forgotten_before(self) -> str:
        """Return the time before which spend may be counted although `seen` does not know it."""
        return ""

    def may_approve(self) -> bool:
        """Return whether the caller may grant, reset, void and close."""
        return True

    def as_correction(self, record: Event) -> Event | None:
        """Return a record that takes spend back as the caller may store it, if it may."""
        return record

    def grants(self, **equal: str) -> list[Grant]:
        """Return the grants that have not been voided, oldest first for each scope and owner."""
        return _grants(self.select(Select(tables.GRANTS, equal=equal))[0])

    def with_gone(self, tally: Tally) -> Tally:
        """Return a tally that says what has stopped counting since each of its grants."""
        if not tally.grants or tally.bucket.scope.name == PLAN.name:
            return tally
        bucket, gone = tally.bucket, {}
        for grant in tally.grants:
            earlier, spans = bucket.back_at(grant.granted_at)
            voids, *sums = self.select(
                Select(tables.VOIDS, between=("voided_at", grant.granted_at, "~")),
                *(_select_totals(span, by=()) for span in spans),
            )
            gone[grant.id] = _tally(bucket, [row for rows in sums for row in rows.values()])
            for void in (json.loads(text) for (text,) in voids.values()):
                was_counted = not (bucket.scope is CHANGE and void.get("cleared"))
                when = void["spent_at"]
                if was_counted and when <= grant.granted_at and earlier.includes(void, when):
                    gone[grant.id] = gone[grant.id].plus(spend_of(void).negated(), void)
        return tally._replace(gone=gone)

    def plans(self, now: str) -> list[Plan]:
        """Return what hosts have last said of each subscription."""
        (rows,) = self.select(Select(tables.PLANS))
        return [Plan.read(account, windows, now) for (account,), (windows,) in sorted(rows.items())]

    def ledgers(self) -> AllLedgers:
        """Return the ledger of every change."""
        (rows,) = self.select(Select(self._ledger_table))
        return AllLedgers({name: self._ledger(name, row) for (name,), row in rows.items()}, {})

    def latest_session(self, change: str | None) -> str | None:
        """Return the session that last spent on a change, or on any change with None."""
        rows = self._look_up(tables.LAST_SESSIONS, [change or ""])
        return next((session for (session,) in rows.values()), None)

    def session_history(self, session: str) -> SessionHistory:
        """Return when Forge first saw a session, and which change it last spent on."""
        rows = self._look_up(tables.SESSIONS, [session])
        started, last_change, *_ = rows.get((session,), (None, None))
        return SessionHistory(json.loads(started) if started else None, last_change)

    def _look_up(self, table: tables.Table, keys: Collection[str]) -> Rows:
        return self.select(Select(table, {*keys}))[0] if keys else {}

    def _ledger(self, change: str, row: Row | None) -> Ledger:
        """Return a change's ledger, given its row if it has one."""
        return Ledger(Spend(*map(int, row[:4])), *row[4:6]) if row else Ledger()


class Transaction(Reader):
    """Reads and appends while no one else can write."""

    _new_holds: Sequence[StoredHold] | None = None
    #: Whether another budget's `append` commits this one's too, and so must come after it.
    rides_along = False

    @abstractmethod
    def append(self, lines: Sequence[Line], already_stored: Sequence[Line] = ()) -> None:
        """Store events durably. Call it once in a transaction, also when there are none.

        An event whose id is stored is left out. `already_stored` are the events of an unconfirmed
        commit that proved to have succeeded.
        """

    def set_holds(self, holds: Sequence[StoredHold]) -> None:
        """Have `append` replace all holds with these, once the events are stored."""
        self._new_holds = holds

    def planned_holds(self) -> Sequence[StoredHold]:
        """Return the holds as `append` would leave them."""
        return self.holds() if self._new_holds is None else self._new_holds

    def _unstored(self, lines: Sequence[Line]) -> list[Line]:
        by_id: dict[str, Line] = {}
        for line in lines:
            by_id.setdefault(line.event["id"], line)
        stored = self.stored_ids(by_id)
        return [line for event_id, line in by_id.items() if event_id not in stored]


class Feed(Protocol):
    """Keeps a place among a store's events."""

    def read(self) -> Iterator[Event]:
        """Yield the events that no earlier call has yielded, also if that call failed."""


class Store(Reader):
    """Holds one budget. Reading it takes no lock and changes no file."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Transaction]:
        """Give exclusive access to the budget, after a bounded wait."""

    @abstractmethod
    def events(self, wanted: EventFilter, containing: str = "") -> Iterator[Event]:
        """Yield the selected events in the order in which they were stored.

        Lines without the text `containing` are passed over unparsed, which is much faster.
        """

    @abstractmethod
    def feed(self, wanted: EventFilter) -> Feed:
        """Return a feed of the selected events, which begins with the oldest."""


def is_correction(event: Event) -> bool:
    """Return whether an event is a record that takes spend back."""
    return event["event"] == RECORD and any(event.get(name, 0) < 0 for name in REFUNDABLE)


def change_tally(change: str, ledger: Ledger, grants: Sequence[Grant]) -> Tally:
    """Return a change's spend, with those of `grants` that it has had since its last reset."""
    bucket, owner = Bucket(CHANGE, change, None, ledger.resets), label(change)
    own = (each for each in grants if (each.owner, each.period) == (owner, bucket.name))
    return Tally(bucket, ledger.spend, tuple(own))


def _covered(bucket: Bucket, span: Span, rows: Rows) -> Iterator[Row]:
    """Yield the amounts of the rows that a bucket counts. A row with no key has all labels."""
    for key, amounts in rows.items():
        labels = key and dict(zip(span.grouping.labels, json.loads(key[0]), strict=True))
        if not labels or bucket.scope.covers(labels):
            yield amounts


def _tally(bucket: Bucket, rows: Sequence[Row], grants: Sequence[Grant] = ()) -> Tally:
    amounts = [*map(sum, zip(_NOTHING, *rows, strict=True))]
    return Tally(bucket, Spend._make(amounts[:4]), tuple(grants), amounts[_PLAN_COLUMN])


def _select_totals(span: Span, by: tuple[str, ...]) -> Select:
    owner = span.owner if span.grouping.owner else ""
    equal = {"grouping": span.grouping.name} | ({} if owner is None else {"owner": owner})
    return Select(tables.TOTALS, equal=equal, between=("period", span.since, span.until), by=by)


def _select_grants(bucket: Bucket) -> Select:
    """Select the grants that were given within a bucket's period."""
    equal = {"scope": bucket.scope.label, "owner": label(bucket.owner)}
    period = bucket.period
    # A window runs on to the end of its quarter of an hour, since clocks differ a little.
    bounds = (period.start, round_up(period.end, QUARTER)) if period else ("", "~")
    return Select(tables.GRANTS, equal=equal, between=("granted_at", *bounds))


def _grants(rows: Rows) -> list[Grant]:
    return sorted(Grant._make(key + row[:-1]) for key, row in rows.items() if row[-1] is None)
