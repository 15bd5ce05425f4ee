"""Turns OpenCode's record of a response or a tool call into an item, however it is kept."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from forge.core import clock
from forge.core.responses import Response, Usage
from forge.hosts.base import UNKNOWN_MODEL, Logged, tool_key, was_refused
from forge.hosts.costs import with_cost
from forge.hosts.identity import may_name_others
from forge.usage.counts import count

EPOCH = datetime.fromtimestamp(0, UTC)

_DAY_MILLISECONDS = 24 * 3600 * 1000
#: Messages from before this time, in February 2026, may give no total.
_TOTALS_FROM = 1_772_323_200_000


class Origin(NamedTuple):
    """Says whose a record is."""

    id: str
    session: str
    #: The session that a person started, and its folder.
    top: str
    folder: object

    def item(self, key: str, milliseconds: int, **fields: Any) -> Logged:
        """Return the item for one of its records."""
        spent_at = clock.stamp(EPOCH + timedelta(milliseconds=milliseconds))
        agent = None if self.session == self.top else self.session
        return Logged(key, spent_at, self.top, agent, folder=self.folder, **fields)


class Message(NamedTuple):
    """What the message that holds a record says of it."""

    model: object
    provider: object
    created: int
    completed: int | None

    def time_of(self, stored_at: int) -> int:
        """Return when a part was spent. Moving it into the database has stamped it anew."""
        if stored_at - self.created > _DAY_MILLISECONDS and not self.completed:
            return self.created
        return min(stored_at, self.completed or stored_at)


def response_in(origin: Origin, at: int, message: Message, tokens: Any, cost: object) -> Logged:
    """Return the item for the response that some figures describe."""
    model, provider = (name if isinstance(name, str) else None for name in message[:2])
    cache, reasoning = tokens.get("cache") or {}, count(tokens, "reasoning")
    usage = Usage(
        count(tokens, "input"), count(tokens, "output"), count(cache, "read"), count(cache, "write")
    )
    # Early versions left reasoning inside the output, as every provider but Google gives it.
    if "total" in tokens:
        is_inside = usage.tokens() == tokens["total"]
    else:
        is_inside = message.created < _TOTALS_FROM and "gemini" not in (model or "")
    is_inside &= 0 < reasoning <= usage.output_tokens
    if reasoning and not is_inside:
        usage = usage._replace(output_tokens=usage.output_tokens + reasoning)
    response = with_cost(Response(model or UNKNOWN_MODEL, usage, provider=provider), cost)
    if is_inside and response.reported_usd_nanos:  # Those versions charged for it a second time.
        response = response._replace(reported_as="too high")
    return origin.item(origin.id, at, response=response, final=True)


def call_in(
    origin: Origin,
    at: int,
    tool: object,
    call_id: object,
    error: object,
    exit_code: object,
    output: object,
) -> Logged:
    """Return the item for a call that has ended. It has an `error` if the tool itself failed."""
    # A command that was ended for taking too long has no exit code.
    failed = error is not None or (tool in ("bash", "shell") and exit_code != 0)
    key = tool_key(str(call_id or origin.id))
    return origin.item(
        key,
        at,
        shares_key=may_name_others(key),
        tool=str(tool or "unknown"),
        ended=not (error and was_refused(error)),
        failed=failed,
        output=error or output,
    )
