"""Reads Claude Code's transcripts. A response has a row for each content block, with its usage."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from forge.core.context import Context
from forge.core.keys import looks_unique
from forge.core.responses import Usage
from forge.core.spend import same_prompt
from forge.hosts.claude.host import user_folder
from forge.hosts.logs import LogFormat, Row, State
from forge.hosts.usage import UNKNOWN_MODEL, Logged, tool_key
from forge.pricing.usage import anthropic_response

_PATTERNS = ("*.jsonl", "*.jsonl.record")
#: This many recent ids are kept, to notice when a gateway uses one again.
_REMEMBERED_IDS = 16

#: The fields of `Logged` that all the items in a row share.
_Origin = dict[str, Any]


class _Seen(NamedTuple):
    """What is known of the latest response that had some id. The state holds it as a list."""

    #: The time of its first row, which a fork's copy has too.
    timestamp: object
    shares_key: bool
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
            "session": row.get("sessionId"),
            "agent": agent,
            "copied": _is_copy(row, state),
            "folder": row.get("cwd"),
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
    if not message.get("usage"):
        return
    state["model"] = model = message.get("model") or UNKNOWN_MODEL
    key = str(message.get("id") or row.get("requestId") or row["uuid"])
    fallbacks = _fallback_blocks(key, message, state)
    response = anthropic_response(model, message["usage"], fallbacks, message.get("stop_details"))
    if not any(response.usage):
        return
    recent = state.setdefault("responses", {})
    before = _Seen(*recent[key]) if key in recent else None
    now = _Seen(
        timestamp=row.get("timestamp"),
        shares_key="uuid" in row and (before is not None or not looks_unique(key)),
        row_id=row.get("uuid"),
        request=row.get("requestId"),
        block=row.get("apiBlockIndex"),
        stop_reason=message.get("stop_reason"),
        usage=list(response.usage),
        user_rows=state.get("user_rows", 0),
    )
    repeats = False
    if before and not _is_another_response(before, now):
        now = now._replace(timestamp=before.timestamp, shares_key=before.shares_key)
        repeats = (now.usage, now.stop_reason) == (before.usage, before.stop_reason)
        repeats = repeats and not response.passes
    _remember(recent, key, now)
    if not repeats:
        final = now.stop_reason is not None
        yield Logged(
            key, now.timestamp, response=response, shares_key=now.shares_key, final=final, **origin
        )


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


def _is_another_response(before: _Seen, now: _Seen) -> bool:
    """Return whether a row begins a new response, although it has the id of an earlier one."""
    if now.row_id == before.row_id:
        return False
    if now.request and before.request and now.request != before.request:
        return True
    if type(now.block) is int and type(before.block) is int:
        return now.block <= before.block
    # Tool results can lie between the rows of one response, but then its prompt stays the same.
    is_same_prompt = same_prompt(Usage(*now.usage), Usage(*before.usage))
    had_ended = before.stop_reason not in (None, "tool_use")
    return now.user_rows > before.user_rows and (had_ended or not is_same_prompt)


def _tool_calls(row: Row, origin: _Origin, state: State) -> Iterator[Logged]:
    recent = state.setdefault("calls", {})
    for block in _blocks(row["message"]):
        if block.get("type") == "tool_use" and block.get("id"):
            key, row_id = tool_key(block["id"]), row.get("uuid")
            reused = recent.get(key, row_id) != row_id
            _remember(recent, key, row_id)
            shares_key = row_id is not None and (reused or not looks_unique(key))
            tool = block.get("name") or "unknown"
            yield Logged(key, row.get("timestamp"), tool=tool, shares_key=shares_key, **origin)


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
        yield Logged(key, *where, response, shares_key=not looks_unique(key), folder=row.get("cwd"))


def _is_copy(row: Row, state: State) -> bool | None:
    """Return whether a fork copied a row. Recent versions name the first session on copies."""
    first_session = row.get("requestSessionId")
    if first_session and first_session != row.get("sessionId"):
        state["marks_copies"] = True
        return True
    return False if "marks_copies" in state else None


def _remember(recent: dict[str, object], key: str, value: object) -> None:
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > _REMEMBERED_IDS:
        del recent[next(iter(recent))]


def _usual_places(context: Context) -> list[Path]:
    return [user_folder(context) / "projects"]


FORMAT = LogFormat(parse, related, _usual_places, _PATTERNS)
