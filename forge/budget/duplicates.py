"""Tells new spend from spend that is already counted.

Ids are only hints, because gateways reuse them. The first spend under an id gets that id as its
key. Different spend under the same id gets a key with an ending of its own.
"""

from collections.abc import Iterator, Sequence

from forge.core import keys
from forge.core.entries import Entry, label
from forge.core.errors import InputError
from forge.core.responses import Usage
from forge.core.spend import Counted
from forge.core.text import shown
from forge.store.base import Reader


class Duplicates:
    """Knows what a store has counted under the keys of some entries."""

    def __init__(self, reader: Reader, change: str, entries: Sequence[Entry]) -> None:
        self._change = change
        self._seen = reader.seen({name for entry in entries for name in self._names(entry)})
        #: For each shared key, the time of the spend that has it to itself.
        self._first_times: dict[str, str] = {}

    def with_own_key(self, entry: Entry) -> Entry:
        """Return the entry with a key that no other spend has."""
        if entry.identity == "key" or "key" not in entry.labels:
            return entry
        key, longer = entry.labels["key"], _longer_key(entry)
        if entry.identity == "new":
            is_first = self._name(entry, key) not in self._seen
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

    def _has_it_first(self, entry: Entry) -> bool:
        key, spent_at = entry.labels["key"], entry.spent_at or ""
        if keys.looks_unique(key):  # Such a key is only called shared when it comes a second time.
            return False
        name = self._name(entry, key)
        if name not in self._seen or keys.time_mark(name, spent_at) in self._seen:
            self._first_times.setdefault(name, spent_at)
        return self._first_times.get(name) == spent_at

    def _names(self, entry: Entry) -> Iterator[str]:
        if key := entry.labels.get("key"):
            yield self._name(entry, key)
            yield from self._model_marks(entry)
            if entry.identity == "time":
                yield self._name(entry, _longer_key(entry))
                yield keys.time_mark(self._name(entry, key), entry.spent_at or "")

    def _model_marks(self, entry: Entry) -> list[str]:
        if "host" in entry.labels:
            return []
        model = entry.response.model if entry.response else entry.labels.get("model")
        return [keys.model_mark(self._name(entry, entry.labels["key"]), model)] if model else []

    def _name(self, entry: Entry, key: str) -> str:
        return keys.record_key(self._change, key, entry.labels.get("host"))


def _longer_key(entry: Entry) -> str:
    ending = entry.id if entry.identity == "new" else entry.spent_at
    return label(f"{entry.labels['key']}#{ending}")
