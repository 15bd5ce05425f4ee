"""The `.forge/` folder: what is in it, its lock and its `.gitignore`."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from forge import files, timeouts
from forge.core.context import Context
from forge.core.names import OWN_FILES, path_of
from forge.store.local.git_backup import GitBackup, link
from forge.store.local.ledgers import Ledgers
from forge.store.local.timeline import Timeline

_MAX_HOLDS_BYTES = 16 * 1024 * 1024
_TRIES_DURING_A_CLEANING = 20

_Result = TypeVar("_Result")


class Folder:
    """The folder in which one budget keeps its files."""

    def __init__(
        self,
        path: Path,
        context: Context,
        backup: Path | None = None,
        former: Path | None = None,
        *,
        earlier_timeline: Sequence[Path] = (),
        committed_ledgers: Collection[str] = (),
        on_lock: Callable[[], None] | None = None,
    ) -> None:
        """Describe a folder.

        A ledger that is missing here is looked for in `former`, and the files of `earlier_timeline`
        are taken in if they are missing. `committed_ledgers` names the folders that git tracks.
        `on_lock` is called whenever a writer has taken the lock.
        """
        self.path, self.context, self._earlier_timeline = path, context, earlier_timeline
        self.committed_ledgers, self._former, self._on_lock = committed_ledgers, former, on_lock
        self.backup = GitBackup(backup, path) if backup else None
        self.timeline = self.backup.timeline if self.backup else Timeline(path_of(path, "timeline"))
        self.ledgers = Ledgers(path_of(path, "changes"), self.keep_file, self._other_ledgers)

    def readable(self) -> "Folder":
        """Return this folder, or its backup if a cleaning has removed history from here."""
        if self.backup and self.backup.is_ahead():
            return Folder(self.backup.path, self.context)
        return self

    def keep_file(self, path: Path) -> None:
        """Make sure that a file which has just been written here survives a cleaning."""
        if self.backup:
            self.backup.keep_file(path)

    @property
    def index_path(self) -> Path:
        """The SQLite index."""
        return path_of(self.path, "index.sqlite")

    @property
    def holds_path(self) -> Path:
        """The file that lists the holds."""
        return path_of(self.path, "holds.json")

    @property
    def joined_path(self) -> Path:
        """The file that names the shared project which has adopted all local spend."""
        return path_of(self.path, "joined")

    @property
    def policy_mark(self) -> Path:
        """The file that says there has been a forge.toml, so that its absence is noticed."""
        return path_of(self.path, "had-policy")

    def read_holds(self) -> bytes | None:
        """Return the list of holds. In git it is in the backup, unless a sandbox wrote it last."""
        content = None
        with suppress(FileNotFoundError):
            content = files.read_bytes(self.holds_path, _MAX_HOLDS_BYTES)
        if content is None and self.backup:
            return files.read_bytes(self.backup.path / self.holds_path.name, _MAX_HOLDS_BYTES)
        return content

    def write_holds(self, content: bytes) -> None:
        """Replace the list of holds. It has only one name, so no stash brings back an old list."""
        if self.backup:
            with suppress(OSError):
                files.replace(self.backup.path / self.holds_path.name, content, sync=False)
                self.holds_path.unlink(missing_ok=True)
                return
        files.replace(self.holds_path, content, sync=False)

    def prepare(self) -> None:
        """Create the folder, and make sure that git ignores Forge's files in it."""
        self._despite_cleaning(self._write_ignore_file)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep every other writer out for as long as the block runs. Restore lost files first."""
        with ExitStack() as locks:
            # A cleaning can remove the lock in `.forge/`, and a sandbox may forbid the backup's.
            if self.backup:
                with suppress(OSError):
                    os.makedirs(self.backup.path, exist_ok=True)
                    locks.enter_context(self._lock_in(self.backup.path))
            self.prepare()
            self._despite_cleaning(lambda: locks.enter_context(self._lock_in(self.path)))
            if self._on_lock:
                self._on_lock()
            self._despite_cleaning(self._restore)
            yield
            if self.backup:
                with suppress(OSError):  # `append` has said so if spend is at risk.
                    self._restore()
                    self.backup.keep()

    def append(self, name: str, lines: Sequence[str], names: Sequence[str], *, sync: bool) -> int:
        """Append to one of the timeline files `names` or to a new one, and return its size."""

        def append() -> int:
            if name not in names:
                self.timeline.begin_file(name, names)
            self._back_up(name)
            return self.timeline.append(name, lines, sync=sync)

        return self._despite_cleaning(append, repair=self._restore)

    def _despite_cleaning(
        self, step: Callable[[], _Result], repair: Callable[[], None] | None = None
    ) -> _Result:
        """Take a step, and take it again if a cleaning removes the folder from under it."""
        for _ in range(_TRIES_DURING_A_CLEANING if self.backup else 0):
            with suppress(FileNotFoundError, FileExistsError):
                return step()
            with suppress(FileNotFoundError, FileExistsError):
                (repair or self._write_ignore_file)()
        return step()

    def _write_ignore_file(self) -> None:
        ignore = path_of(self.path, ".gitignore")
        present = files.read_bytes(ignore, 1024 * 1024) or b""
        lines = set(present.splitlines())
        missing = [line for line in map(str.encode, OWN_FILES) if line not in lines]
        if missing:
            os.makedirs(self.path, exist_ok=True)
            files.replace(ignore, b"\n".join([*present.splitlines(), *missing, b""]), sync=False)

    def _lock_in(self, folder: Path) -> AbstractContextManager[None]:
        return files.locked(
            path_of(folder, "lock"), self.context.seconds_left(timeouts.LOCK_SECONDS)
        )

    def _restore(self) -> None:
        for path in self._earlier_timeline:
            if not self.timeline.path(path.name).exists():
                link(path, self.timeline.path(path.name))
        if self.backup and self.backup.is_ahead():
            self._write_ignore_file()
            self.backup.restore()
            self.context.note(
                f"the spend in {self.path} had been removed or replaced, and was restored from "
                f"{self.backup.path}. To really start afresh, delete both folders"
            )

    def _back_up(self, name: str) -> None:
        """Make sure that what is appended to a timeline file survives a cleaning, or say so."""
        if not self.backup:
            return
        try:
            self.backup.keep_timeline(name)
        except FileNotFoundError:
            raise
        except OSError as error:
            self.backup.refuse_other_owner()
            self.context.note(
                f"{self.backup.path} cannot be written ({error.strerror}), so git clean -x would "
                "erase this spend. The next write that can reach that folder makes it safe"
            )

    def _other_ledgers(self) -> Iterator[Path]:
        """Yield the folders in which a ledger that is missing here may be."""
        if self.backup and self.backup.is_ahead():
            yield self.backup.path / "changes"
        if self._former:
            yield self._former / "changes"
