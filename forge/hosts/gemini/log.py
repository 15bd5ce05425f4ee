"""Gemini CLI's chat logs. A message is written again each time its tool calls progress."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from forge.core.context import Context
from forge.core.responses import Response
from forge.hosts.calls import call_signature
from forge.hosts.gemini.host import user_folder
from forge.hosts.logs import LogFormat, Row, State, was_refused
from forge.hosts.usage import UNKNOWN_MODEL, Logged, tool_key
from forge.pricing.usage import cache_inside_input, count


def parse(row: Row, state: State, path: Path) -> Iterator[Logged]:
    """Yield the response and the tool calls in one row."""
    if "sessionId" in row:  # This is the header or, in older versions, the whole chat.
        if row.get("kind") == "subagent":
            state.update(session=path.parent.name, agent=row["sessionId"])
        else:
            state["session"] = row["sessionId"]
        state["folder"] = _project_folder(path)
        for message in row.get("messages") or ():
            yield from parse(message, state, path)
    elif row.get("type") == "gemini":
        where = row.get("timestamp"), state.get("session"), state.get("agent")
        if figures := row.get("tokens"):
            prompt = count(figures, "input") + count(figures, "tool")
            output = count(figures, "output") + count(figures, "thoughts")
            usage = cache_inside_input(prompt, output, count(figures, "cached"))
            response = Response(row.get("model") or UNKNOWN_MODEL, usage)
            yield Logged(row["id"], *where, response, folder=state.get("folder"))
        yield from _tool_calls(row, state, where)


def _tool_calls(row: Row, state: State, where: tuple[object, object, object]) -> Iterator[Logged]:
    """Yield a row's calls. Each is logged before its hook fires, so the hook can find its id."""
    waited, state["waiting"] = state.get("waiting", {}), {}
    for number, call in enumerate(row.get("toolCalls") or ()):
        key, status = tool_key(f"{row['id']}:{call.get('id', number)}"), call.get("status")
        if status == "scheduled":
            state["waiting"][key] = call_signature(call.get("name"), call.get("args"))
        failed = status == "error" and key in waited and not was_refused(call.get("result"))
        tool = call.get("name") or "unknown"
        yield Logged(key, *where, tool=tool, ended=failed, folder=state.get("folder"))


def related(main_log: Path, session: str) -> list[Path]:
    """Return the logs of a session's subagents, which no hook names.

    The main log's name ends with the start of the session's id.
    """
    start = main_log.stem.rpartition("-")[2]
    folders = main_log.parent.iterdir() if main_log.parent.is_dir() else ()
    own = [f for f in folders if f.name == session or f.name.startswith(f"{start}-")]
    return [log for folder in own if folder.is_dir() for log in folder.rglob("*.jsonl")]


def _project_folder(log: Path) -> str | None:
    """Return the folder that a session worked in. Gemini notes it beside the `chats` folder."""
    for parent in list(log.parents)[:3]:
        with suppress(OSError):
            return os.fsdecode((parent / ".project_root").read_bytes()).strip()
    return None


def _usual_places(context: Context) -> list[Path]:
    return sorted(user_folder(context).glob("tmp/*/chats"))


FORMAT = LogFormat(parse, related, _usual_places, ("*.jsonl", "session-*.json"))
