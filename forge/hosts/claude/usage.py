"""Reads Claude Code's transcripts. A response has a row for each content block, with its usage."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from forge.core.context import Context
from forge.core.plans import PlanWindow, windows_text
from forge.core.responses import Usage
from forge.core.spend import same_prompt
from forge.hosts.base import (
    BAD_ROW,
    UNKNOWN_MODEL,
    Baseline,
    Cursor,
    HookCall,
    Logged,
    Reading,
    tool_key,
)
from forge.hosts.claude.protocol import PLAN_VARIABLE, user_folder
from forge.hosts.identity import RecentIds, Sighting, marked
from forge.hosts.logs import NO_USAGE, UNMETERED, LogFiles, LogFormat, Row, State
from forge.usage.counts import anthropic_response

_ANTHROPICS_REQUEST = re.compile(r"req_01\w{22}")
_PATTERNS = ("*.jsonl", "*.jsonl.record")
#: This many recent ids are kept, to notice when a gateway uses one again.
_REMEMBERED_IDS = 16
_PLAN_WINDOWS = {"five_hour": timedelta(hours=5), "seven_day": timedelta(days=7)}

#: The fields of `Logged` that all the items in a row share.
_Origin = dict[str, Any]


class _Fingerprint(NamedTuple):
    """What tells whether two rows with one id belong to one response."""

    row_id: object
    request: object
    block: object
    stop_reason: object
    usage: list[int]
    #: How many user rows the log had by then.
    user_rows: int


def parse(row: Row, state: State, path: Path) -> Iterator[Logged]:
    """Yield the response and the tool calls in one row."""
    kind = row.get("type")
    if kind == "assistant":
        agent = row.get("agentId") or ("subagent" if row.get("isSidechain") else None)
        origin = {
            "timestamp": row.get("timestamp"),
            "session": row.get("sessionId"),
            "agent": agent,
            "copied": _is_copy(row, state),
            "folder": row.get("cwd"),
            "branch": row.get("gitBranch"),
        }
        yield from _response(row, origin, state)
        yield from _tool_calls(row, origin, state)
    elif kind == "user":
        state["user_rows"] = state.get("user_rows", 0) + 1
    elif kind == "attachment":
        yield from _compaction(row, state)


def related(main_log: Path, session: str) -> list[Path]:
    """Return the logs of a session's subagents and compactions."""
    folder = main_log.parent / main_log.stem / "subagents"
    return [path for path in folder.rglob("*.jsonl*") if path.suffix in (".jsonl", ".record")]


def _response(row: Row, origin: _Origin, state: State) -> Iterator[Logged]:
    message = row["message"]
    if message.get("model") != "<synthetic>":  # Claude Code's own messages cost nothing.
        state.setdefault(UNMETERED, NO_USAGE)
    if not message.get("usage"):
        return
    state["model"] = model = message.get("model") or UNKNOWN_MODEL
    key = str(message.get("id") or row.get("requestId") or row["uuid"])
    fallbacks = _fallback_blocks(key, message, state)
    response = anthropic_response(model, message["usage"], fallbacks, message.get("stop_details"))
    if not any(response.usage):
        return
    state[UNMETERED], stop_reason = None, message.get("stop_reason")
    place = row.get("uuid"), row.get("requestId"), row.get("apiBlockIndex")
    now = _Fingerprint(*place, stop_reason, list(response.usage), state.get("user_rows", 0))
    # Anthropic itself never repeats an id, and the Agent SDK's forks may change a row's time.
    is_direct = _ANTHROPICS_REQUEST.fullmatch(str(row.get("requestId")))
    may_share = not is_direct and "uuid" in row and "forkedFrom" not in row
    item = Logged(
        key, response=response, final=stop_reason is not None, may_share_key=may_share, **origin
    )
    item, repeated = _recent_responses(state).identify(
        item, now, has_own_time="uuid" in row, is_same=_is_same_response
    )
    before = repeated and _Fingerprint(*repeated)
    if (
        not before
        or (before.usage, before.stop_reason) != (now.usage, stop_reason)
        or response.passes
    ):
        yield item


def _recent_responses(state: State) -> RecentIds:
    recent = RecentIds(state.setdefault("response_ids", {}), _REMEMBERED_IDS)
    # A session that began under version 0.2 has them in another form.
    for key, (timestamp, shares_key, *fingerprint) in state.pop("responses", {}).items():
        recent.put(key, Sighting(fingerprint, timestamp, shares_key=shares_key))
    return recent


def _fallback_blocks(key: str, message: Row, state: State) -> list[Row]:
    """Return the blocks that say why a model was given up. They lie in rows of their own."""
    owner, blocks = state.get("fallbacks", (key, []))
    found = [block for block in _blocks(message) if block.get("type") == "fallback"]
    blocks = [*blocks, *found] if owner == key else found
    state["fallbacks"] = key, blocks
    return blocks


def _blocks(message: Row) -> list[Row]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def _is_same_response(earlier: list[Any], now: _Fingerprint) -> bool:
    """Return whether a row carries on the response that last had its id, or begins another."""
    before = _Fingerprint(*earlier)
    if now.row_id == before.row_id:
        return True
    if now.request and before.request and now.request != before.request:
        return False
    if type(now.block) is int and type(before.block) is int:
        return now.block > before.block
    # Tool results can lie between the rows of one response, but then its prompt stays the same.
    is_same_prompt = same_prompt(Usage(*now.usage), Usage(*before.usage))
    is_open = before.stop_reason in (None, "tool_use")
    return now.user_rows <= before.user_rows or (is_open and is_same_prompt)


def _tool_calls(row: Row, origin: _Origin, state: State) -> Iterator[Logged]:
    for block in _blocks(row["message"]):
        if block.get("type") == "tool_use" and block.get("id"):
            call = Logged(tool_key(block["id"]), tool=block.get("name") or "unknown", **origin)
            recent = RecentIds(state.setdefault("call_ids", {}), _REMEMBERED_IDS)
            yield recent.identify(call, row.get("uuid") or "", has_own_time="uuid" in row)[0]


def _compaction(row: Row, state: State) -> Iterator[Logged]:
    """Yield compaction's own request. One row says what was sent, and a later one what came."""
    attachment = row.get("attachment")
    if not isinstance(attachment, dict):
        return
    sent, came = attachment.get("sent"), attachment.get("came")
    if isinstance(sent, dict):
        state["model"] = sent.get("model")
    if isinstance(came, dict) and came.get("usage"):
        response = anthropic_response(state.get("model") or UNKNOWN_MODEL, came["usage"])
        key = str(came.get("requestId") or row["uuid"])
        where = row.get("timestamp"), row.get("sessionId"), None
        yield marked(Logged(key, *where, response, folder=row.get("cwd")))


def _is_copy(row: Row, state: State) -> bool | None:
    """Return whether a fork copied a row. Recent versions name the first session on copies."""
    first_session = row.get("requestSessionId")
    if first_session and first_session != row.get("sessionId"):
        state["marks_copies"] = True
        return True
    return False if "marks_copies" in state else None


def _usual_places(context: Context) -> list[Path]:
    return [user_folder(context) / "projects"]


class _Transcripts(LogFiles):
    """Reads the transcripts, and what the mod has heard of a subscription."""

    def read(self, call: HookCall, baseline: Baseline, cursor: Cursor, context: Context) -> Reading:
        """Return what is new. Only a hook inherits the mod's variable from the host."""
        reading = super().read(call, baseline, cursor, context)
        return (
            reading._replace(plan=_plan_windows(call.session, context)) if call.event else reading
        )


def _plan_windows(session: str, context: Context) -> str:
    """With an API key, the host reports no window, whatever headers it gets."""
    with suppress(*BAD_ROW):
        said = json.loads(context.env[PLAN_VARIABLE])
        windows = (
            PlanWindow.reported(
                length, each["percentUsed"], datetime.fromisoformat(each["resetsAt"])
            )
            for each in said["limits"]
            if (length := _PLAN_WINDOWS.get(each["kind"]))
        )
        # An agent that this one starts inherits the variable, and may pay in another way.
        return windows_text(windows) if said["session"] == session else ""
    return ""


USAGE = _Transcripts(LogFormat(parse, _usual_places, related, _PATTERNS))
