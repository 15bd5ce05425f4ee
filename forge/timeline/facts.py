"""The fields of an event that sums are worked out from, in a form that is quick to read."""

from typing import NamedTuple

from forge.core.events import Event


class Facts(NamedTuple):
    """Holds each field under its name in the event, or a default where the event has none.

    The fields are in the order in which a record has them, which makes `quick_parsing` faster.
    """

    timestamp: str = ""
    event: str = ""
    change: str = ""
    tokens: int = 0
    usd_nanos: int = 0
    tool_calls: int = 0
    #: This is None for an event that does not move a ledger.
    total_tokens: int | None = None
    total_usd_nanos: int = 0
    total_tool_calls: int = 0
    total_records: int = 0
    total_resets: int = 0
    spent_at: str = ""
    status: str = "ok"
    actor: str = ""
    host: str | None = None
    key: str | None = None
    session: str | None = None
    agent: str | None = None
    tool: str | None = None
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0
    price_estimated: bool = False
    logged_at: str | None = None
    project: str | None = None
    store: str | None = None
    closed: bool = False
    #: The event itself. Only that of a record may be missing.
    whole: Event | None = None


_NAMES, _DEFAULTS = Facts._fields[:-1], Facts()[:-1]


def facts_of(event: Event) -> Facts:
    """Return the facts of an event."""
    return Facts._make([*map(event.get, _NAMES, _DEFAULTS), event])
