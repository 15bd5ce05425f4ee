"""Tells new spend from spend that is already counted, and works out how much an entry adds.

Ids are only hints, because gateways reuse them. The first spend under an id gets that id as its
key. Different spend under the same id gets a key with an ending of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from forge.core import events
from forge.core.amounts import MAX_AMOUNT
from forge.core.entries import Entry, label
from forge.core.errors import InputError
from forge.core.events import Event
from forge.core.responses import REPORTED_SOURCE, Price, Response, Usage, total_usage
from forge.core.spend import Counted, Origin, Spend, updated_usage
from forge.core.text import shown
from forge.store.base import Reader

#: How many times one running total can start again from zero, and still be followed.
_MOST_RESTARTS = 30


class Duplicates:
    """Knows what a store has counted under the keys of some entries."""

    def __init__(self, reader: Reader, change: str, entries: Sequence[Entry]) -> None:
        self._change = change
        self._seen = reader.seen({name for entry in entries for name in self._names(entry)})
        if taken := [each for each in entries if self._is_taken(each)]:  # This is rare.
            self._seen |= reader.seen({self._name(each, _longer_key(each)) for each in taken})
        #: For each shared key, the time of the spend that has it to itself.
        self._first_times: dict[str, str] = {}

    def with_own_key(self, entry: Entry) -> Entry:
        """Return the entry with a key that no other spend has."""
        if entry.identity == "key" or "key" not in entry.labels:
            return entry
        if entry.identity == "total":
            return entry._replace(labels=entry.labels | {"key": self._key_of_total(entry)})
        key, longer = entry.labels["key"], _longer_key(entry)
        if entry.identity == "new":
            is_first = self._name(entry, key) not in self._seen
        elif entry.identity == "origin":
            is_first = not self._is_taken(entry)
        else:
            is_first = self._name(entry, longer) not in self._seen and self._has_it_first(entry)
        return entry if is_first else entry._replace(labels=entry.labels | {"key": longer})

    def earlier(self, entry: Entry) -> Counted | None:
        """Return what is already counted under an entry's key."""
        key = entry.labels.get("key")
        return self._seen.get(self._name(entry, key)) if key else None

    def add(self, entry: Entry, added: Counted) -> None:
        """Remember what has just been counted for an entry."""
        key = entry.labels.get("key")
        if not key:
            return
        name = self._name(entry, key)
        earlier = self._seen.get(name)
        if entry.response:
            added = Counted(added.spend, added.usage, _origin(entry))
        self._seen[name] = earlier.plus(added) if earlier else added
        for mark in self._model_marks(entry):
            self._seen[mark] = added

    def refuse_unless_retry(self, entry: Entry, earlier: Counted) -> None:
        """Raise an error if a caller's `--id` was already used for different spend."""
        key, spend = shown(entry.labels["key"]), earlier.spend
        same_amounts = (
            earlier.usage == (entry.response.usage if entry.response else Usage())
            and (entry.response is not None or entry.tokens == spend.tokens)
            and entry.usd_nanos in (None, spend.usd_nanos)
            and entry.tool_calls == spend.tool_calls
        )
        if not same_amounts:
            raise InputError(
                f"--id {key} was already used for other amounts ({spend.summary()}). "
                "Repeat those to retry, or give new spend a new id"
            )
        if any(mark not in self._seen for mark in self._model_marks(entry)):
            raise InputError(
                f"--id {key} was already used, and not for this model. "
                "Repeat the first record to retry it, or give new spend a new id"
            )

    def _key_of_total(self, entry: Entry) -> str:
        """A total that has fallen has started again, and goes on under the next key."""
        keys = _keys_of_total(entry)
        used = [key for key in keys if self._name(entry, key) in self._seen]
        if used and not _has_fallen(entry, self._seen[self._name(entry, used[-1])]):
            return used[-1]
        return next((key for key in keys if key not in used), _longer_key(entry))

    def _is_taken(self, entry: Entry) -> bool:
        """Return whether a gateway has given an entry's id to the spend of another session."""
        earlier = self.earlier(entry) if entry.identity == "origin" else None
        return earlier is not None and not earlier.shares(_origin(entry))

    def _has_it_first(self, entry: Entry) -> bool:
        key, spent_at = entry.labels["key"], entry.spent_at or ""
        if events.looks_unique(
            key
        ):  # Such a key is only called shared when it comes a second time.
            return False
        name = self._name(entry, key)
        if name not in self._seen or events.time_mark(name, spent_at) in self._seen:
            self._first_times.setdefault(name, spent_at)
        return self._first_times.get(name) == spent_at

    def _names(self, entry: Entry) -> Iterator[str]:
        if key := entry.labels.get("key"):
            yield self._name(entry, key)
            yield from self._model_marks(entry)
            if entry.identity == "total":
                yield from (self._name(entry, each) for each in _keys_of_total(entry))
            if entry.identity == "time":
                yield self._name(entry, _longer_key(entry))
                yield events.time_mark(self._name(entry, key), entry.spent_at or "")

    def _model_marks(self, entry: Entry) -> list[str]:
        if "host" in entry.labels:
            return []
        model = entry.response.model if entry.response else entry.labels.get("model")
        return [events.model_mark(self._name(entry, entry.labels["key"]), model)] if model else []

    def _name(self, entry: Entry, key: str) -> str:
        return events.record_key(self._change, key, entry.labels.get("host"))


def _origin(entry: Entry) -> Origin:
    return Origin.of(entry.labels.get("session"), entry.spent_at)


def _longer_key(entry: Entry) -> str:
    ending = entry.spent_at if entry.identity in ("time", "origin") else entry.id
    return label(f"{entry.labels['key']}#{ending}")


def _keys_of_total(entry: Entry) -> list[str]:
    return [label(f"{entry.labels['key']}#{restarts}") for restarts in range(_MOST_RESTARTS + 1)]


def _has_fallen(entry: Entry, earlier: Counted) -> bool:
    total = entry.response or Response("", Usage())
    if any(total.usage):
        return min(total.usage.minus(earlier.usage)) < 0
    return (total.reported_usd_nanos or 0) < earlier.spend.usd_nanos


#: Gives the usage and the price of each model in a response, the response's own model first.
PriceFunction = Callable[[Response, str], list[tuple[str, Usage, Price]]]

_NO_USAGE = Usage()


class Addition(NamedTuple):
    """The spend of one record, and the event fields that explain it."""

    counted: Counted
    details: Event


def additions(
    entry: Entry, earlier: Counted | None, spent_at: str, price: PriceFunction, *, cache_reads: bool
) -> list[Addition]:
    """Return one addition for each model that took part, or none if the entry adds nothing.

    `cache_reads` says whether tokens that were read from the cache count as tokens.
    """
    response = entry.response
    if response is None:
        spend = Spend(entry.tokens, entry.usd_nanos or 0, entry.tool_calls, 1)
        return [] if earlier else [Addition(Counted(spend, _NO_USAGE), {})]
    if earlier:
        whole = updated_usage(earlier.usage, response.usage, final=entry.is_final)
        reprices = entry.is_final and response.reported_usd_nanos is not None
        if whole == earlier.usage and not (reprices and whole == response.usage):
            return []
        if whole != response.usage:
            response = response._replace(usage=whole, passes=(), pass_usd_nanos=())
    if entry.usd_nanos is None:
        parts = price(response, spent_at)
    else:
        parts = [(response.model, response.usage, Price(entry.usd_nanos, "reported"))]
    if max(response.usage.tokens(), sum(cost.usd_nanos for _, _, cost in parts)) > MAX_AMOUNT:
        raise InputError(
            f"this usage of {shown(response.model)} comes to more than {MAX_AMOUNT} tokens "
            "or a million dollars. Check the token counts"
        )
    if earlier:
        parts = _less_earlier(parts, earlier)
    found, tool_calls = [], entry.tool_calls
    for model, usage, cost in parts:
        if not earlier or any(usage) or cost.usd_nanos:
            spend = Spend(usage.tokens(cache_reads), cost.usd_nanos, tool_calls, 1)
            details: Event = {"model": model, "price_source": cost.source}
            details.update(zip(Usage._fields, usage, strict=True), price_estimated=cost.estimated)
            found.append(Addition(Counted(spend, usage), details))
        tool_calls = 0  # They go with the response's own model.
    return found


def _less_earlier(
    parts: list[tuple[str, Usage, Price]], earlier: Counted
) -> list[tuple[str, Usage, Price]]:
    """Take what is already counted off the response's own model."""
    (model, usage, cost), *others = parts
    if others and min(usage.minus(earlier.usage)) < 0:  # The other models were counted too.
        usage = total_usage(each for _, each, _ in parts)
        cost, others = cost._replace(usd_nanos=sum(each.usd_nanos for _, _, each in parts)), []
    usage, usd_nanos = usage.minus(earlier.usage), cost.usd_nanos - earlier.spend.usd_nanos
    # Only a correction of the usage itself gives money back. A lower price list does not.
    is_correction = min(usage) < 0 or cost.source == REPORTED_SOURCE
    if not is_correction:
        usd_nanos = max(0, usd_nanos) if any(usage) else 0
    return [(model, usage, cost._replace(usd_nanos=usd_nanos)), *others]
