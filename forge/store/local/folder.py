"""The `.forge/` folder: what is in it, its lock and its `.gitignore`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forge import files
from forge.core.context import Context
from forge.store.local.ledgers import Ledgers
from forge.store.local.timeline import Timeline

LOCK_TIMEOUT_SECONDS = 20.0

# Listed one by one, because other tools keep files in `.forge/` too.
OWN_FILES = (
    "/.gitignore",
    "/changes/*/budget.yaml*",
    "/timeline/",
    "/index.sqlite*",
    "/lock",
    "/rates.json*",
    "/outbox/",
    "/joined*",
    "/had-policy",
    "/sessions/",
)


class Folder:
    """The folder in which one budget keeps its files."""

    def __init__(self, path: Path, context: Context) -> None:
        self.path = path
        self.context = context
        self.timeline = Timeline(path / "timeline")
        self.ledgers = Ledgers(path / "changes")

    @property
    def index_path(self) -> Path:
        """The SQLite index."""
        return self.path / "index.sqlite"

    @property
    def joined_path(self) -> Path:
        """The file that names the shared project which has adopted all local spend."""
        return self.path / "joined"

    @property
    def policy_mark(self) -> Path:
        """The file that says there has been a forge.toml, so that its absence is noticed."""
        return self.path / "had-policy"

    def prepare(self) -> None:
        """Create the folder, and make sure that git ignores Forge's files in it."""
        ignore = self.path / ".gitignore"
        present = files.read_bytes(ignore, 1024 * 1024) or b""
        lines = set(present.splitlines())
        missing = [line for line in map(str.encode, OWN_FILES) if line not in lines]
        if missing:
            os.makedirs(self.path, exist_ok=True)
            files.replace(ignore, b"\n".join([*present.splitlines(), *missing, b""]), sync=False)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep every other writer out for as long as the block runs."""
        self.prepare()
        with files.locked(self.path / "lock", self.context.seconds_left(LOCK_TIMEOUT_SECONDS)):
            yield
