"""What events add up to. Both stores keep this, and can work it out again from their events."""

import json
from collections.abc import Collection, Sequence
from datetime import datetime
from operator import add
from typing import NamedTuple

from forge.core import events, keys
from forge.core.events import Event
from forge.core.grants import grant_key
from forge.core.keys import Span
from forge.core.responses import Usage
from forge.core.spend import Counted, Ledger, Spend

#: The columns of one row of sums.
SUM_FIELDS = (*Spend._fields, *Usage._fields)
Sums = tuple[int, ...]

_NO_SPEND, _NO_USAGE = Spend(), tuple(Usage())
_MARK = (*Spend(records=1), *_NO_USAGE)
_UNMARK = (*Spend(records=-1), *_NO_USAGE)
_LAST_SESSION = keys.last_session_key("")


class Query(NamedTuple):
    """Says which parts of a projection to load."""

    #: None is every change.
    changes: Collection[str] | None = ()
    #: Spans whose sum is wanted.
    spans: Sequence[Span] = ()
    #: Spans whose every row is wanted. They must not overlap `spans`.
    listed: Sequence[Span] = ()
    keys: Collection[str] = ()
    texts: Collection[str] = ()


class Position(NamedTuple):
    """How far one timeline file has been read."""

    offset: int = 0
    lines: int = 0
    #: A checksum of the bytes just before `offset`, which tells when the file was replaced.
    checksum: int = 0
    #: Where its first damaged line starts, and that line's number; 0 if there is none.
    damage_offset: int = 0
    damage_line: int = 0

    def as_json(self) -> list[int]:
        """Return the position as the index stores it. The order is a stored format."""
        return [self.offset, self.lines, self.checksum, self.damage_offset, self.damage_line]

    @classmethod
    def from_json(cls, values: list[int]) -> "Position":
        """Read back what `as_json` returned."""
        offset, lines, checksum, *damage = values
        damage_offset, damage_line = damage or (0, 0)
        return cls(offset, lines, checksum, damage_offset, damage_line)


class Projection:
    """Holds the ledgers, sums and texts that some events add up to."""

    def __init__(self) -> None:
        #: Each change's ledger, with the value that `gaps` had at its last event.
        self.ledgers: dict[str, tuple[Ledger, int]] = {}
        self._sums: dict[str, Sums] = {}
        #: Spend that is yet to be added under each of several names. Runs of events share them.
        self._unspread: dict[tuple[str, ...], Spend] = {}
        #: What the index added up itself, whose rows are therefore not in `sums`.
        self.span_sums: dict[Span, Spend] = {}
        self.texts: dict[str, str] = {}
        self.positions: dict[str, Position] = {}
        #: How often history went missing. A change with no event since may have lost its last one.
        self.gaps = 0

    @property
    def sums(self) -> dict[str, Sums]:
        """Every row of sums, by name."""
        for names, spend in self._unspread.items():
            for name in names:
                self._add(name, spend + _NO_USAGE)
        self._unspread = {}
        return self._sums

    @sums.setter
    def sums(self, sums: dict[str, Sums]) -> None:
        self._sums, self._unspread = sums, {}

    def apply(self, event: Event, now: datetime) -> None:
        """Add one event."""
        kind = event["event"]
        if "total_tokens" in event:
            totals = events.totals_of(event)
            status = events.CLOSED if event.get("closed") else event.get("status", "ok")
            ledger = Ledger(totals, event.get("total_resets", 0), status)
            self.ledgers[event["change"]] = ledger, self.gaps
        if kind in (events.RECORD, events.VOID):
            self._apply_spend(event, keys.burn_horizon(now))
        elif kind in (events.WARNING, events.EXCEEDED):
            self._add(keys.alert_key(event), _MARK)
        elif kind == events.GRANT:
            self._add(grant_key(event), _MARK)
        elif kind == events.REVOKE:
            self._add(grant_key(event), _UNMARK)
            self._add(keys.void_key(event["voids"]), _MARK)
        elif kind == events.SESSION_STARTED:
            key = keys.started_key(event["session"])
            self._add(key, _MARK)
            self.texts[key] = json.dumps(event)
            self.texts[keys.last_change_key(event["session"])] = event["change"]

    def extend(self, later: "Projection") -> None:
        """Add a projection of the events that came after this one's."""
        self.ledgers |= later.ledgers
        self.texts |= later.texts
        self.gaps = later.gaps
        for name, sums in later.sums.items():
            self._add(name, sums)

    def narrow(self, query: Query) -> None:
        """Drop the sums that `query` does not ask for, to save memory."""
        names, spans = set(query.keys), (*query.spans, *query.listed)
        self.sums = {
            name: sums
            for name, sums in self.sums.items()
            if name in names or any(first <= name <= last for first, last in spans)
        }

    def sum_over(self, span: Span) -> Spend:
        """Return the sum of all rows within a span."""
        rows = [sums[:4] for name, sums in self.sums.items() if span[0] <= name <= span[1]]
        return Spend(*map(sum, zip(self.span_sums.get(span, Spend()), *rows, strict=True)))

    def within(self, spans: Sequence[Span]) -> dict[str, Spend]:
        """Return the spend under each name that lies within one of the spans."""
        return {
            name: as_counted(sums).spend
            for name, sums in self.sums.items()
            if any(first <= name <= last for first, last in spans)
        }

    def counted(self, names: Collection[str]) -> dict[str, Counted]:
        """Return what is recorded under those of `names` that have been used."""
        sums = self.sums
        return {name: as_counted(sums[name]) for name in names if name in sums}

    def _apply_spend(self, event: Event, burn_horizon: str) -> None:
        get, change, spent_at = event.get, event["change"], event["spent_at"]
        spend, session = events.spend_of(event), get("session")
        names = keys.running_sums(
            spent_at[:16], change, session, event["actor"], spent_at >= burn_horizon
        )
        self._unspread[names] = self._unspread.get(names, _NO_SPEND).plus(spend)
        if session:
            self.texts[keys.last_change_key(session)] = change
            self.texts[keys.last_session_key(change)] = self.texts[_LAST_SESSION] = session
        if event["event"] == events.VOID:
            self._add(keys.void_key(event["voids"]), _MARK)
            return
        if get("price_estimated"):
            self._add(keys.estimate_key(get("model", "")), spend + _NO_USAGE)
        if key := get("key"):
            usage = map(get, Usage._fields, _NO_USAGE) if "input_tokens" in event else _NO_USAGE
            name = keys.record_key(change, key, get("host"))
            self._add(name, (*spend, *usage))
            if "host" not in event and "model" in event:
                self._add(keys.model_mark(name, event["model"]), _MARK)
            elif "host" in event and not keys.looks_unique(key):
                self._add(keys.time_mark(name, get("logged_at") or spent_at), _MARK)

    def _add(self, name: str, sums: Sums) -> None:
        before = self._sums.get(name)
        self._sums[name] = sums if before is None else tuple(map(add, before, sums))


def as_counted(sums: Sequence[int]) -> Counted:
    """Return one row of sums as spend and token kinds."""
    return Counted(Spend._make(sums[:4]), Usage._make(sums[4:]))
