"""An event as one line for a person."""

from datetime import tzinfo

from forge.core import clock, events
from forge.core.amounts import format_usd
from forge.core.events import Event
from forge.core.text import printable

HEADER = f"{'id':<20}  {'time':<19}  {'event':<15}  change: details"
_LABELS = (
    "model",
    "tool",
    "session",
    "agent",
    "voids",
    "closed",
    "file",
    "unlimited",
    "unset",
    "expires",
    "reason",
    "note",
    "actor",
    "voided_by",
)


def event_line(event: Event, zone: tzinfo) -> str:
    """Return an event as one line for a person."""
    when = clock.local(event["timestamp"], zone, "seconds")
    labels = [f"{name}={event[name]}" for name in _LABELS if name in event]
    details = " ".join([*_amounts(event), *labels])
    return printable(f"{event['id']}  {when}  {event['event']:<15}  {event['change']}: {details}")


def _amounts(event: Event) -> list[str]:
    kind = event["event"]
    if kind in (events.RECORD, events.VOID):
        return [
            events.spend_of(event).summary(),
            *["(estimate)"] * bool(event.get("price_estimated")),
        ]
    if kind == events.ADOPTED:
        return [events.totals_of(event).summary()]
    if kind == events.POLICY_SET:
        counts = [f"{key}={event[key]}" for key in ("max_tokens", "max_tool_calls") if key in event]
        dollars = event.get("max_usd_nanos")
        return counts if dollars is None else [*counts, f"max_usd={format_usd(dollars)}"]
    return [str(event["message"])] if "message" in event else []
