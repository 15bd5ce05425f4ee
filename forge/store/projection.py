"""What events add up to. Both stores keep this, and can work it out again from their events."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from operator import add, attrgetter
from typing import NamedTuple

from forge.core import events, keys
from forge.core.events import Event
from forge.core.grants import grant_key
from forge.core.keys import Span
from forge.core.responses import Usage
from forge.core.spend import Counted, Ledger, Spend
from forge.store.rollups import Rollups
from forge.timeline.facts import Facts, facts_of

#: The columns of one row of sums.
SUM_FIELDS = (*Spend._fields, *Usage._fields)
Sums = tuple[int, ...]

_NO_USAGE = tuple(Usage())
_MARK = (*Spend(records=1), *_NO_USAGE)
_UNMARK = (*Spend(records=-1), *_NO_USAGE)
_RECORDS_OF = {events.RECORD: 1, events.VOID: -1}
_usage_of = attrgetter(*Usage._fields)
_totals_of = attrgetter(*events.TOTAL_FIELDS)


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
        self.sums: dict[str, Sums] = {}
        #: What the index added up itself, whose rows are therefore not in `sums`.
        self.span_sums: dict[Span, Spend] = {}
        self.texts: dict[str, str] = {}
        self.positions: dict[str, Position] = {}
        #: How often history went missing. A change with no event since may have lost its last one.
        self.gaps = 0
        #: What each timeline file adds to the roll-ups, and the files whose share is to be dropped.
        self.rollups: dict[str, Rollups] = defaultdict(Rollups)
        self.deleted_files: set[str] = set()

    def apply(self, event: Event, now: datetime) -> None:
        """Add one event."""
        self.apply_all([facts_of(event)], now)

    def apply_all(self, stream: Iterable[Facts], now: datetime) -> None:
        """Add some events in one pass. What many of them share is worked out once, at the end."""
        burn_horizon = keys.burn_horizon(now)
        latest, alike, last_change, last_session = {}, defaultdict(list), {}, {}
        for facts in stream:
            change, session, spent_at = facts.change, facts.session, facts.spent_at
            if facts.total_tokens is not None:
                latest[change] = facts, self.gaps
            if records := _RECORDS_OF.get(facts.event):
                spend = facts.tokens, facts.usd_nanos, facts.tool_calls, records
                # Only burn sums tell changes apart, and only recent spend has those.
                burning = change if spent_at >= burn_horizon else None
                alike[spent_at[:16], burning, session, facts.actor].append(spend)
                if session:
                    last_change[session] = change
                    last_session[change] = last_session[""] = session
            elif facts.event == events.SESSION_STARTED:
                last_change[session or ""] = change
            if facts.event == events.RECORD:
                self._apply_record(facts, spend)
            elif facts.whole:
                self._apply_mark(facts.whole)
        self.ledgers |= {name: (_ledger_of(facts), gaps) for name, (facts, gaps) in latest.items()}
        self.texts |= {keys.last_change_key(name): each for name, each in last_change.items()}
        self.texts |= {keys.last_session_key(name): each for name, each in last_session.items()}
        for shared, spends in alike.items():
            self._apply_spend(spends, *shared)

    def extend(self, later: "Projection") -> None:
        """Add a projection of the events that came after this one's."""
        self.ledgers |= later.ledgers
        self.texts |= later.texts
        self.gaps = later.gaps
        for name, sums in later.sums.items():
            self._add(name, sums)

    def sequel(self) -> "Projection":
        """Return an empty projection that begins where this one ends."""
        later = Projection()
        later.positions, later.gaps = dict(self.positions), self.gaps
        return later

    def take_sequel(self, later: "Projection") -> None:
        """Add a sequel with its roll-ups, and move on to where it ends."""
        self.extend(later)
        self.positions = later.positions
        for name, rollups in later.rollups.items():
            self.rollups[name].extend(rollups)

    def clear(self) -> None:
        """Forget what has been added, but not how far the timeline has been read."""
        for part in (self.ledgers, self.sums, self.texts, self.rollups, self.deleted_files):
            part.clear()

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
        return {name: as_counted(self.sums[name]) for name in names if name in self.sums}

    def _apply_spend(
        self,
        alike: Iterable[Sums],
        minute: str,
        burning: str | None,
        session: str | None,
        actor: str,
    ) -> None:
        """Add to the sums over times, sessions and actors."""
        sums = (*map(sum, zip(*alike, strict=True)), *_NO_USAGE)
        for name in keys.running_sums(minute, burning or "", session, actor, burning is not None):
            self._add(name, sums)

    def _apply_record(self, record: Facts, spend: Sums) -> None:
        """Add to the sums that tell what is already counted."""
        if record.price_estimated:
            self._add(keys.estimate_key(record.model or ""), spend + _NO_USAGE)
        if record.key:
            name = keys.record_key(record.change, record.key, record.host)
            self._add(name, spend + _usage_of(record))
            if record.host is None and record.model is not None:
                self._add(keys.model_mark(name, record.model), _MARK)
            elif record.host is not None and not keys.looks_unique(record.key):
                self._add(keys.time_mark(name, record.logged_at or record.spent_at), _MARK)

    def _apply_mark(self, event: Event) -> None:
        """Note that something other than a record has happened."""
        kind = event["event"]
        if kind == events.VOID:
            self._add(keys.void_key(event["voids"]), _MARK)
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

    def _add(self, name: str, sums: Sums) -> None:
        before = self.sums.get(name)
        self.sums[name] = sums if before is None else tuple(map(add, before, sums))


def as_counted(sums: Sequence[int]) -> Counted:
    """Return one row of sums as spend and token kinds."""
    return Counted(Spend._make(sums[:4]), Usage._make(sums[4:]))


def _ledger_of(facts: Facts) -> Ledger:
    status = events.CLOSED if facts.closed else facts.status
    return Ledger(Spend._make(_totals_of(facts)), facts.total_resets, status)
