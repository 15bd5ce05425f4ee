"""Reads pi's sessions, from their logs or from the rows that the extension sends in their place."""

from collections.abc import Iterator
from pathlib import Path

from forge.core import clock
from forge.core.context import Context
from forge.core.responses import Response, Usage
from forge.hosts.base import (
    BAD_ROW,
    UNKNOWN_MODEL,
    Baseline,
    Cursor,
    HookCall,
    Logged,
    Reading,
    checked,
    host_cost,
    text_of,
    tool_key,
    was_refused,
)
from forge.hosts.identity import marked
from forge.hosts.logs import LogFiles, LogFormat, Row, State
from forge.hosts.pi.protocol import named_folder, user_folder
from forge.usage.counts import count


class PiUsage(LogFiles):
    """Reads a session's log. With `--no-session` there is none, and the message holds the rows."""

    def read(self, call: HookCall, baseline: Baseline, cursor: Cursor, context: Context) -> Reading:
        """Return what the log has gained, and the rows in the message that are new."""
        reading = super().read(call, baseline, cursor, context)
        rows, rows_read = call.payload.get("rows"), dict(cursor.get("rows_read", {}))
        if isinstance(rows, list):
            agent = call.agent or ""
            sent = _sent_items(rows, rows_read.get(agent, 0), context)
            new = [item for item in sent if str(item.timestamp) >= baseline.started_at]
            items = [*reading.items, *(item._replace(agent=call.agent) for item in new)]
            reading = reading._replace(items=items, reports_usage=True)
            rows_read[agent] = len(rows)
        return reading._replace(cursor={**reading.cursor, "rows_read": rows_read})


def parse(row: Row, state: State, path: Path) -> Iterator[Logged]:
    """Yield the response or the ended tool call in one row, unless a fork has copied it."""
    kind, spent_at = row["type"], clock.restamp(row.get("timestamp"))
    if kind == "session":
        forked_at = spent_at if row.get("parentSession") else None
        state.update(session=row["id"], folder=row.get("cwd"), forked_at=forked_at)
        return
    fields = row["message"] if kind == "message" else row
    if kind == "model_change" or fields.get("role") == "assistant":
        # The row of a compaction names no model, so it is priced as the one in use.
        state.update(model=_model(fields), provider=text_of(fields, "provider"))
    if spent_at and spent_at < (state.get("forked_at") or ""):
        return
    # A gateway may repeat its response ids, but pi makes a row's id itself.
    key = f"{row.get('id')}@{spent_at}"
    item = Logged(key, spent_at, state.get("session"), None, folder=state.get("folder"))
    if fields.get("usage"):
        yield item._replace(response=_response(fields, state), final=True)
    if fields.get("role") == "toolResult":
        key, failed = tool_key(fields["toolCallId"] or key), bool(fields.get("isError"))
        tool, output = text_of(fields, "toolName") or "unknown", fields.get("content")
        ended = not (failed and was_refused(output))
        yield marked(item._replace(key=key, tool=tool, ended=ended, failed=failed, output=output))


def _model(fields: Row) -> str | None:
    return (
        text_of(fields, "responseModel") or text_of(fields, "model") or text_of(fields, "modelId")
    )


def _response(fields: Row, state: State) -> Response:
    figures = fields["usage"]
    kinds = ("input", "output", "cacheRead", "cacheWrite")
    usage = Usage(*(count(figures, kind) for kind in kinds))
    long_writes = min(count(figures, "cacheWrite1h"), usage.cache_write_tokens)
    cost = figures.get("cost") or {}
    return Response(
        _model(fields) or state.get("model") or UNKNOWN_MODEL,
        usage._replace(cache_write_1h_tokens=long_writes),
        reported_usd_nanos=host_cost(
            cost.get("total"), from_provider=cost.get("totalFromProvider") is True
        ),
        provider=text_of(fields, "provider") or state.get("provider"),
    )


def _sent_items(rows: list[Row], already_read: int, context: Context) -> list[Logged]:
    items: list[Logged] = []
    state: State = {}
    for number, row in enumerate(rows):
        try:
            found = [*map(checked, parse(row, state, Path()))]
        except BAD_ROW:
            context.note("pi sent a damaged row of its session. Any spend there is not counted")
        else:
            items += found if number >= already_read else []
    return items


def _usual_places(context: Context) -> list[Path]:
    moved = named_folder("PI_CODING_AGENT_SESSION_DIR", context)
    return [user_folder(context) / "sessions", *([moved] if moved else [])]


USAGE = PiUsage(LogFormat(parse, _usual_places))
