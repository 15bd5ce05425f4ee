"""What hooks remember about a session between calls. It is all disposable, and always local."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from forge.core import keys
from forge.core.events import Event
from forge.store.local.folder import Folder
from forge.store.local.replay import locked_index, read_indexed
from forge.store.projection import Query

Memo = dict[str, Any]


class History(NamedTuple):
    """What the timeline gives back when a memo is lost."""

    started: Event | None
    last_change: str | None


def recall(folder: Folder, session: str) -> Memo | None:
    name = _memo_name(session)
    return _parse(read_indexed(folder, Query(texts=[name])).texts.get(name))


def history(folder: Folder, session: str, notes: list[str]) -> History:
    names = keys.started_key(session), keys.last_change_key(session)
    with locked_index(folder, notes) as index:
        started, last_change = map(index.load(Query(texts=names)).texts.get, names)
    return History(_parse(started), last_change)


@contextmanager
def editing(folder: Folder, session: str, notes: list[str]) -> Iterator[Memo]:
    """The latest memo, saved on leaving. A session's hooks run side by side, hence the lock."""
    name = _memo_name(session)
    with locked_index(folder, notes) as index:
        memo = _parse(index.load(Query(texts=[name])).texts.get(name)) or {}
        yield memo
        index.add_text(name, json.dumps(memo))


def _memo_name(session: str) -> str:
    return f"memo:{session}"


def _parse(text: str | None) -> dict[str, Any] | None:
    try:
        parsed = json.loads(text or "")
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
