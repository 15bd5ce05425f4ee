"""Looks up what this machine's timeline says about an agent session."""

from forge.store.base import SessionHistory
from forge.store.local.folder import Folder
from forge.store.local.store import LocalStore

__all__ = ["SessionHistory", "session_history"]


def session_history(folder: Folder, session: str, *, may_write: bool) -> SessionHistory:
    """Return when Forge first saw a session, and which change it last spent on.

    With `may_write`, a lost index is rebuilt first, which keeps later calls quick.
    """
    if not may_write:
        return LocalStore(folder).session_history(session)
    with LocalStore(folder).transaction() as transaction:
        return transaction.session_history(session)
