"""The names under which a store keeps sums. Every one can be worked out again from events."""

from datetime import timedelta
from functools import lru_cache

from forge.core.events import Event

#: The first and last name of a range, both included.
Span = tuple[str, str]

ESTIMATES: Span = ("estimate:", "estimate;")
#: A burn series has a sum for each five minutes of each change, or of each session.
CHANGE_BURN, SESSION_BURN = "burn", "session-burn"
#: How far back burn keys are worth keeping.
BURN_HISTORY = timedelta(hours=24)


def record_key(change: str, key: str, host: str | None) -> str:
    """A host's ids count once in the project; a caller's `--id` counts once in its change."""
    return f"log:{host}:{key}" if host else f"id:{len(change)}:{change}:{key}"


def event_key(event_id: str) -> str:
    """Only the shared store answers for these: only it can lose an acknowledgement."""
    return f"event:{event_id}"


def void_key(event_id: str) -> str:
    return f"void:{event_id}"


def started_key(session: str) -> str:
    return f"started:{session}"


def last_change_key(session: str) -> str:
    return f"last-change:{session}"


def estimate_key(model: str) -> str:
    return ESTIMATES[0] + model


def alert_key(alert: Event) -> str:
    change = alert["change"] if alert["scope"] == "change" else ""
    return "alert:{event}:{scope}:{period}:{measure}:{limit}:".format_map(alert) + change


def session_key(session: str) -> str:
    return f"session:{session}"


def slot_key(stamp: str) -> str:
    """A UTC quarter of an hour. Days are made of whole ones in every time zone."""
    return f"slot:{stamp[:14]}{int(stamp[14:16]) // 15 * 15:02}"


def slots_between(start: str, end: str) -> Span:
    # Without its last digit, the slot at `end` sorts just below itself and so stays out.
    return slot_key(start), slot_key(end)[:-1]


@lru_cache(maxsize=64)
def running_sums(minute: str, change: str, session: str | None, recent: bool) -> tuple[str, ...]:
    """Every sum over a time or a session that a record belongs to."""
    names, burns = [slot_key(minute)], [(CHANGE_BURN, change)]
    if session:
        names.append(session_key(session))
        burns += [(SESSION_BURN, session), (session_burn_on(change), session)]
    if recent:
        names += [f"{series}:{_five_minutes(minute)}:{name}" for series, name in burns]
    return tuple(names)


def session_burn_on(change: str) -> str:
    return f"burn-on:{len(change)}:{change}"


def burn_between(series: str, start: str, end: str) -> Span:
    return f"{series}:{_five_minutes(start)}:", f"{series}:{_five_minutes(end)};"


def parse_burn_key(series: str, key: str) -> tuple[str, str]:
    """When the five minutes began, and the change or session."""
    hour, minute, name = key[len(series) + 1 :].split(":", 2)
    return f"{hour}:{minute}Z", name


def _five_minutes(stamp: str) -> str:
    return f"{stamp[:14]}{int(stamp[14:16]) // 5 * 5:02}"
