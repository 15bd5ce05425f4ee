"""Timeline events: how they are built, selected and checked when read back."""

from datetime import datetime
from operator import itemgetter
from typing import Any, NamedTuple

from forge.core.amounts import MAX_TOTAL, usd_number
from forge.core.entries import new_id
from forge.core.errors import StoreError
from forge.core.responses import Usage
from forge.core.spend import Ledger, Spend
from forge.core.text import parse_json

Event = dict[str, Any]

SCHEMA = 1
RECORD = "budget.record"
VOID = "budget.void"
WARNING = "budget.warning"
EXCEEDED = "budget.exceeded"
RESET = "budget.reset"
ADOPTED = "budget.adopted"
POLICY_SET = "policy.set"
SESSION_STARTED = "session.started"
KINDS = (RECORD, VOID, WARNING, EXCEEDED, RESET, ADOPTED, POLICY_SET, SESSION_STARTED)

TOTAL_FIELDS = ("total_tokens", "total_usd_nanos", "total_tool_calls", "total_records")
read_totals = itemgetter(*TOTAL_FIELDS)

_LEVELS = {WARNING: "warning", EXCEEDED: "error"}
_AMOUNT_FIELDS = ("tokens", "usd_nanos", "tool_calls")
_REQUIRED = {
    RECORD: (*_AMOUNT_FIELDS, "spent_at"),
    VOID: (*_AMOUNT_FIELDS, "spent_at", "voids"),
    WARNING: ("scope", "period", "measure", "limit"),
    EXCEEDED: ("scope", "period", "measure", "limit"),
    RESET: TOTAL_FIELDS,
    ADOPTED: TOTAL_FIELDS,
    SESSION_STARTED: ("session",),
}
_INTEGER_FIELDS = {*_AMOUNT_FIELDS, *TOTAL_FIELDS, *Usage._fields, "total_resets"}
_INTEGER_FIELDS |= {"max_tokens", "max_usd_nanos", "max_tool_calls"}
_TEXT_FIELDS = {"id", "timestamp", "event", "change", "actor", "spent_at", "status", "key"}
_TEXT_FIELDS |= {"session", "model", "tool", "host", "agent", "period", "started_at", "log_sizes"}
_sound_shapes: set[tuple[object, ...]] = set()


class Origin(NamedTuple):
    """Who writes events, and where."""

    project: str
    machine: str
    actor: str

    def event(self, kind: str, change: str, timestamp: str, event_id: str = "") -> Event:
        return {
            "schema": SCHEMA,
            "id": event_id or new_id(),
            "timestamp": timestamp,
            "level": _LEVELS.get(kind, "info"),
            "event": kind,
            "project": self.project,
            "machine": self.machine,
            "change": change,
            "actor": self.actor,
        }

    def adoption(self, change: str, ledger: Ledger, timestamp: str) -> list[Event]:
        """The event that takes a ledger file's totals into the timeline, if one is due."""
        if not ledger.unadopted:
            return []
        return [self.event(ADOPTED, change, timestamp) | total_fields(ledger.spend, ledger.resets)]


class EventFilter(NamedTuple):
    change: str | None = None
    kinds: tuple[str, ...] = KINDS
    id: str | None = None
    #: Stamps, compared with when the money was spent; `until` is the first moment outside.
    since: str = ""
    until: str = "~"
    session: str | None = None

    def matches(self, event: Event) -> bool:
        change, kinds, event_id, since, until, session = self
        return (
            event["event"] in kinds
            and (change is None or event["change"] == change)
            and (event_id is None or event["id"] == event_id)
            and (session is None or event.get("session") == session)
            and since <= (event.get("spent_at") or event["timestamp"]) < until
        )


def amount_fields(tokens: int, usd_nanos: int, tool_calls: int) -> Event:
    return {
        "tokens": tokens,
        "usd": usd_number(usd_nanos),
        "usd_nanos": usd_nanos,
        "tool_calls": tool_calls,
    }


def total_fields(spend: Spend, resets: int) -> Event:
    return {
        "total_tokens": spend[0],
        "total_usd": usd_number(spend[1]),
        "total_usd_nanos": spend[1],
        "total_tool_calls": spend[2],
        "total_records": spend[3],
        "total_resets": resets,
    }


def totals_of(event: Event) -> Spend:
    """The ledger just after the event."""
    return Spend._make(read_totals(event))


def spend_of(event: Event) -> Spend:
    """What a record or a void adds."""
    records = 1 if event["event"] == RECORD else -1
    return Spend(event["tokens"], event["usd_nanos"], event["tool_calls"], records)


def parse_event(line: bytes) -> Event | None:
    """The event on a timeline line; None if the line is damaged."""
    try:
        event: Event = parse_json(line)
        # Timelines hold few shapes, so each is checked once rather than a million times.
        shape = (event["event"], event["schema"], *event, *map(type, event.values()))
        if shape not in _sound_shapes:
            if not _is_sound(event):
                return None
            _sound_shapes.add(shape)
        written, spent = event["timestamp"], event.get("spent_at")
        if not _is_stamp(written) or not (spent is None or spent == written or _is_stamp(spent)):
            return None
        if "total_tokens" in event:
            totals = read_totals(event)
            if min(totals) < 0 or max(totals) > MAX_TOTAL:
                return None
    except (ValueError, TypeError, LookupError, RecursionError):
        return None
    return event


def _is_stamp(text: str) -> bool:
    return (
        len(text) >= 20
        and text[10::3][:3] == "T::"
        and text[-1] == "Z"
        and bool(datetime.fromisoformat(text))
    )


def _is_sound(event: Event) -> bool:
    if event["schema"] > SCHEMA:
        raise StoreError(
            f"the timeline holds events of schema {event['schema']}, and this version of Forge "
            f"reads schema {SCHEMA}. Upgrade Forge"
        )
    required = ("id", "timestamp", "change", "actor", *_REQUIRED.get(event["event"], ()))
    return (
        event["event"] in KINDS
        and all(name in event for name in required)
        and all(type(event[name]) is int for name in _INTEGER_FIELDS & event.keys())
        and all(type(event[name]) is str for name in _TEXT_FIELDS & event.keys())
    )
