"""Tells whose a Codex rollout is, and which of its rows are copies from an earlier thread."""

import re
from typing import NamedTuple

from forge.core import clock
from forge.hosts.calls import text_of
from forge.hosts.logs import Row, State

_TIME_ORDERED_ID = re.compile(r"([0-9a-f]{8}-[0-9a-f]{4})-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}$")


class Thread(NamedTuple):
    """What the first header of a rollout says. A parser's state holds it as a list."""

    id: str | None = None
    #: The thread that a person started, which hooks name as the session.
    session: str | None = None
    #: The thread that this one was forked or spawned from.
    parent: str | None = None
    is_subagent: bool = False
    folder: str | None = None
    started_at: str | None = None
    #: The ordinal of its first row that is no copy. Only recent versions give it.
    first_own_row: int | None = None


def thread_of(header: Row) -> Thread:
    """Return the thread that a `session_meta` row describes."""
    meta = header["payload"]
    thread, session, source = text_of(meta, "id"), text_of(meta, "session_id"), meta.get("source")
    is_subagent = isinstance(source, dict) and "subagent" in source
    spawner = None
    if is_subagent:
        origin = source["subagent"]
        spawn = origin.get("thread_spawn") if isinstance(origin, dict) else None
        spawner = text_of(spawn, "parent_thread_id") or text_of(meta, "parent_thread_id")
    if session in (None, thread):  # Older subagents do not name the session that they work for.
        session = spawner or thread
    first_own_row = meta.get("subagent_history_start_ordinal")
    return Thread(
        id=thread,
        session=session,
        parent=spawner or text_of(meta, "forked_from_id"),
        is_subagent=is_subagent,
        folder=text_of(meta, "cwd"),
        started_at=clock.restamp(meta.get("timestamp") or header.get("timestamp")),
        first_own_row=first_own_row if type(first_own_row) is int else None,
    )


def is_copy(row: Row, thread: Thread, state: State) -> bool | None:
    """Return whether a row was copied from the thread's parent, or None if nothing tells.

    Copies come first, and often bear the time of the copying. But each turn's id says when the turn
    began, so `state` remembers whether the present turn is older than the thread.
    """
    if not thread.parent or state.get("is_copying") is False:
        return False
    payload, ordinal = row["payload"], row.get("ordinal")
    if thread.first_own_row is not None and type(ordinal) is int:
        return ordinal < thread.first_own_row
    if row.get("type") == "token_usage_record" and payload.get("thread_id"):
        return bool(payload["thread_id"] != thread.id)
    if row.get("type") == "turn_context" or payload.get("type") == "task_started":
        state["is_copying"] = _is_older(payload.get("turn_id"), thread.id)
    written_at = clock.restamp(row.get("timestamp"))
    if written_at and thread.started_at and written_at < thread.started_at:
        return True
    is_copying: bool | None = state.get("is_copying")
    return _is_older(payload.get("id"), thread.id) if is_copying is None else is_copying


def _is_older(one_id: object, other_id: object) -> bool | None:
    """Return whether one id was made before another, or None unless both begin with a time."""
    one, other = (_TIME_ORDERED_ID.search(str(each)) for each in (one_id, other_id))
    return one[1] < other[1] if one and other else None
