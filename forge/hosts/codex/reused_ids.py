"""Tells apart the responses, or the tool calls, to which a gateway has given one id."""

from datetime import datetime, timedelta

from forge.core import clock
from forge.core.keys import looks_unique
from forge.core.text import checksum
from forge.hosts.logs import State
from forge.hosts.usage import Logged

_REMEMBERED_IDS = 32


def told_apart(item: Logged, content: object, recent: State) -> Logged | None:
    """Return an item so marked that it counts once, or None if its row merely repeats another.

    Two rows with one key are the same if they have the same `content`, unless that is None.
    `recent` remembers the latest row under each key.
    """
    name, logged_at = checksum(item.key), clock.restamp(item.timestamp)
    digest = None if content is None else checksum(ascii(content))
    was_used = name in recent
    earlier_digest, earlier_at, ties = recent.pop(name, (None, None, 0))
    is_repeat = digest is not None and digest == earlier_digest
    if not is_repeat:
        ties = ties + 1 if logged_at and logged_at == earlier_at else 0
    recent[name] = [digest, logged_at, ties]
    if len(recent) > _REMEMBERED_IDS:
        del recent[next(iter(recent))]
    if is_repeat:
        return None
    if logged_at and ties:  # Codex logs milliseconds, and parallel calls can share one.
        moment = datetime.fromisoformat(logged_at) + timedelta(microseconds=ties)
        item = item._replace(timestamp=clock.stamp(moment))
    # A row that may be a copy may also bear the time of the copying, so its key must decide.
    is_own = item.copied is False
    return item._replace(shares_key=was_used or (is_own and not looks_unique(item.key)))
