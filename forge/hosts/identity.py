"""Tells apart the responses, or the tool calls, to which a gateway has given one id.

A host's parser gives an id, a time and a fingerprint. Where the id may name other items too, the
item is marked here, and is then counted by its id and its time together.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from operator import eq
from typing import Any, NamedTuple

from forge.core import clock
from forge.core.events import looks_unique
from forge.core.text import checksum
from forge.hosts.base import Logged


class Sighting(NamedTuple):
    """What is remembered of the latest item under some id. A cursor holds it as a list."""

    fingerprint: Any
    #: The time of its first row.
    timestamp: object
    #: How many items just before it had the same id and the same time.
    ties: int = 0
    shares_key: bool = False


class RecentIds:
    """Remembers the latest few ids of a log, in a part of a cursor."""

    def __init__(self, stored: dict[str, Any], limit: int) -> None:
        self._stored, self._limit = stored, limit

    def put(self, key: str, seen: Sighting) -> None:
        """Remember the latest item under an id."""
        remember(self._stored, checksum(key), seen, self._limit)

    def identify(
        self,
        item: Logged,
        fingerprint: object,
        *,
        has_own_time: bool = True,
        is_same: Callable[[Any, Any], bool] = eq,
    ) -> tuple[Logged, Any]:
        """Return an item so marked that it counts once, and any fingerprint that it repeats.

        `is_same` says whether an earlier and a later fingerprint are those of one item. An item
        whose fingerprint is None is always new. Without `has_own_time`, a copy of the row may bear
        another time, so the id alone decides until it is seen again.
        """
        name = checksum(item.key)
        if name not in self._stored:
            shares_key = has_own_time and not looks_unique(item.key)
            remember(self._stored, name, (fingerprint, item.timestamp, 0, shares_key), self._limit)
            return item._replace(shares_key=True) if shares_key else item, None
        before, repeated = Sighting(*self._stored[name]), None
        if fingerprint is not None and is_same(before.fingerprint, fingerprint):
            now, repeated = Sighting(fingerprint, *before[1:]), before.fingerprint
        else:
            logged_at = clock.restamp(item.timestamp)
            is_tie = logged_at and logged_at == clock.restamp(before.timestamp)
            now = Sighting(fingerprint, item.timestamp, before.ties + 1 if is_tie else 0, True)
        remember(self._stored, name, now, self._limit)
        return item._replace(timestamp=_own_time(now), shares_key=now.shares_key), repeated


def remember(recent: dict[str, Any], name: str, value: object, limit: int) -> None:
    """Store a value as the latest, and forget the oldest if there are then too many."""
    recent.pop(name, None)
    recent[name] = value
    if len(recent) > limit:
        del recent[next(iter(recent))]


def marked(item: Logged) -> Logged:
    """Return an item so marked that it counts once, for a host that logs it only one time."""
    return item._replace(shares_key=may_name_others(item.key))


def may_name_others(key: str, *, was_used: bool = False) -> bool:
    """Return whether an id alone cannot tell an item from others, so that it needs its time too."""
    return was_used or not looks_unique(key)


def fingerprint_of(content: object, key: str, *, is_distinct: bool = True) -> str | None:
    """Return a checksum of what a row says, or None if two items could well say the same.

    `is_distinct` says that the content has something that no other item has, besides its id.
    """
    return checksum(ascii(content)) if is_distinct or looks_unique(key) else None


def _own_time(seen: Sighting) -> object:
    """Hosts log milliseconds, and parallel calls can share one, so each tie adds a microsecond."""
    if not seen.ties:
        return seen.timestamp
    moment = datetime.fromisoformat(clock.restamp(seen.timestamp) or "")
    return clock.stamp(moment + timedelta(microseconds=seen.ties))
