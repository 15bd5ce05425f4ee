"""Reads Codex's rollouts, which hold a record of each response or, in older versions, totals."""

from collections.abc import Iterator
from pathlib import Path

from forge.core.responses import Response
from forge.hosts.base import UNKNOWN_MODEL, Logged, text_of
from forge.hosts.codex import plans, rollouts, totals
from forge.hosts.codex.rollouts import Thread, is_copy, thread_of
from forge.hosts.codex.tool_calls import REMEMBERED_IDS, tool_calls
from forge.hosts.costs import is_local
from forge.hosts.identity import RecentIds, fingerprint_of
from forge.hosts.logs import AFTER_GAP, NO_USAGE, UNMETERED, LogFormat, Row, State
from forge.usage.counts import cache_inside_input, openai_variant

_FIRST_WITH_RECORDS = [0, 177]
_CONTEXT_MARKS = (
    b'"session_meta"',
    b'"turn_context"',
    b'"thread_settings_applied"',
    b'"token_usage_record"',
    b'"total_token_usage"',
)


def parse(row: Row, state: State, path: Path) -> Iterator[Logged]:
    """Yield the response or the tool calls in one row, unless it is a copy of another thread's."""
    kind, payload = row.get("type"), row.get("payload")
    if not isinstance(payload, dict):
        if row.get("role") == "assistant":  # The first versions logged bare replies, and no usage.
            state.setdefault(UNMETERED, NO_USAGE)
        return
    if state.pop(AFTER_GAP, False):
        state.update(totals={}, is_copying=None)
    plans.take_row(row, state)
    if kind == "session_meta":
        _take_header(row, state)
        return
    _take_settings(kind, payload, state)
    thread = Thread(*state.get("thread", ()))
    item = Logged(
        key="",
        timestamp=row.get("timestamp"),
        session=thread.session,
        agent=thread.id if thread.is_subagent else None,
        copied=is_copy(row, thread, state),
        folder=thread.folder or state.get("folder"),
        branch=state.get("branch"),
    )
    if payload.get("type") == "token_count":
        yield from _response_in_totals(payload, item, state, path)
    elif item.copied:
        return
    elif kind == "token_usage_record":
        yield from _recorded_response(payload, item, state)
    else:
        _take_reply(payload, state)
        yield from tool_calls(row, item, state)


def _take_header(header: Row, state: State) -> None:
    """Remember a header. A fork or a subagent copies those of its ancestors after its own."""
    meta = header["payload"]
    state["family"] = text_of(meta, "forked_from_id") or text_of(meta, "id")
    if "thread" in state:
        return
    state["thread"] = list(thread_of(header))
    state.update(branch=text_of(meta.get("git"), "branch"), server=text_of(meta, "model_provider"))
    version = str(meta.get("cli_version")).split(".")[:2]
    if all(map(str.isdecimal, version)) and [*map(int, version)] >= _FIRST_WITH_RECORDS:
        state["has_records"] = True


def _take_settings(kind: object, payload: Row, state: State) -> None:
    """Remember the model, the service tier and the folder, if a row sets them."""
    if kind == "turn_context":
        state.update(model=text_of(payload, "model"), folder=text_of(payload, "cwd"))
        if "service_tier" in payload:
            state["tier"] = text_of(payload, "service_tier")
    elif payload.get("type") == "thread_settings_applied":
        settings = payload["thread_settings"]
        state["model"] = text_of(settings, "model") or state.get("model")
        state["tier"] = text_of(settings, "service_tier")


def _take_reply(payload: Row, state: State) -> None:
    """Remember what a reply adds to the usage that is logged after it."""
    kind = payload.get("type")
    if kind == "function_call" or payload.get("role") == "assistant":
        state.setdefault(UNMETERED, NO_USAGE)
    # OpenAI charges for a search, but not for opening a page or looking within it.
    is_search = kind == "web_search_call" and payload.get("status") != "failed"
    if is_search and text_of(payload.get("action"), "type") not in ("open_page", "find_in_page"):
        state["searches"] = state.get("searches", 0) + 1


def _recorded_response(record: Row, item: Logged, state: State) -> Iterator[Logged]:
    """Yield the response in a usage record."""
    state["has_records"] = True
    counts = totals.counts_of(record["usage"])
    key = str(record.get("response_id") or "response")
    response, is_own = _response(record, counts, state), item.copied is False
    item = item._replace(key=key, response=response, final=True, may_share_key=is_own)
    content = counts, record.get("thread_token_usage") or item.timestamp
    item, repeated = RecentIds(state.setdefault("response_ids", {}), REMEMBERED_IDS).identify(
        item, fingerprint_of(content, key), has_own_time=is_own
    )
    if not repeated:
        yield item


def _response_in_totals(payload: Row, item: Logged, state: State, path: Path) -> Iterator[Logged]:
    """Yield the response by which a running total has grown."""
    info = payload.get("info")
    if state.get("has_records") or not info or not info.get("total_token_usage"):
        return
    total, last = totals.counts_of(info["total_token_usage"]), info.get("last_token_usage")
    last_counts = totals.counts_of(last) if last else None
    counts = totals.growth(total, last_counts, state.setdefault("totals", {}))
    if counts and not item.copied:
        # There is no response id. With this key, even a copy that nothing marks counts once.
        key = f"{state.get('family') or path.stem}:{'/'.join(map(str, total))}"
        yield item._replace(key=key, response=_response(payload, counts, state))


def _response(payload: Row, counts: totals.Counts, state: State) -> Response:
    model = text_of(payload, "model") or state.get("model") or UNKNOWN_MODEL
    usage, server = cache_inside_input(*counts), state.get("server")
    if any(usage):
        state[UNMETERED] = None
    if searches := state.pop("searches", 0):
        usage = usage._replace(web_searches=searches)
    cost = 0 if server and is_local(server, model) else None
    return Response(model, usage, openai_variant(state.get("tier")), reported_usd_nanos=cost)


# A subagent's log has no telling name, but its own hooks name it.
FORMAT = LogFormat(
    parse,
    usual_places=rollouts.usual_places,
    patterns=rollouts.PATTERNS,
    searched=rollouts.later_logs,
    context_marks=_CONTEXT_MARKS,
    compression=rollouts.ZSTANDARD,
)
USAGE = plans.RolloutsWithPlan(FORMAT)
