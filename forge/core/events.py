"""The kinds of timeline event, their amounts and totals, and the keys by which each counts once."""

import re
from operator import itemgetter
from typing import Any, NamedTuple

from forge.core.amounts import usd_number
from forge.core.spend import Ledger, Spend
from forge.core.text import checksum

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
GRANT = "budget.grant"
REVOKE = "budget.revoke"
TRIPPED = "breaker.tripped"
PAUSE = "budget.pause"
REFUSED = "budget.refused"
DELIVERED = "alert.delivered"
ORG_SET = "org.set"
KINDS = (
    RECORD,
    VOID,
    WARNING,
    EXCEEDED,
    RESET,
    ADOPTED,
    GRANT,
    REVOKE,
    PAUSE,
    POLICY_SET,
    SESSION_STARTED,
    TRIPPED,
    REFUSED,
    DELIVERED,
    ORG_SET,
)
#: The kinds that are sent as alerts. Each has a `message`.
ALERTS = (WARNING, EXCEEDED, GRANT, TRIPPED, REFUSED)
#: The kinds that the organisation's budget stores. It takes all others from the projects.
OF_ORGANISATION = (WARNING, EXCEEDED, REFUSED, GRANT, REVOKE, ORG_SET)
#: The status of a ledger whose last event was a reset that closed its change.
CLOSED = "closed"

TOTAL_FIELDS = ("total_tokens", "total_usd_nanos", "total_tool_calls", "total_records")
read_totals = itemgetter(*TOTAL_FIELDS)


class Origin(NamedTuple):
    """Says who writes events, and where."""

    project: str
    machine: str
    actor: str
    #: Whether PostgreSQL holds the events.
    shared: bool = False


class Line(NamedTuple):
    """A finished event, together with the text that a timeline holds for it."""

    event: Event
    text: str


class EventFilter(NamedTuple):
    """Selects events. A field that is None selects every value."""

    change: str | None = None
    kinds: tuple[str, ...] = KINDS
    id: str | None = None
    #: These timestamps are compared with when the money was spent. `until` itself is left out.
    since: str = ""
    until: str = "~"
    session: str | None = None
    #: Whether to select only the resets that closed their change.
    only_closes: bool = False

    def matches(self, event: Event) -> bool:
        """Return whether an event is selected."""
        change, kinds, event_id, since, until, session, only_closes = self
        return (
            event["event"] in kinds
            and (change is None or event["change"] == change)
            and (event_id is None or event["id"] == event_id)
            and (session is None or event.get("session") == session)
            and (not only_closes or "closed" in event)
            and since <= (event.get("spent_at") or event["timestamp"]) < until
        )


def draft(kind: str, change: str) -> Event:
    """Begin an event. The timeline's pipeline later adds its id, its time and its origin."""
    return {"event": kind, "change": change}


def adoption(change: str, ledger: Ledger) -> list[Event]:
    """Return the event that takes a ledger file's totals into the timeline, if one is due."""
    if not ledger.unadopted:
        return []
    mark = {"committed": True} if ledger.committed else {}
    return [draft(ADOPTED, change) | total_fields(ledger.spend, ledger.resets) | mark]


def reset(change: str, ledger: Ledger, *, close: bool) -> Event:
    """Return the event that zeroes a ledger. Closing a change is a reset with a mark."""
    event = draft(RESET, change) | ({"closed": True} if close else {})
    event |= total_fields(Spend(), ledger.resets + 1)
    return event | {f"cleared_{name}": amount for name, amount in ledger.spend._asdict().items()}


def total_fields(spend: Spend, resets: int) -> Event:
    """Return the fields by which an event carries its change's running totals."""
    return {
        "total_tokens": spend.tokens,
        "total_usd": usd_number(spend.usd_nanos),
        "total_usd_nanos": spend.usd_nanos,
        "total_tool_calls": spend.tool_calls,
        "total_records": spend.records,
        "total_resets": resets,
    }


def totals_of(event: Event) -> Spend:
    """Return the change's totals just after an event."""
    return Spend._make(read_totals(event))


def spend_of(event: Event) -> Spend:
    """Return what a record or a void adds."""
    records = 1 if event["event"] == RECORD else -1
    return Spend(event["tokens"], event["usd_nanos"], event["tool_calls"], records)


_RANDOM_PART = re.compile(r"[0-9A-Za-z]{20}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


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
    return f"at:{key}:{spent_at}"


def model_mark(key: str, model: str) -> str:
    """Return the key that tells whether a caller's `--id` was used for a model."""
    return f"model:{checksum(model)}:{key}"


def void_key(event_id: str) -> str:
    """Return the key that tells whether an event has been voided."""
    return f"void:{event_id}"


def estimate_key(model: str) -> str:
    """Return the key that tells whether a model has been priced by estimate."""
    return f"estimate:{model}"


def alert_key(alert: Event) -> str:
    """Return the key that tells whether a warning, a crossing or a refusal has been logged."""
    change = alert["change"] if alert["scope"] == "change" else ""
    change = alert.get("window", "") if alert["scope"] == "plan" else change
    return "alert:{event}:{scope}:{period}:{measure}:{limit}:".format_map(alert) + change
