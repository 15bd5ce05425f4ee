"""The names under which a store keeps sums. Every one can be worked out again from events."""

import re
from datetime import datetime, timedelta
from functools import lru_cache

from forge.core.clock import stamp
from forge.core.events import Event
from forge.core.text import checksum

_RANDOM_PART = re.compile(r"[0-9A-Za-z]{20}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

#: The first and last name of a range, both included.
Span = tuple[str, str]

#: Version 0.1 does not keep the sums that begin with this. On a server that it shares with later
#: versions, those work them out from its events.
DERIVED = "v2:"
_MINUTE, _ACTORS = f"{DERIVED}minute:", f"{DERIVED}actors:"
ESTIMATES: Span = ("estimate:", "estimate;")
#: A burn series has a sum for each five minutes of each change, or of each session.
CHANGE_BURN, SESSION_BURN = "burn", "session-burn"
#: How far back burn keys are worth keeping.
BURN_HISTORY = timedelta(hours=24)


def record_key(change: str, key: str, host: str | None) -> str:
    """Return the key that tells whether spend is already counted.

    A host's id counts once in the project, and a caller's `--id` counts once in its change.
    """
    return f"log:{host}:{key}" if host else f"id:{len(change)}:{change}:{key}"


def looks_unique(host_id: str) -> bool:
    """Return whether an id has a long random part, as providers' own ids do.

    Gateways and open models often give ids such as `Bash:0`, which every session repeats.
    """
    return _RANDOM_PART.search(host_id) is not None


def time_mark(key: str, spent_at: str) -> str:
    """Return the key that tells whether a record key has counted the spend of one moment."""
    return f"{DERIVED}at:{key}:{spent_at}"


def model_mark(key: str, model: str) -> str:
    """Return the key that tells whether a caller's `--id` was used for a model."""
    return f"{DERIVED}model:{checksum(model)}:{key}"


def event_key(event_id: str) -> str:
    """Return the key that tells whether PostgreSQL already has an event."""
    return f"event:{event_id}"


def void_key(event_id: str) -> str:
    """Return the key that tells whether an event has been voided."""
    return f"void:{event_id}"


def started_key(session: str) -> str:
    """Return the key of a session's `session.started` event."""
    return f"started:{session}"


def last_change_key(session: str) -> str:
    """Return the key of the change that a session last spent on."""
    return f"last-change:{session}"


def last_session_key(change: str) -> str:
    """Return the key of the session that last spent on a change, or on any change with ""."""
    return f"last-session:{change}"


def estimate_key(model: str) -> str:
    """Return the key of all that a model has cost by estimate."""
    return ESTIMATES[0] + model


def alert_key(alert: Event) -> str:
    """Return the key that tells whether a warning or a crossing has been logged."""
    change = alert["change"] if alert["scope"] == "change" else ""
    return "alert:{event}:{scope}:{period}:{measure}:{limit}:".format_map(alert) + change


def session_key(session: str) -> str:
    """Return the key of all that a session has spent."""
    return f"session:{session}"


def slot_key(timestamp: str) -> str:
    """Return the key of a UTC quarter of an hour.

    In every time zone, a day is made of whole ones.
    """
    return f"slot:{timestamp[:14]}{int(timestamp[14:16]) // 15 * 15:02}"


def slots_between(start: str, end: str) -> Span:
    """Return the quarter-hours from `start` up to `end`."""
    # Without its last digit, the slot at `end` sorts just below itself and so stays out.
    return slot_key(start), slot_key(end)[:-1]


def minutes_between(start: str, end: str) -> Span:
    """Return the minutes from `start` up to `end`."""
    return f"{_MINUTE}{start[:16]}:", f"{_MINUTE}{end[:16]}"


def time_of(key: str) -> datetime:
    """Return when the minute or the quarter of an hour with this key began."""
    return datetime.fromisoformat(key.removesuffix(":")[-16:] + "Z")


def actor_slots_between(actor: str, start: str, end: str) -> Span:
    """Return one actor's quarter-hours from `start` up to `end`."""
    first, last = slots_between(start, end)
    return _of_actor(actor, first), _of_actor(actor, last)


def actors_between(start: str, end: str) -> Span:
    """Return the keys that name each actor who spent in the UTC months of these timestamps."""
    return f"{_ACTORS}{start[:7]}:", f"{_ACTORS}{end[:7]};"


def actor_in(key: str) -> str:
    """Return the actor that one of the keys from `actors_between` names."""
    return key.removeprefix(_ACTORS).partition(":")[2]


@lru_cache(maxsize=64)
def running_sums(
    minute: str, change: str, session: str | None, actor: str, recent: bool
) -> tuple[str, ...]:
    """Return the key of every sum over a time, a session or an actor that a record belongs to."""
    slot, burns = slot_key(minute), [(CHANGE_BURN, change)]
    names = [slot, f"{_MINUTE}{minute}:", _of_actor(actor, slot), f"{_ACTORS}{minute[:7]}:{actor}"]
    if session:
        names.append(session_key(session))
        burns += [(SESSION_BURN, session), (session_burn_on(change), session)]
    if recent:
        names += [f"{series}:{_five_minutes(minute)}:{name}" for series, name in burns]
    return tuple(names)


@lru_cache(maxsize=1)
def burn_horizon(now: datetime) -> str:
    """Return the timestamp before which spend is too old to need burn sums."""
    return stamp(now - BURN_HISTORY)


def session_burn_on(change: str) -> str:
    """Return the name of the burn series of the sessions that spend on one change."""
    return f"burn-on:{len(change)}:{change}"


def burn_between(series: str, start: str, end: str) -> Span:
    """Return the keys of a burn series between two timestamps."""
    return f"{series}:{_five_minutes(start)}:", f"{series}:{_five_minutes(end)};"


def parse_burn_key(series: str, key: str) -> tuple[str, str]:
    """Return when a burn key's five minutes began, and its change or session."""
    hour, minute, name = key[len(series) + 1 :].split(":", 2)
    return f"{hour}:{minute}Z", name


def _five_minutes(timestamp: str) -> str:
    return f"{timestamp[:14]}{int(timestamp[14:16]) // 5 * 5:02}"


def _of_actor(actor: str, slot: str) -> str:
    return f"{DERIVED}actor:{len(actor)}:{actor}:{slot}"
