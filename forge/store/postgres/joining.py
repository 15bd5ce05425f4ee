"""Hands a machine's earlier local spend to the shared store, once.

Records are copied as history, so that reports, periods and keys carry on. Ledgers move by one
`budget.adopted` for each change and batch. Event ids make a repeat harmless.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from forge.core import events
from forge.core.errors import StoreError
from forge.core.events import Event, EventFilter, Origin
from forge.core.responses import Usage
from forge.core.scopes import CHANGE, Bucket
from forge.core.spend import Ledger, Spend, total_spend
from forge.store.base import Reader, is_correction
from forge.store.local.store import LocalStore

_BATCH_EVENTS = 1000
_MOVING = EventFilter(kinds=(events.RECORD, events.VOID, events.RESET, events.ADOPTED))
_NOT_COPIED = {*events.total_fields(Spend(), 0), "status"}


class Step(NamedTuple):
    """One local event that the server may lack."""

    event: Event
    #: What it added to its local ledger. It is None if a local reset has cleared that since.
    moved: Spend | None

    def added_to_ledger(self, change: str) -> Spend:
        """Return what it will add to a change's ledger on the server."""
        return self.moved if self.moved and self.event["change"] == change else Spend()

    def added_to(self, bucket: Bucket) -> Spend:
        """Return what it will add to a bucket's total on the server."""
        event = self.event
        if bucket.scope is CHANGE:
            return self.added_to_ledger(bucket.owner)
        is_in = event["event"] != events.ADOPTED and bucket.includes(event, event["spent_at"])
        return events.spend_of(event) if is_in else Spend()


class Joining:
    """Works out what the server lacks of this machine's earlier spend."""

    def __init__(self, local: LocalStore, origin: Origin, *, again: bool = False) -> None:
        self._local, self._origin, self._again = local, origin, again
        #: Whether the server would let this role lower a total.
        self._may_lower = True
        #: For each key, whether its spend is this machine's own and not known from another.
        self._own_keys: dict[str, bool] = {}
        self._left_out: set[str] = set()

    def batches(self, server: Reader) -> Iterator[list[Step]]:
        """Yield the local events to hand over, as many at a time as one commit should hold."""
        undoing = [step for step in self._steps() if _undoes(step)]
        self._may_lower = not undoing or (not self._again and server.may_approve())
        steps = self._steps() if self._may_lower else _netted(self._steps(), undoing)
        if self._again:
            since = server.forgotten_before()
            steps = (step for step in steps if step.event.get("spent_at", "~") >= since)
        while batch := list(islice(steps, _BATCH_EVENTS)):
            yield batch

    def unjoined(self, server: Reader) -> Iterator[Step]:
        """Yield the local events that joining would give the server."""
        for batch in self.batches(server):
            yield from self._fresh(batch, server)

    def events_for(self, batch: Sequence[Step], server: Reader) -> list[Event]:
        """Return the events that give the server what it lacks of `batch`."""
        by_change: dict[str, list[Step]] = {}
        for step in self._fresh(batch, server):
            by_change.setdefault(step.event["change"], []).append(step)
        return [
            event | {"project": self._origin.project}
            for change, steps in by_change.items()
            for event in self._adopt(change, steps, server.totals(change).ledger)
        ]

    def _adopt(self, change: str, steps: Sequence[Step], ledger: Ledger) -> Iterator[Event]:
        least = Spend() if self._may_lower else ledger.spend

        def adoption() -> Event:
            nonlocal least
            allowed = Spend(*map(max, least, total))
            least = least if self._may_lower else allowed
            event = events.draft(events.ADOPTED, change)
            return event | events.total_fields(allowed, ledger.resets)

        total = stored = ledger.spend
        for event, moved in steps:
            total = total.plus(moved or Spend())
            if event["event"] == events.ADOPTED:
                yield adoption() | {"id": event["id"]}  # The server knows it by this next time.
                stored = total
            else:
                copy = {name: value for name, value in event.items() if name not in _NOT_COPIED}
                voidable = {} if moved is None else {"total_resets": ledger.resets}
                yield copy | voidable | {"joined": True}
        if total != stored:
            yield adoption()

    def _fresh(self, batch: Sequence[Step], server: Reader) -> list[Step]:
        stored = server.stored_ids([event["id"] for event, _ in batch])
        record_keys = [record_key_of(event) for event, _ in batch]
        seen = server.seen([*filter(None, record_keys)])
        fresh = []
        for step, key in zip(batch, record_keys, strict=True):
            is_stored = step.event["id"] in stored
            own = not key or self._own_keys.setdefault(key, is_stored or key not in seen)
            if not own or step.event.get("voids") in self._left_out:
                self._left_out.add(step.event["id"])
            elif not is_stored:
                fresh.append(step)
        return fresh

    def _steps(self) -> Iterator[Step]:
        last_shared, last_reset = -1, {}
        for number, event in enumerate(self._local.events(_MOVING)):
            if event.get("store") == "shared":
                last_shared = number  # Joining comes before any shared write.
            elif event["event"] == events.RESET:
                last_reset[event["change"]] = number
        totals: dict[str, Spend] = {}
        for number, event in enumerate(self._local.events(_MOVING)):
            change = event["change"]
            before, totals[change] = totals.get(change), events.totals_of(event)
            is_done = "store" in event if self._again else number <= last_shared
            if is_done or event["event"] == events.RESET or "committed" in event:
                continue
            if before is None and last_shared >= 0 and event["event"] != events.ADOPTED:
                moved = events.spend_of(event)  # Its running totals may be the team's.
            else:
                moved = totals[change].minus(before or Spend())
            if number > last_reset.get(change, -1):
                yield Step(event, moved)
            elif event["event"] != events.ADOPTED:
                yield Step(event, None)
        # Once a machine has joined, a ledger with no history is a copy of the team's.
        has_joined = any("store" in each for each in self._local.events(EventFilter(), '"store"'))
        for event in () if has_joined or self._again else self._ledger_adoptions():
            spend = events.totals_of(event)
            yield Step(event, spend.minus(totals.get(event["change"], Spend())))

    def _ledger_adoptions(self) -> Iterator[Event]:
        """Yield an event for each ledger with no history. Copies in several clones share an id."""
        ledgers, damaged = self._local.ledgers()
        if damaged:
            path = self._local.folder.ledgers.path(next(iter(damaged)))
            raise StoreError(
                f"{path} is damaged, so this machine's earlier spend cannot be adopted. "
                "Correct that file, or delete it to start from zero"
            )
        for change, ledger in ledgers.items():
            if ledger.unadopted and not ledger.committed:
                digest = hashlib.sha256(repr((change, *ledger.spend)).encode()).hexdigest()
                event = events.draft(events.ADOPTED, change) | {"id": digest[:20]}
                yield event | events.total_fields(ledger.spend, 0)


def _undoes(step: Step) -> bool:
    return "voids" in step.event or is_correction(step.event) or min(step.moved or Spend()) < 0


def _netted(steps: Iterable[Step], undoing: Sequence[Step]) -> Iterator[Step]:
    """Leave out each void with its record, and merge each correction into its response."""
    voided = {event["voids"] for event, _ in undoing if "voids" in event}
    corrections: dict[str | None, list[Step]] = {}
    for step in undoing:
        if is_correction(step.event) and step.event["id"] not in voided:
            corrections.setdefault(record_key_of(step.event), []).append(step)
    for step in steps:
        event, key = step.event, record_key_of(step.event)
        if "voids" in event or event["id"] in voided or is_correction(event):
            continue
        if key in corrections and not is_correction((net := _sum([step, *corrections[key]])).event):
            del corrections[key]
            step = net
        yield step


def _sum(steps: Sequence[Step]) -> Step:
    spend = total_spend(events.spend_of(event) for event, _ in steps)
    usage = {kind: sum(event.get(kind, 0) for event, _ in steps) for kind in Usage._fields}
    moved = steps[0].moved and total_spend(moved for _, moved in steps if moved)
    return Step(steps[0].event | spend.amount_fields() | usage, moved)


def record_key_of(event: Event) -> str | None:
    """Return the key under which a record is counted, if it has one."""
    key = event.get("key")
    return events.record_key(event["change"], key, event.get("host")) if key else None
