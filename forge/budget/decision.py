"""Decides which events follow from new spend.

The decision only reads, and knows no particular store. Its caller holds the transaction.
"""

from collections.abc import Callable, Sequence
from datetime import datetime

from forge.budget.totals import ScopeTotals
from forge.core import clock, events, keys
from forge.core.amounts import MAX_AMOUNT
from forge.core.entries import Entry, labels
from forge.core.errors import InputError
from forge.core.events import Event
from forge.core.responses import Price, Response, Usage, total_usage
from forge.core.scopes import Subject
from forge.core.spend import Counted, Spend
from forge.core.text import shown
from forge.core.verdict import STATUSES, Standing
from forge.policy.layers import Policy
from forge.policy.schema import table_name
from forge.store.base import Reader

PriceFunction = Callable[[Response, str], Price]
_NOTHING = Counted(Spend(), Usage())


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
        entries = [self._with_free_key(each) if each.key_choices else each for each in entries]
        entry_keys = [_key_of(entry, self._policy.change) for entry in entries]
        seen = self._reader.seen({key for key in entry_keys if key})
        for entry, key in zip(entries, entry_keys, strict=True):
            earlier = seen.get(key) if key else None
            if earlier and "host" not in entry.labels:
                self._check_retry(entry, earlier)
                continue
            if entry.needs_admission and self.totals.judgement().status == "exceeded":
                continue
            spent_at = entry.spent_at or self._timestamp
            addition = self._addition(entry, earlier, spent_at, price)
            if addition:
                added, details = addition
                self._add_record(entry, added.spend, spent_at, details)
                if key:
                    seen[key] = _sum(earlier, added) if earlier else added
        self._note_new_estimates()

    def raise_alerts(self) -> None:
        """Add one event for each ceiling that is newly crossed or neared."""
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
                "id": entry.id,
                **spend.amount_fields(),
                **events.total_fields(totals.change_total, totals.ledger.resets),
                "spent_at": spent_at,
                "status": "unjudged" if self._policy.problems else totals.judgement().status,
                **self._ceiling_fields,
                **entry.labels,
                **details,
            }
        )

    def _with_free_key(self, entry: Entry) -> Entry:
        keyed = [entry._replace(labels=entry.labels | {"key": key}) for key in entry.key_choices]
        by_key = {str(_key_of(each, self._policy.change)): each for each in keyed}
        taken = self._reader.seen(by_key)
        return next((each for key, each in by_key.items() if key not in taken), entry)

    def _addition(
        self, entry: Entry, earlier: Counted | None, spent_at: str, price: PriceFunction
    ) -> tuple[Counted, Event] | None:
        """Return what an entry adds to what its key has counted, and the fields that say so."""
        response = entry.response
        if response is None:
            spend = Spend(entry.tokens, entry.usd_nanos or 0, entry.tool_calls, 1)
            return None if earlier else (Counted(spend, _NOTHING.usage), {})
        usage = response.usage
        if earlier:
            whole = usage.at_least(earlier.usage)
            if whole == earlier.usage:
                return None
            response, usage = response._replace(usage=whole), whole.minus(earlier.usage)
        if entry.usd_nanos is None:
            usd_nanos, source, estimated = price(response, spent_at)
        else:
            usd_nanos, source, estimated = entry.usd_nanos, "reported", False
        tokens = usage.tokens(self._policy.config.settings.count_cache_reads)
        if max(tokens, usd_nanos) > MAX_AMOUNT:
            raise InputError(
                f"this usage of {shown(response.model)} comes to more than {MAX_AMOUNT} tokens "
                "or a million dollars. Check the token counts"
            )
        usd_nanos = max(0, usd_nanos - (earlier or _NOTHING).spend.usd_nanos)
        details: Event = {"model": response.model, "price_source": source}
        details.update(zip(Usage._fields, usage, strict=True), price_estimated=estimated)
        return Counted(Spend(tokens, usd_nanos, entry.tool_calls, 1), usage), details

    def _check_retry(self, entry: Entry, earlier: Counted) -> None:
        key, spend = shown(entry.labels["key"]), earlier.spend
        same = (
            earlier.usage == (entry.response.usage if entry.response else Usage())
            and (entry.response is not None or entry.tokens == spend.tokens)
            and entry.usd_nanos in (None, spend.usd_nanos)
            and entry.tool_calls == spend.tool_calls
        )
        if not same:
            raise InputError(
                f"--id {key} was already used for other amounts ({spend.summary()}). "
                "Repeat those to retry, or give new spend a new id"
            )
        self.notes.append(f"id {key} is already recorded, so it was not counted again")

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


def _key_of(entry: Entry, change: str) -> str | None:
    key = entry.labels.get("key")
    return keys.record_key(change, key, entry.labels.get("host")) if key else None


def _sum(earlier: Counted, added: Counted) -> Counted:
    return Counted(earlier.spend.plus(added.spend), total_usage((earlier.usage, added.usage)))
