"""Decides which events follow from new spend.

The decision only reads, and knows no particular store. Its caller holds the transaction.
"""

from collections.abc import Sequence
from datetime import datetime

from forge.budget.additions import PriceFunction, additions
from forge.budget.duplicates import Duplicates
from forge.budget.totals import ScopeTotals
from forge.core import clock, events, keys
from forge.core.entries import Entry, labels, part_id
from forge.core.events import Event
from forge.core.scopes import Subject
from forge.core.spend import Spend
from forge.core.text import shown
from forge.core.verdict import STATUSES, Standing
from forge.policy.layers import Policy
from forge.policy.schema import table_name
from forge.store.base import Reader


class Decision:
    """Works out the events that one write adds to a budget, and collects them in `drafts`."""

    def __init__(self, reader: Reader, policy: Policy, subject: Subject, now: datetime) -> None:
        self.totals = ScopeTotals(reader, policy, subject, now)
        self.drafts = events.adoption(policy.change, self.totals.ledger)
        #: What to tell the person once the drafts are stored.
        self.notes: list[str] = []
        self._reader, self._policy, self._timestamp = reader, policy, clock.stamp(now)
        self._before = self.totals.judgement().standings
        self._ceiling_fields: Event = {}
        for limit in self.totals.ceilings:
            self._ceiling_fields |= limit.event_fields()

    def start_session(self, fields: Event) -> None:
        """Log that a session has begun, unless the budget already knows it."""
        if not self._reader.seen([keys.started_key(fields["session"])]):
            self.drafts.append(events.draft(events.SESSION_STARTED, self._policy.change) | fields)

    def record(self, entries: Sequence[Entry], price: PriceFunction) -> None:
        """Add the entries in order, leaving out whatever is already counted."""
        self.look_up(entries, price)
        record_together([self], entries)

    def look_up(self, entries: Sequence[Entry], price: PriceFunction) -> None:
        """Find out which of the entries the store has already counted. Call this before `add`."""
        self._duplicates = Duplicates(self._reader, self._policy.change, entries)
        self._price = price

    def add(self, entry: Entry) -> None:
        """Draft the records for one entry, unless it is already counted."""
        entry = self._duplicates.with_own_key(entry)
        earlier = self._duplicates.earlier(entry)
        if earlier and "host" not in entry.labels:
            self._duplicates.refuse_unless_retry(entry, earlier)
            key = shown(entry.labels["key"])
            self.notes.append(f"id {key} is already recorded, so it was not counted again")
            return
        logged_at = entry.spent_at or self._timestamp
        # Spend that a log dates in the future counts now, or it would escape today's ceiling.
        spent_at = min(logged_at, self._timestamp)
        cache_reads = self._policy.config.settings.count_cache_reads
        parts = additions(entry, earlier, spent_at, self._price, cache_reads=cache_reads)
        for number, (counted, details) in enumerate(parts):
            if earlier and min(self.totals.change_total.plus(counted.spend)) < 0:
                continue  # It corrects spend that a reset has cleared, or another change had.
            details["id"] = part_id(entry.id, number)
            if logged_at != spent_at:
                details["logged_at"] = logged_at
            self._add_record(entry, counted.spend, spent_at, details)
            self._duplicates.add(entry, counted)

    def raise_alerts(self) -> None:
        """Add one event for each ceiling that is newly crossed or neared."""
        self._note_new_estimates()
        candidates = []
        for before, now in zip(self._before, self.totals.judgement().standings, strict=True):
            if now.status != "ok":
                worsened = STATUSES.index(now.status) > STATUSES.index(before.status)
                candidates.append((self._alert(now), worsened))
        # A ceiling lowered below the total, or a crash, leaves a crossing with no event yet.
        raised = self._reader.seen([keys.alert_key(a) for a, worse in candidates if not worse])
        self.drafts += [alert for alert, _ in candidates if keys.alert_key(alert) not in raised]

    def _add_record(self, entry: Entry, spend: Spend, spent_at: str, details: Event) -> None:
        totals = self.totals
        totals.add(spend, {**totals.subject, **entry.labels}, spent_at)
        self.drafts.append(
            {
                **events.draft(events.RECORD, self._policy.change),
                **spend.amount_fields(),
                **events.total_fields(totals.change_total, totals.ledger.resets),
                "spent_at": spent_at,
                "status": "unjudged" if self._policy.problems else totals.judgement().status,
                **self._ceiling_fields,
                **entry.labels,
                **details,
            }
        )

    def _note_new_estimates(self) -> None:
        estimates = {e["model"]: e["price_source"] for e in self.drafts if e.get("price_estimated")}
        known = self._reader.seen([keys.estimate_key(model) for model in estimates])
        for model, source in estimates.items():
            if keys.estimate_key(model) not in known:
                self.notes.append(
                    f"the price of {shown(model)} is an estimate ({source}). To set it, give "
                    "input, output, cache_read and cache_write, in dollars per million tokens, "
                    f"under [{table_name('prices', model)}] in forge.toml"
                )

    def _alert(self, standing: Standing) -> Event:
        kind = events.EXCEEDED if standing.status == "exceeded" else events.WARNING
        limit, actor = standing.limit, self.drafts[-1].get("actor") if self.drafts else None
        return events.draft(kind, self._policy.change) | {
            "scope": limit.scope.name,
            "period": self.totals.period_name(standing),
            "measure": limit.measure.name,
            "spent": standing.spent,
            "limit": limit.amount,
            "source": limit.source,
            "message": str(standing),
            **labels(actor=actor, session=self.totals.subject.get("session")),
        }


def record_together(decisions: Sequence[Decision], entries: Sequence[Entry]) -> list[Entry]:
    """Add entries to several budgets, and return those that were let in.

    A tool call that waits for admission is left out of all of them once any is crossed.
    """
    admitted = []
    for entry in entries:
        statuses = (decision.totals.judgement().status for decision in decisions)
        if not (entry.needs_admission and "exceeded" in statuses):
            admitted.append(entry)
            for decision in decisions:
                decision.add(entry)
    return admitted
