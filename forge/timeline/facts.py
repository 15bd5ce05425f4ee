"""The fields of an event that sums are worked out from, in a form that is quick to read."""

from typing import NamedTuple

from forge.core.events import Event


class Facts(NamedTuple):
    """Holds each field under its name in the event, or a default where the event has none."""

    event: str = ""
    change: str = ""
    actor: str = ""
    timestamp: str = ""
    spent_at: str = ""
    tokens: int = 0
    usd_nanos: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0
    #: This is None for an event that does not move a ledger.
    total_tokens: int | None = None
    total_usd_nanos: int = 0
    total_tool_calls: int = 0
    total_records: int = 0
    total_resets: int = 0
    status: str = "ok"
    closed: bool = False
    price_estimated: bool = False
    key: str | None = None
    logged_at: str | None = None
    session: str | None = None
    agent: str | None = None
    model: str | None = None
    tool: str | None = None
    host: str | None = None
    project: str | None = None
    store: str | None = None
    #: The event itself. Only that of a record may be missing.
    whole: Event | None = None


_NAMES, _DEFAULTS = Facts._fields[:-1], Facts()[:-1]


def facts_of(event: Event) -> Facts:
    """Return the facts of an event."""
    return Facts._make([*map(event.get, _NAMES, _DEFAULTS), event])
