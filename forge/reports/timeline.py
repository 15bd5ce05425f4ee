"""An event as one line for a person."""

from datetime import tzinfo

from forge.core import clock, events
from forge.core.amounts import format_usd
from forge.core.events import Event
from forge.core.spend import MEASURE_BY_KEY
from forge.core.text import printable

HEADER = f"{'id':<20}  {'time':<19}  {'event':<15}  change: details"
_LABELS = (
    "model",
    "tool",
    "session",
    "agent",
    "voids",
    "file",
    "unlimited",
    "unset",
    "expires",
    "reason",
    "note",
    "actor",
    "voided_by",
    "db_user",
)


def event_line(event: Event, zone: tzinfo, *, with_project: bool) -> str:
    """Return an event as one line for a person."""
    when = clock.local(event["timestamp"], zone, "seconds")
    names = ("project", *_LABELS) if with_project else _LABELS
    labels = [f"{name}={event[name]}" for name in names if name in event]
    details = " ".join([*_amounts(event), *labels])
    return printable(f"{event['id']}  {when}  {event['event']:<15}  {event['change']}: {details}")


def _amounts(event: Event) -> list[str]:
    kind = event["event"]
    if kind in (events.RECORD, events.VOID):
        return [
            events.spend_of(event).summary(),
            *["(estimate)"] * bool(event.get("price_estimated")),
        ]
    if kind == events.RESET and event.get("closed"):
        return ["closed"]
    if kind == events.REVOKE:
        return [_revoked(event)]
    if kind == events.ADOPTED:
        return [events.totals_of(event).summary()]
    if kind == events.POLICY_SET:
        counts = [f"{key}={event[key]}" for key in ("max_tokens", "max_tool_calls") if key in event]
        dollars = event.get("max_usd_nanos")
        return counts if dollars is None else [*counts, f"max_usd={format_usd(dollars)}"]
    return [str(event["message"])] if "message" in event else []


def _revoked(event: Event) -> str:
    key = f"max_{event['measure']}"
    amount = MEASURE_BY_KEY[key].format if key in MEASURE_BY_KEY else str
    scope = [str(event[name]) for name in ("scope", "window", "granted_to") if name in event]
    return f"took back {amount(event['raised_by'])} of {key} for {' '.join(scope)}"
