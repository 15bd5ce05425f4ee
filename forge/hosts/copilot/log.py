"""Reads past tool calls from Copilot's logs, since its database holds only the responses."""

from collections.abc import Iterator
from pathlib import Path

from forge.hosts.calls import text_of
from forge.hosts.logs import LogFormat, Row, State
from forge.hosts.usage import Logged, tool_key


def parse(row: Row, state: State, path: Path) -> Iterator[Logged]:
    """Yield the tool call in one row, unless a fork has copied it."""
    kind, data = row["type"], row.get("data")
    if kind == "session.start":
        folder = text_of(row["data"].get("context"), "cwd")
        state.update(session=text_of(data, "sessionId"), folder=folder)
    elif kind == "session.usage_record" and not row.get("agentId"):
        # The calls that follow, a subagent's too, belong to the session that paid for this.
        state["payer"] = text_of(row["data"]["usage"].get("accounting"), "sourceSessionId")
    elif kind == "tool.execution_start" and state.get("payer") in (None, state.get("session")):
        # A gateway may repeat its call ids, but Copilot makes a row's id itself.
        where = row.get("timestamp"), state.get("session"), text_of(row, "agentId")
        tool = text_of(data, "toolName") or "unknown"
        yield Logged(tool_key(row["id"]), *where, tool=tool, folder=state.get("folder"))


FORMAT = LogFormat(parse, lambda log, session: (), lambda context: (), ("events.jsonl",))
