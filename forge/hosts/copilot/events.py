"""Reads Copilot's logs, for past tool calls and for the usage of versions that kept no table of it.

Those versions log their usage only at the end of each run, as a sum for each model.
"""

from collections.abc import Iterator
from functools import lru_cache
from operator import ge, sub
from pathlib import Path

from forge.core import clock
from forge.core.responses import Response, Usage
from forge.hosts import databases
from forge.hosts.base import Logged, text_of, tool_key
from forge.hosts.copilot.protocol import DATABASE, HOST, USAGE_TABLE
from forge.hosts.logs import UNMETERED, LogFiles, LogFormat, Row, State
from forge.tail import version_of
from forge.usage.counts import cache_inside_input, count

LOG = "events.jsonl"

#: GitHub bills in AI credits, and one credit is a cent.
_CREDITS_PER_DOLLAR = 100
_TOKENS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
_RUN_EVENTS = ("assistant.message", "session.resume", "session.shutdown")
_MAX_PASSES = 10_000
_NEVER_ENDED = "has replies whose usage Copilot never logged, because it did not shut down"
_NO_DATABASE = f"has its usage in a {DATABASE} that is not here. Import Copilot's whole folder"


def billed_nanos(nano_credits: int) -> int | None:
    """Return what GitHub has billed. With the person's own key, no cost is recorded."""
    return -(-nano_credits // _CREDITS_PER_DOLLAR) or None


def database_of(log: Path) -> Path:
    """Return where the database is that belongs to a session's log."""
    return log.absolute().parent.parent.parent / DATABASE


def first_stored_at(log: Path, session: object) -> str | None:
    """Return the time from which the database has a session's usage, if it has any."""
    path = database_of(log)
    if not path.is_file():
        return None
    versions = tuple(version_of(each) for each in (path, Path(f"{path}-wal")) if each.exists())
    return clock.restamp(_first_rows(path, versions).get(session))


@lru_cache(maxsize=1)
def _first_rows(path: Path, versions: tuple[str, ...]) -> dict[object, object]:
    with databases.opened(path, HOST.title) as database:
        if not databases.has_table(database, USAGE_TABLE):
            return {}
        query = f"SELECT session_id, min(created_at) FROM {USAGE_TABLE} GROUP BY session_id"
        return dict(database.execute(query).fetchall())


def parse(row: Row, state: State, path: Path) -> Iterator[Logged]:
    """Yield the tool call or the sums of usage in one row, unless a fork has copied it."""
    kind, data = row["type"], row.get("data")
    is_own = state.get("payer") in (None, state.get("session"))
    if kind == "session.start":
        folder, branch = (text_of(row["data"].get("context"), name) for name in ("cwd", "branch"))
        state.update(session=text_of(data, "sessionId"), folder=folder, branch=branch)
        state["stored_from"] = first_stored_at(path, state["session"])
    elif kind == "session.usage_record" and not row.get("agentId"):
        # The calls that follow, a subagent's too, belong to the session that paid for this.
        state["payer"] = text_of(row["data"]["usage"].get("accounting"), "sourceSessionId")
        state["has_records"] = True
        if not state.get("stored_from") and state["payer"] in (None, state.get("session")):
            state[UNMETERED] = _NO_DATABASE
    elif kind == "tool.execution_start" and is_own:
        # A gateway may repeat its call ids, but Copilot makes a row's id itself.
        tool = text_of(data, "toolName") or "unknown"
        yield _item(tool_key(row["id"]), row, state)._replace(tool=tool)
    elif not state.get("has_records"):
        yield from _take_run(row, state)


def _take_run(row: Row, state: State) -> Iterator[Logged]:
    """Follow the runs that the database does not have, and yield the usage of one that ends."""
    kind, stored_from = row["type"], state.get("stored_from")
    if kind not in _RUN_EVENTS or (
        stored_from and (clock.restamp(row["timestamp"]) or "") >= stored_from
    ):
        return
    if kind == "assistant.message":
        state["replies"] = state.get("replies", 0) + 1
    elif kind == "session.resume":
        state["has_lost_run"] = state.get("has_lost_run") or bool(state.pop("replies", 0))
    elif sums := list(_sums(row, state)):
        state["replies"] = 0
        yield from sums
    state[UNMETERED] = _NEVER_ENDED if state.get("replies") or state.get("has_lost_run") else None


def _item(key: str, row: Row, state: State) -> Logged:
    where = row.get("timestamp"), state.get("session"), text_of(row, "agentId")
    return Logged(key, *where, folder=state.get("folder"), branch=state.get("branch"))


def _sums(row: Row, state: State) -> Iterator[Logged]:
    """Yield what a run has used of each model. Later versions add in the runs before it."""
    now = {model: _figures(each) for model, each in row["data"]["modelMetrics"].items()}
    before, state["sums"] = state.get("sums", {}), now
    asked, asked_before = (sum(each[0] for each in sums.values()) for sums in (now, before))
    has_grown = all(model in now and all(map(ge, now[model], before[model])) for model in before)
    # The run's replies show about how many of the requests are its own.
    adds_in = has_grown and asked - state.get("replies", 0) > asked_before / 2
    for model, figures in now.items():
        earlier = before.get(model) if adds_in else None
        requests, billed, *tokens = map(sub, figures, earlier) if earlier else figures
        usage = cache_inside_input(*tokens)
        passes = tuple((model, each) for each in _even_shares(usage, requests))
        response = Response(model, usage, passes=passes, reported_usd_nanos=billed_nanos(billed))
        yield _item(f"{row['id']}:{model}", row, state)._replace(response=response, final=True)


def _figures(metrics: Row) -> list[int]:
    tokens = (count(metrics["usage"], name) for name in _TOKENS)
    return [count(metrics.get("requests") or {}, "count"), count(metrics, "totalNanoAiu"), *tokens]


def _even_shares(usage: Usage, requests: int) -> list[Usage]:
    """Split a sum into its requests, so that it is not priced as one very long prompt."""
    number = min(requests, _MAX_PASSES)
    return [Usage(*((kind + at) // number for kind in usage)) for at in range(number)]


LOGS = LogFiles(LogFormat(parse, lambda context: ()))
