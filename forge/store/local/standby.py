"""Keeps a few things open between the calls of a process that lives long."""

import atexit
import os
from pathlib import Path
from typing import Generic, Protocol, TypeVar

#: Windows cannot delete a file that is open, so there nothing is kept.
_CAPACITY = 8 if os.name == "posix" else 0


class _Closable(Protocol):
    def close(self) -> None: ...


_Kept = TypeVar("_Kept", bound=_Closable)


class Standby(Generic[_Kept]):
    """Holds one idle thing for each of the latest paths. Threads can share it.

    Whoever takes a thing has it alone, and must check that it is still current.
    """

    def __init__(self) -> None:
        # The process id is in the key, since a fork must not use its parent's connections.
        self._idle: dict[tuple[int, Path], _Kept] = {}
        atexit.register(self.close)

    def take(self, path: Path) -> _Kept | None:
        """Remove and return what this process last kept for a path."""
        return self._idle.pop((os.getpid(), path), None)

    def keep(self, path: Path, thing: _Kept) -> None:
        """Hold a thing for the next call, and close those that have waited longest."""
        self._idle[os.getpid(), path] = thing
        self.close(spare=_CAPACITY)

    def close(self, spare: int = 0) -> None:
        """Close everything but the `spare` things that were kept last."""
        for key in [*self._idle][::-1][spare:]:
            if thing := self._idle.pop(key, None):
                thing.close()
