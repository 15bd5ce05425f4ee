"""Claude Code's transcripts. A response has a row for each content block, all with its usage."""

from collections.abc import Iterator
from pathlib import Path

from forge.hosts.logs import LogFormat, Row, State
from forge.hosts.usage import UNKNOWN_MODEL, Logged, tool_key
from forge.pricing.usage import anthropic_response

_PATTERNS = ("*.jsonl", "*.jsonl.record")


def parse(row: Row, state: State, path: Path) -> Iterator[Logged]:
    """Yield the response and the tool calls in one row."""
    kind = row.get("type")
    if kind == "assistant":
        message = row["message"]
        agent = row.get("agentId") or ("subagent" if row.get("isSidechain") else None)
        where = row.get("timestamp"), row.get("sessionId"), agent
        copied = _is_copy(row, state)
        if figures := message.get("usage"):
            key = message.get("id") or row.get("requestId") or row["uuid"]
            if state.get("last") != [key, figures]:  # most rows only repeat the one before
                state["model"] = model = message.get("model") or UNKNOWN_MODEL
                yield Logged(key, *where, anthropic_response(model, figures), None, copied)
                state["last"] = [key, figures]
        content = message.get("content")
        for block in content if isinstance(content, list) else ():
            if block.get("type") == "tool_use" and (call_id := block.get("id")):
                yield Logged(
                    tool_key(call_id), *where, None, block.get("name") or "unknown", copied
                )
    elif kind == "attachment" and isinstance(attachment := row.get("attachment"), dict):
        # Compaction's own request: one row says what was sent, and a later one what came.
        if isinstance(sent := attachment.get("sent"), dict):
            state["model"] = sent.get("model")
        if isinstance(came := attachment.get("came"), dict) and came.get("usage"):
            response = anthropic_response(state.get("model") or UNKNOWN_MODEL, came["usage"])
            key = came.get("requestId") or row["uuid"]
            yield Logged(key, row.get("timestamp"), row.get("sessionId"), None, response)


def _is_copy(row: Row, state: State) -> bool | None:
    """Return whether a fork copied a row. Recent versions name the first session on copies."""
    if (first_session := row.get("requestSessionId")) and first_session != row.get("sessionId"):
        state["marks_copies"] = True
        return True
    return False if "marks_copies" in state else None


def related(main_log: Path, session: str) -> list[Path]:
    """Return the logs of a session's subagents and compactions."""
    folder = main_log.parent / main_log.stem / "subagents"
    return [path for path in folder.rglob("*.jsonl*") if path.suffix in (".jsonl", ".record")]


FORMAT = LogFormat(parse, related, _PATTERNS)
