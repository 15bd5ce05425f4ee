"""What a session had already logged when Forge first saw it, which hooks never bill."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from forge.core import clock
from forge.core.events import Event
from forge.hosts.logs import Logged, size_of

_MAX_LISTED_LOGS = 150  # keeps the event under 8 KB


class Baseline(NamedTuple):
    """It travels in the `session.started` event, so that losing the index cannot move it."""

    started_at: str
    #: Words of the form CHECKSUM-OF-FILE-NAME:SIZE.
    log_sizes: str
    #: Sizes do not tell all, as in a fork, so whatever is older than `started_at` is left too.
    replays: bool

    @classmethod
    def now(cls, logs: Iterable[Path], replays: bool) -> "Baseline":
        sized = [(path, size) for path in logs if (size := size_of(path))]
        words = [f"{_name(path)}:{size}" for path, size in sized[:_MAX_LISTED_LOGS]]
        # A log that is one JSON document is rewritten whole, so its size marks nothing.
        by_time = len(sized) > len(words) or any(path.suffix == ".json" for path, _ in sized)
        return cls(clock.stamp(clock.now()), " ".join(words), replays or by_time)

    @classmethod
    def of(cls, started: Event) -> "Baseline":
        started_at = started.get("started_at") or started["timestamp"]
        return cls(started_at, started.get("log_sizes", ""), bool(started.get("replays")))

    def earlier_bytes(self, log: Path) -> int:
        sizes = dict(word.partition(":")[::2] for word in self.log_sizes.split())
        size = sizes.get(_name(log), "")
        return int(size) if size.isdecimal() and log.suffix != ".json" else 0

    def predates(self, item: Logged) -> bool:
        if not self.replays:
            return False
        if item.copied is not None:
            return item.copied
        spent_at = clock.restamp(item.timestamp)
        return spent_at is not None and spent_at < self.started_at


def _name(log: Path) -> str:
    return f"{zlib.crc32(log.name.encode(errors='replace')):08x}"
