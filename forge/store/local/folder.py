"""The `.forge/` folder: what is in it, its lock and its `.gitignore`."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from forge import files
from forge.core.context import Context
from forge.core.names import OWN_FILES
from forge.core.paths import path_of
from forge.store.local.ledgers import Ledgers
from forge.store.local.timeline import Timeline
from forge.store.local.vault import Vault, link

LOCK_TIMEOUT_SECONDS = 20.0


class Folder:
    """The folder in which one budget keeps its files."""

    def __init__(
        self,
        path: Path,
        context: Context,
        vault: Path | None = None,
        former: Path | None = None,
        *,
        earlier_timeline: Sequence[Path] = (),
        committed_ledgers: Collection[str] = (),
    ) -> None:
        """Describe a folder.

        A ledger that is missing here is looked for in `former`, and the files of `earlier_timeline`
        are taken in if they are missing. `committed_ledgers` names the folders that git tracks.
        """
        self.path, self.context, self._earlier_timeline = path, context, earlier_timeline
        self.committed_ledgers = committed_ledgers
        self.vault = Vault(vault, path) if vault else None
        self.timeline = Timeline(path_of(path, "timeline"))
        self.ledgers = Ledgers(
            path_of(path, "changes"), self.keep_file, former and former / "changes"
        )

    def readable(self) -> "Folder":
        """Return this folder, or its vault if a cleaning has removed history from here."""
        if self.vault and self.vault.is_ahead():
            return Folder(self.vault.path, self.context, committed_ledgers=self.committed_ledgers)
        return self

    def keep_file(self, path: Path) -> None:
        """Make sure that a file which has just been written here survives a cleaning."""
        if self.vault:
            self.vault.keep_file(path)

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

    def prepare(self) -> None:
        """Create the folder, and make sure that git ignores Forge's files in it."""
        ignore = path_of(self.path, ".gitignore")
        present = files.read_bytes(ignore, 1024 * 1024) or b""
        lines = set(present.splitlines())
        missing = [line for line in map(str.encode, OWN_FILES) if line not in lines]
        if missing:
            os.makedirs(self.path, exist_ok=True)
            files.replace(ignore, b"\n".join([*present.splitlines(), *missing, b""]), sync=False)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep every other writer out for as long as the block runs. Restore lost files first."""
        with ExitStack() as locks:
            # The vault's lock cannot be cleaned away, but version 0.1 knows only the other one.
            if self.vault:
                with suppress(OSError):  # A sandbox may not let agents write to git's folder.
                    os.makedirs(self.vault.path, exist_ok=True)
                    locks.enter_context(self._lock_in(self.vault.path))
            self.prepare()
            locks.enter_context(self._lock_in(self.path))
            self._restore()
            yield
            self._keep()

    def append(self, name: str, lines: Sequence[str], names: Sequence[str], *, sync: bool) -> int:
        """Append to one of the timeline files `names` or to a new one, and return its size."""
        if name not in names:
            self.timeline.begin_file(name, names)
            self._keep()
        return self.timeline.append(name, lines, sync=sync)

    def _lock_in(self, folder: Path) -> AbstractContextManager[None]:
        return files.locked(
            path_of(folder, "lock"), self.context.seconds_left(LOCK_TIMEOUT_SECONDS)
        )

    def _restore(self) -> None:
        for path in self._earlier_timeline:
            if not self.timeline.path(path.name).exists():
                link(path, self.timeline.path(path.name))
        if self.vault and self.vault.is_ahead():
            self.vault.restore()
            self.context.note(
                f"the spend in {self.path} had been removed, and was restored from "
                f"{self.vault.path}. To really start afresh, delete both folders"
            )

    def _keep(self) -> None:
        if self.vault:
            with suppress(OSError):  # The doctor reports a vault that cannot be written.
                self._restore()
                self.vault.keep()
