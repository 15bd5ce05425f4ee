"""The decision: given totals and new entries, which events follow and what the verdict is.

It only reads, and it knows no particular store. Its caller holds the transaction.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property

from forge.budget.totals import Books
from forge.core import clock, events, keys
from forge.core.amounts import MAX_AMOUNT, usd_number
from forge.core.entries import Entry
from forge.core.errors import InputError
from forge.core.events import Event, Origin
from forge.core.responses import Price, Response, Usage, total_usage
from forge.core.spend import Counted, Spend
from forge.core.text import shown
from forge.core.verdict import STATUSES, Limit, Standing
from forge.policy.layers import Policy
from forge.policy.schema import table_name
from forge.store.base import Reader

PriceFunction = Callable[[Response, str], Price]
_NOTHING = Counted(Spend(), Usage())


class Decision:
    def __init__(
        self, reader: Reader, policy: Policy, session: str | None, origin: Origin, now: datetime
    ) -> None:
        self.books = Books(reader, policy, session, now)
        self.notes: list[str] = []
        self._reader, self._origin, self._timestamp = reader, origin, clock.stamp(now)
        self._before = self.books.judgement().standings
        self.events = origin.adoption(policy.change, self.books.ledger, self._timestamp)

    def start_session(self, fields: Event) -> None:
        if not self._reader.seen([keys.started_key(fields["session"])]):
            self.events.append(self._event(events.SESSION_STARTED) | fields)

    def record(self, entries: Sequence[Entry], price: PriceFunction) -> None:
        books, change = self.books, self.books.policy.change
        entries = [self._with_free_key(each) if each.key_choices else each for each in entries]
        entry_keys = [_key_of(entry, change) for entry in entries]
        seen = self._reader.seen({key for key in entry_keys if key})
        template = self._event(events.RECORD)
        for entry, key in zip(entries, entry_keys, strict=True):
            earlier = seen.get(key) if key else None
            if earlier and "host" not in entry.labels:
                self._check_retry(entry, earlier)
                continue
            if entry.needs_admission and books.status() == "exceeded":
                continue
            spent_at = entry.spent_at or self._timestamp
            if not (addition := self._addition(entry, earlier, spent_at, price)):
                continue
            added, details = addition
            books.add(added.spend, spent_at)
            if key:
                seen[key] = added if not earlier else _sum(earlier, added)
            self.events.append(
                {
                    **template,
                    "id": entry.id,
                    **events.amount_fields(*added.spend[:3]),
                    **events.total_fields(books.totals["change"], books.ledger.resets),
                    "spent_at": spent_at,
                    "status": "unjudged" if books.policy.problems else books.status(),
                    **self._ceiling_fields,
                    **entry.labels,
                    **details,
                }
            )
        self._note_new_estimates()

    def raise_alerts(self) -> list[Event]:
        """One event for each ceiling that is newly crossed or neared."""
        candidates = []
        for before, now in zip(self._before, self.books.judgement().standings, strict=True):
            if now.status != "ok":
                worsened = STATUSES.index(now.status) > STATUSES.index(before.status)
                candidates.append((self._alert(now), worsened))
        # A ceiling lowered below the total, or a crash, leaves a crossing with no event yet.
        raised = self._reader.seen([keys.alert_key(a) for a, worse in candidates if not worse])
        alerts = [alert for alert, _ in candidates if keys.alert_key(alert) not in raised]
        self.events += alerts
        return alerts

    def _with_free_key(self, entry: Entry) -> Entry:
        keyed = [entry._replace(labels=entry.labels | {"key": key}) for key in entry.key_choices]
        by_key = {str(_key_of(each, self.books.policy.change)): each for each in keyed}
        taken = self._reader.seen(by_key)
        return next((each for key, each in by_key.items() if key not in taken), entry)

    def _addition(
        self, entry: Entry, earlier: Counted | None, spent_at: str, price: PriceFunction
    ) -> tuple[Counted, Event] | None:
        """What an entry adds to what its key has already counted, and the fields that say so."""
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
        tokens = usage.tokens(self.books.policy.config.settings.count_cache_reads)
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
        estimates = {e["model"]: e["price_source"] for e in self.events if e.get("price_estimated")}
        known = self._reader.seen([keys.estimate_key(model) for model in estimates])
        for model, source in estimates.items():
            if keys.estimate_key(model) not in known:
                self.notes.append(
                    f"the price of {shown(model)} is an estimate ({source}). To set it, give "
                    "input, output, cache_read and cache_write, in dollars per million tokens, "
                    f"under [{table_name('prices', model)}] in forge.toml"
                )

    def _event(self, kind: str) -> Event:
        return self._origin.event(kind, self.books.policy.change, self._timestamp)

    @cached_property
    def _ceiling_fields(self) -> Event:
        return ceiling_fields(self.books.limits)

    def _alert(self, standing: Standing) -> Event:
        kind = events.EXCEEDED if standing.status == "exceeded" else events.WARNING
        limit, session = standing.limit, self.books.session
        return self._event(kind) | {
            **({"actor": self.events[-1]["actor"]} if self.events else {}),
            "scope": limit.scope,
            "period": self.books.period_name(standing),
            "measure": limit.measure,
            "spent": standing.spent,
            "limit": limit.amount,
            "source": limit.source[:150],
            "message": str(standing),
            **({"session": session} if session else {}),
        }


def ceiling_fields(limits: Sequence[Limit]) -> Event:
    fields: Event = {}
    for limit in limits:
        name = limit.key if limit.scope == "change" else f"{limit.scope}_{limit.key}"
        if limit.measure == "usd":
            fields |= {name: usd_number(limit.amount), f"{name}_nanos": limit.amount}
        else:
            fields[name] = limit.amount
    return fields


def _key_of(entry: Entry, change: str) -> str | None:
    key = entry.labels.get("key")
    return keys.record_key(change, key, entry.labels.get("host")) if key else None


def _sum(earlier: Counted, added: Counted) -> Counted:
    return Counted(earlier.spend.plus(added.spend), total_usage((earlier.usage, added.usage)))
