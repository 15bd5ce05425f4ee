"""Gemini CLI's chat logs. A message is written again each time its tool calls progress."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from forge import files
from forge.core import clock
from forge.core.context import Context
from forge.core.responses import Response
from forge.hosts.base import UNKNOWN_MODEL, Logged, call_signature, tool_key, was_refused
from forge.hosts.gemini.protocol import user_folder
from forge.hosts.logs import NO_USAGE, UNMETERED, LogFiles, LogFormat, Row, State
from forge.usage.counts import cache_inside_input, count

_MAX_PATH_BYTES = 64 * 1024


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
        yield from _message(row, state)


def _message(row: Row, state: State) -> Iterator[Logged]:
    """Yield the response and the tool calls of a message from the model.

    When a gateway uses a call's id again, Gemini writes the new call over the old one, in the old
    message. Such a call shows itself by being younger than a later message.
    """
    where = row.get("timestamp"), state.get("session"), state.get("agent")
    item = Logged("", *where, folder=state.get("folder"))
    written_at, calls = clock.restamp(item.timestamp) or "", row.get("toolCalls") or ()
    state["latest"] = latest = max(written_at, state.get("latest", ""))
    is_superseded = "" < written_at < latest
    reused = [
        is_superseded and (clock.restamp(call.get("timestamp")) or "") >= latest for call in calls
    ]
    figures = row.get("tokens")
    state.setdefault(UNMETERED, NO_USAGE)
    if figures and not any(reused):
        prompt = count(figures, "input") + count(figures, "tool")
        output = count(figures, "output") + count(figures, "thoughts")
        usage = cache_inside_input(prompt, output, count(figures, "cached"))
        if any(usage):
            state[UNMETERED] = None
        response = Response(row.get("model") or UNKNOWN_MODEL, usage)
        yield item._replace(key=row["id"], response=response)
    yield from _tool_calls(row, reused, item, state)


def _tool_calls(row: Row, reused: list[bool], item: Logged, state: State) -> Iterator[Logged]:
    """Yield a row's calls. Each is logged before its hook fires, so the hook can find its id."""
    waited, state["waiting"] = state.get("waiting", {}), {}
    keys = set()
    for number, call in enumerate(row.get("toolCalls") or ()):
        key, status = tool_key(f"{row['id']}:{call.get('id', number)}"), call.get("status")
        if key in keys:
            key = f"{key}#{number}"
        keys.add(key)
        if reused[number]:  # It is named after the latest message, which asked for it.
            key = f"{key}#{state['latest']}"
        if status == "scheduled":
            state["waiting"][key] = call_signature(call.get("name"), call.get("args"))
        yield item._replace(
            key=key,
            timestamp=state["latest"] if reused[number] else item.timestamp,
            tool=call.get("name") or "unknown",
            ended=status == "error" and key in waited and not was_refused(call.get("result")),
        )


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
            if content := files.read_bytes(parent / ".project_root", _MAX_PATH_BYTES):
                return os.fsdecode(content).strip()
    return None


def _usual_places(context: Context) -> list[Path]:
    return sorted(user_folder(context).glob("tmp/*/chats"))


USAGE = LogFiles(LogFormat(parse, _usual_places, related, ("*.jsonl", "session-*.json")))
