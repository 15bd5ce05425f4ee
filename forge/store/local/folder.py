"""The `.forge/` folder: what is in it, its lock and its `.gitignore`."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forge import files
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
)


class Folder:
    def __init__(self, path: Path, deadline: float | None = None) -> None:
        """`deadline`, on the monotonic clock, shortens every wait and pauses long jobs."""
        self.path = path
        self.deadline = deadline
        self.timeline = Timeline(files.within(path, "timeline"))
        self.ledgers = Ledgers(files.within(path, "changes"))

    @property
    def index_path(self) -> Path:
        return files.within(self.path, "index.sqlite")

    @property
    def joined_path(self) -> Path:
        """Names the shared project that has adopted all local spend."""
        return files.within(self.path, "joined")

    @property
    def policy_mark(self) -> Path:
        """There once a write has been judged by forge.toml, so that its absence gets noticed."""
        return files.within(self.path, "had-policy")

    def seconds_left(self, at_most: float) -> float:
        if self.deadline is None:
            return at_most
        return max(0, min(at_most, self.deadline - time.monotonic()))

    def out_of_time(self) -> bool:
        return self.seconds_left(1) == 0

    def prepare(self) -> None:
        ignore = files.within(self.path, ".gitignore")
        present = files.read_bytes(ignore, 1024 * 1024) or b""
        lines = set(present.splitlines())
        if missing := [line for line in map(str.encode, OWN_FILES) if line not in lines]:
            os.makedirs(self.path, exist_ok=True)
            files.replace(ignore, b"\n".join([*present.splitlines(), *missing, b""]), sync=False)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.prepare()
        with files.locked(files.within(self.path, "lock"), self.seconds_left(LOCK_TIMEOUT_SECONDS)):
            yield
