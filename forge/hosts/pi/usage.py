"""Reads pi's sessions, from their logs or from the rows that the extension sends in their place."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from forge.core import clock
from forge.core.context import Context
from forge.core.responses import Response, Usage, total_usage
from forge.hosts.base import (
    BAD_ROW,
    UNKNOWN_MODEL,
    Baseline,
    Cursor,
    HookCall,
    Logged,
    Reading,
    checked,
    text_of,
    tool_key,
    was_refused,
)
from forge.hosts.costs import with_cost
from forge.hosts.identity import marked, remember
from forge.hosts.logs import NO_USAGE, UNMETERED, LogFiles, LogFormat, LogReader, Row, State
from forge.hosts.pi.children import MAX_CHILDREN, adding_up_to, logs_of_children
from forge.hosts.pi.protocol import named_folder, user_folder
from forge.tail import version_of
from forge.usage.counts import count

_WARMING = "cache_warm"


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
        children = dict(cursor.get("children", {}))
        return reading._replace(
            items=list(_without_reports_of(children, reading.items, call.agent)),
            cursor={**reading.cursor, "rows_read": rows_read, "children": children},
        )


def _without_reports_of(
    children: dict[str, Usage], items: Iterable[Logged], caller: str | None
) -> Iterator[Logged]:
    """Add up what each child with no log has sent, and leave out the reports of those sums."""
    for item in items:
        usage = item.response.usage if item.response else Usage()
        if caller and item.agent == caller:
            total = total_usage((Usage(*children.get(caller, ())), usage))
            remember(children, caller, total, MAX_CHILDREN)
        reported = adding_up_to(usage, children) if item.tool and any(usage) else []
        if reported and item.agent not in reported:
            for child in reported:
                del children[child]
        else:
            yield item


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
    if fields.get("role") == "assistant":
        state["asked_at"] = spent_at
        if fields.get("stopReason") not in ("aborted", "error"):
            state.setdefault(UNMETERED, NO_USAGE)
    if fields.get("usage"):
        response = _response(fields, state)
        spent = item._replace(response=response, final=True)
        if any(response.usage):
            state[UNMETERED] = None
        if fields.get("role") == "toolResult" or (kind == "usage" and row.get("kind") != _WARMING):
            yield from _logged_by_children(spent, state, path) or [spent._replace(tool="extension")]
        else:
            yield spent
    if fields.get("role") == "toolResult":
        key, failed = tool_key(fields["toolCallId"] or key), bool(fields.get("isError"))
        tool, output = text_of(fields, "toolName") or "unknown", fields.get("content")
        ended = not (failed and was_refused(output))
        yield marked(item._replace(key=key, tool=tool, ended=ended, failed=failed, output=output))


def _logged_by_children(report: Logged, state: State, path: Path) -> list[Logged]:
    """Return the responses that a report sums up, if they are in the logs of child processes."""
    if not (path.name and report.response):
        return []
    logs = logs_of_children(path, state.get("asked_at") or "", str(report.timestamp))
    totals = {log: _total_of(log, version_of(log)) for log in logs}
    reported = adding_up_to(report.response.usage, {k: v for k, v in totals.items() if any(v)})
    items = (item for log in reported for item in _responses_in(log))
    return [item._replace(session=report.session, agent=item.session) for item in items]


@lru_cache(maxsize=MAX_CHILDREN)
def _total_of(log: Path, version: str) -> Usage:
    return total_usage(item.response.usage for item in _responses_in(log) if item.response)


def _responses_in(log: Path) -> Iterator[Logged]:
    return (item for _, item in LogReader(_FORMAT, log).read(finished=True) if item.response)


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
    response = Response(
        _model(fields) or state.get("model") or UNKNOWN_MODEL,
        usage._replace(cache_write_1h_tokens=long_writes),
        provider=text_of(fields, "provider") or state.get("provider"),
    )
    is_providers = cost.get("totalFromProvider") is True
    return with_cost(response, cost.get("total"), from_provider=is_providers)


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


_FORMAT = LogFormat(parse, _usual_places)
USAGE = PiUsage(_FORMAT)
