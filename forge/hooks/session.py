"""Keeps what the hooks of one agent session must remember from one call to the next."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.budget.workspace import Workspace
from forge.core.context import Context
from forge.core.names import folder_name
from forge.core.paths import path_of
from forge.hooks.breaker import Habits
from forge.hooks.tracking import Calls, Tracked
from forge.hosts.calls import UNKNOWN_SESSION
from forge.hosts.usage import Baseline, Cursor
from forge.policy.memory import GoodFile
from forge.project.user import state_folder
from forge.store.local.folder import LOCK_TIMEOUT_SECONDS, Folder

_KEEP_SECONDS = 30 * 24 * 3600
_MAX_STATE_BYTES = 16 * 1024 * 1024


class SessionState(NamedTuple):
    """All that is remembered about a session. Losing it makes Forge read the logs again."""

    #: The root in which the session began, and the same folder in the main worktree.
    root: str | None = None
    main_root: str | None = None
    #: Whether that root is a Forge project, and not just a folder under the personal budget.
    in_project: bool = False
    baseline: Baseline | None = None
    #: The stores that have its `session.started` event.
    announced_in: Sequence[str] = ()
    #: The change that it last spent on.
    change: str | None = None
    #: The last good version of each policy file that it has run under.
    policies: Mapping[str, GoodFile] | None = None
    cursor: Cursor | None = None
    calls: Calls = Calls()
    habits: Mapping[str, Habits] | None = None
    #: The warnings and notes that it has already been shown.
    notices: Sequence[str] = ()

    def to_json(self) -> str:
        """Return the state as its file holds it."""
        return json.dumps(self._asdict() | {"baseline": self.baseline and self.baseline._asdict()})

    @classmethod
    def from_json(cls, content: bytes) -> "SessionState":
        """Read back what `to_json` returned."""
        fields = json.loads(content)
        recent, *others = fields["calls"]
        fields["calls"] = Calls([Tracked(*each) for each in recent], *others)
        fields["baseline"] = fields["baseline"] and Baseline(**fields["baseline"])
        for name, kind in (("policies", GoodFile), ("habits", Habits)):
            fields[name] = {key: kind(*each) for key, each in (fields[name] or {}).items()}
        return cls(**fields)


class Session:
    """Owns one session's state. The state lives outside the project, so it outlasts a cleaning."""

    def __init__(self, host: str, name: str, context: Context) -> None:
        self.name, self._context = name, context
        self._file_name = folder_name(f"{host}-{name}")
        # Calls that name no session may come from any project, so they share no state.
        self._folder = (
            None if name == UNKNOWN_SESSION else path_of(state_folder(context), "sessions")
        )
        # The file is read again under the lock, and has then seldom changed.
        self._parse = lru_cache(maxsize=1)(SessionState.from_json)
        self.state = self._load()

    @contextmanager
    def locked(self, workspace: Workspace) -> Iterator[None]:
        """Let the block update the state, and save it afterwards, also if the block fails.

        The hooks of one session run side by side, so they take turns here.
        """
        folder = self._writable_folder(workspace.folder)
        wait = self._context.seconds_left(LOCK_TIMEOUT_SECONDS)
        with files.locked(self._file(folder, "lock"), wait):
            saved = self._load()
            self.state = _placed(saved, workspace)
            try:
                yield
            finally:
                if self.state != saved:
                    # If this fails, the next hook reads the logs again and skips what is counted.
                    with suppress(OSError):
                        self._save(folder, is_new=saved.baseline is None)

    def take_new_notices(self, notices: Sequence[str]) -> list[str]:
        """Return the notices that this session has not been shown yet, and mark them as shown."""
        new = [notice for notice in notices if notice not in self.state.notices]
        if new:
            self.state = self.state._replace(notices=[*self.state.notices, *new])
        return new

    def _file(self, folder: Path, ending: str) -> Path:
        return path_of(folder, f"{self._file_name}.{ending}")

    def _writable_folder(self, store_folder: Folder) -> Path:
        if self._folder:
            with suppress(OSError):
                files.make_private(self._folder.parent)
                files.make_folder(self._folder)
        if not self._folder or not os.access(self._folder, os.W_OK):
            store_folder.prepare()
            self._folder = store_folder.path / "sessions"
            files.make_private(self._folder)  # The state holds a copy of the personal policy.
        return self._folder

    def _load(self) -> SessionState:
        if not self._folder:
            return SessionState()
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
            content = files.read_bytes(self._file(self._folder, "json"), _MAX_STATE_BYTES)
            if content is not None:
                return self._parse(content)
            # Version 0.1 kept only the root, in a file of its own.
            root = os.fsdecode((self._folder / self._file_name).read_bytes())
            return SessionState(root, in_project=True)
        return SessionState()

    def _save(self, folder: Path, *, is_new: bool) -> None:
        files.replace(self._file(folder, "json"), self.state.to_json().encode(), sync=False)
        if is_new:
            _forget_old_sessions(folder)


def _placed(state: SessionState, workspace: Workspace) -> SessionState:
    """Return the state with the place and the policy files that the session now has."""
    project, memory = workspace.project, workspace.config.memory
    if state.main_root != str(project.main_root):
        still_announced = [name for name in state.announced_in if name == "personal"]
        state = state._replace(
            root=str(project.root), main_root=str(project.main_root), announced_in=still_announced
        )
    return state._replace(
        in_project=not workspace.config.personal, policies=memory.files if memory else None
    )


def _forget_old_sessions(folder: Path) -> None:
    oldest = time.time() - _KEEP_SECONDS
    for entry in os.scandir(folder):
        in_use = entry.name.endswith(".lock") and os.path.exists(entry.path[:-4] + "json")
        if not in_use and entry.stat().st_mtime < oldest:
            os.unlink(entry)
