"""Keeps what the hooks of one agent session must remember from one call to the next."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.core.context import Context
from forge.core.names import folder_name
from forge.hooks.tracking import Calls, Tracked
from forge.hosts.calls import UNKNOWN_SESSION
from forge.hosts.usage import Baseline, Cursor
from forge.project.user import state_folder
from forge.store.local.folder import LOCK_TIMEOUT_SECONDS, Folder

_KEEP_SECONDS = 30 * 24 * 3600
_MAX_STATE_BYTES = 16 * 1024 * 1024


class SessionState(NamedTuple):
    """All that is remembered about a session. Losing it makes Forge read the logs again."""

    #: The root of the project in which the session began.
    root: str | None = None
    baseline: Baseline | None = None
    #: Whether the timeline has its `session.started` event.
    announced: bool = False
    #: The change that it last spent on.
    change: str | None = None
    #: Whether it has run under a forge.toml, which must then stay.
    had_policy: bool = False
    cursor: Cursor | None = None
    calls: Calls = Calls()
    #: The warnings and notes that it has already been shown.
    notices: Sequence[str] = ()


class Session:
    """Owns one session's state. The state lives outside the project, so it outlasts a cleaning."""

    def __init__(self, host: str, name: str, context: Context) -> None:
        self.name, self._context = name, context
        self._file_name = folder_name(f"{host}-{name}")
        # Calls that name no session may come from any project, so they share no state.
        self._folder = None if name == UNKNOWN_SESSION else state_folder(context) / "sessions"
        self.state = self._load()

    @contextmanager
    def locked(self, root: Path, store_folder: Folder) -> Iterator[None]:
        """Let the block update the state, and save it afterwards, also if the block fails.

        The hooks of one session run side by side, so they take turns here.
        """
        folder = self._writable_folder(store_folder)
        wait = self._context.seconds_left(LOCK_TIMEOUT_SECONDS)
        with files.locked(folder / f"{self._file_name}.lock", wait):
            self.state = saved = self._load()
            if saved.root != str(root):
                self.state = SessionState(str(root))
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

    def _writable_folder(self, store_folder: Folder) -> Path:
        if self._folder:
            with suppress(OSError):
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._folder or not os.access(self._folder, os.W_OK):
            store_folder.prepare()
            self._folder = store_folder.path / "sessions"
            self._folder.mkdir(exist_ok=True)
        return self._folder

    def _load(self) -> SessionState:
        if not self._folder:
            return SessionState()
        with suppress(OSError, ValueError, TypeError, LookupError):
            content = files.read_bytes(self._folder / f"{self._file_name}.json", _MAX_STATE_BYTES)
            if content is None:
                # Version 0.1 kept only the root, in a file of its own.
                return SessionState(os.fsdecode((self._folder / self._file_name).read_bytes()))
            fields = json.loads(content)
            baseline = fields["baseline"] and Baseline(**fields["baseline"])
            recent, *others = fields["calls"]
            calls = Calls([Tracked(*each) for each in recent], *others)
            return SessionState(**fields | {"baseline": baseline, "calls": calls})
        return SessionState()

    def _save(self, folder: Path, *, is_new: bool) -> None:
        baseline = self.state.baseline
        content = json.dumps(self.state._asdict() | {"baseline": baseline and baseline._asdict()})
        files.replace(folder / f"{self._file_name}.json", content.encode(), sync=False)
        if is_new:
            _forget_old_sessions(folder)


def _forget_old_sessions(folder: Path) -> None:
    oldest = time.time() - _KEEP_SECONDS
    for entry in os.scandir(folder):
        in_use = entry.name.endswith(".lock") and os.path.exists(entry.path[:-4] + "json")
        if not in_use and entry.stat().st_mtime < oldest:
            os.unlink(entry)
