"""Looks up what this machine's timeline says about an agent session."""

import json
from typing import NamedTuple

from forge.core import keys
from forge.core.events import Event
from forge.store.local.folder import Folder
from forge.store.local.replay import locked_index, read_current
from forge.store.projection import Query


class SessionHistory(NamedTuple):
    """Holds enough about a session for hooks to carry on after they have lost its state."""

    #: The `session.started` event, if hooks have seen the session.
    started: Event | None
    last_change: str | None


def session_history(folder: Folder, session: str, *, may_write: bool) -> SessionHistory:
    """Return when Forge first saw a session, and which change it last spent on.

    With `may_write`, a lost index is rebuilt first, which keeps later calls quick.
    """
    names = keys.started_key(session), keys.last_change_key(session)
    if may_write:
        with locked_index(folder) as index:
            state = index.load(Query(texts=names))
    else:
        state = read_current(folder.readable(), Query(texts=names))
    started, last_change = map(state.texts.get, names)
    return SessionHistory(json.loads(started) if started else None, last_change)
