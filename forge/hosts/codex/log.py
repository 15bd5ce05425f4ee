"""Codex's rollout logs: a record for each response or, in older versions, running totals."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from forge.core.responses import Response
from forge.core.text import parse_json
from forge.hosts.codex.app_server import codex_home
from forge.hosts.logs import MAX_LINE_BYTES, LogFormat, Row, State, was_refused
from forge.hosts.usage import UNKNOWN_MODEL, Logged, tool_key
from forge.pricing.usage import cache_inside_input, count, openai_variant

_KINDS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_CALL_TYPES = ("function_call", "custom_tool_call", "local_shell_call")
_OUTPUT_TYPES = ("function_call_output", "custom_tool_call_output")
_FIRST_WITH_RECORDS = [0, 177]


def parse(row: Row, state: State, path: Path) -> Iterator[Logged]:
    """Yield the response or the tool call in one row."""
    kind, payload = row.get("type"), row.get("payload")
    if not isinstance(payload, dict):
        return
    key, counts, tool, ended = None, None, None, False
    if kind == "session_meta":
        _start(payload, state)
    elif kind == "turn_context":
        state["model"] = payload.get("model")
        state["tier"] = payload.get("service_tier", state.get("tier"))
    elif kind == "token_usage_record":
        state["has_records"] = True
        key, counts = payload["response_id"], _counts(payload["usage"])
    elif payload.get("type") == "thread_settings_applied":
        state["tier"] = payload["thread_settings"].get("service_tier")
    elif payload.get("type") == "token_count" and payload.get("info"):
        key, counts = _growth_of_totals(payload["info"], state, path)
    elif ended := payload.get("type") in _OUTPUT_TYPES:
        key, tool = _ended_call(payload, state)
    else:
        key, tool = _tool_call(payload, state)
    where = row.get("timestamp"), state.get("session"), state.get("agent")
    if key and counts:
        model = payload.get("model") or state.get("model") or UNKNOWN_MODEL
        variant = openai_variant(state.get("tier"))
        yield Logged(key, *where, Response(model, cache_inside_input(*counts), variant))
    elif key and tool:
        yield Logged(tool_key(key), *where, tool=tool, ended=ended)


def _start(meta: Row, state: State) -> None:
    # A fork or a subagent copies its ancestors' headers after its own; the last is the eldest.
    state["family"] = meta.get("forked_from_id") or meta.get("id")
    if "session" in state:
        return
    state["session"] = meta.get("session_id") or meta.get("id")
    state["forked"] = bool(meta.get("forked_from_id"))
    if isinstance(source := meta.get("source"), dict) and "subagent" in source:
        state["agent"] = meta.get("id")
    version = str(meta.get("cli_version")).split(".")[:2]
    if all(map(str.isdecimal, version)) and [*map(int, version)] >= _FIRST_WITH_RECORDS:
        state["has_records"] = True


def _growth_of_totals(info: Row, state: State, path: Path) -> tuple[str | None, list[int] | None]:
    """Totals repeat, and `last_token_usage` may be a mere estimate, so only differences count."""
    if state.get("has_records") or not info.get("total_token_usage"):
        return None, None
    totals, before = _counts(info["total_token_usage"]), state.get("totals")
    state["totals"] = totals
    if before and all(map(int.__ge__, totals, before)):
        growth = [*map(int.__sub__, totals, before)]
    elif (before or state.get("forked")) and info.get("last_token_usage"):
        growth = _counts(info["last_token_usage"])  # the counters restarted, or were inherited
    else:
        growth = totals
    # There is no response id, but a fork replays its family's totals exactly.
    return f"{state.get('family') or path.stem}:{'/'.join(map(str, totals))}", growth


def _tool_call(payload: Row, state: State) -> tuple[str | None, str | None]:
    """The calls that fire hooks: not the JavaScript `exec` wrapper, but each call inside it."""
    kind = payload.get("type")
    if kind in _CALL_TYPES and payload.get("name") != "exec":
        name, call_id = payload.get("name"), payload.get("call_id")
        name = "Bash" if name in (None, "exec_command", "shell") else name
        state.setdefault("calls", {})[str(call_id)] = name
        return call_id, name
    if kind == "item_completed" and str((item := payload["item"]).get("id")).startswith("exec-"):
        return item["id"], "Bash" if item["type"] == "CommandExecution" else item["type"]
    return None, None


def _ended_call(output: Row, state: State) -> tuple[str | None, str | None]:
    name = state.get("calls", {}).pop(str(output.get("call_id")), None)
    # A subagent's log starts with copies of its parent's rows, whose ids sort by time.
    copied = state.get("agent") and str(output.get("id")).partition("_")[2] < state["agent"]
    return (
        (None, None)
        if copied or was_refused(output.get("output"))
        else (output.get("call_id"), name)
    )


def _counts(figures: Row) -> list[int]:
    return [count(figures, kind) for kind in _KINDS]


def _subagent_logs(main_log: Path) -> list[Path]:
    """Those whose header names this log's session. Folders go by day: YYYY/MM/DD."""
    thread, session = _identity(main_log)
    if not thread or thread != session:
        return []
    folder = main_log.parent
    by_day = re.search(r"/\d{4}/\d\d/\d\d$", folder.as_posix())
    nearby = folder.parents[2].glob("*/*/*/*.jsonl") if by_day else folder.glob("*.jsonl")
    return [log for log in nearby if log.name > main_log.name and _identity(log)[1] == session]


@cache
def _identity(log: Path) -> tuple[object, object]:
    with (
        suppress(OSError, ValueError, TypeError, LookupError, RecursionError),
        open(log, "rb") as file,
    ):
        meta = parse_json(file.readline(MAX_LINE_BYTES))["payload"]
        return meta["id"], meta["session_id"]
    return None, None


# A subagent's log has no telling name, but its own hooks name it.
FORMAT = LogFormat(
    parse,
    related=lambda main_log, session: (),
    usual_places=lambda context: [codex_home(context) / "sessions"],
    searched=_subagent_logs,
)
