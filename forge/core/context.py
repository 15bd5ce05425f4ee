"""What one call to Forge knows about its surroundings, and what it has to tell the person."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, TextIO

from forge.core import clock, system
from forge.core.entries import new_id
from forge.core.errors import InputError
from forge.core.names import path_of

NoteKind = Literal["advice", "damage", "policy"]


class Notes:
    """Collects what the person should be told besides the result. Each text is kept once.

    Lower layers only add notes. Whoever started the call decides how to show them.
    """

    def __init__(self) -> None:
        self._kinds: dict[str, NoteKind] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._kinds))

    def add(self, text: str, kind: NoteKind = "advice") -> None:
        """Add a note, unless the same text is already here."""
        self._kinds.setdefault(text, kind)

    def count(self, kind: NoteKind) -> int:
        """Return how many notes of one kind there are."""
        return list(self._kinds.values()).count(kind)


class Attempt(NamedTuple):
    """One try at a call. If the worker fails in it, the next gives its spend the same event ids."""

    #: When the call began, and a random number. All tries at one call share them.
    call_id: tuple[float, int]
    #: Whether an earlier try may have stored some of the spend.
    is_repeat: bool = False
    #: Tells whoever waits for this try that it may go on until a later time.
    announce_deadline: Callable[[float], None] | None = None

    def entry_id(self, number: int = 0) -> str:
        """Return the event id for the first, second or a later entry that the call itself names."""
        seconds, chance = self.call_id
        return new_id(seconds, chance ^ number)


class Context(NamedTuple):
    """Holds the environment, folder, clock, deadline and notes of one call.

    Code below the command line and the API reads these from here, and never from the process.
    That lets one process serve calls from different sessions without mixing them up.
    """

    env: Mapping[str, str]
    #: This is None if the folder has been deleted.
    folder: str | None
    stderr: TextIO | None
    notes: Notes
    #: A time on the monotonic clock. It shortens every wait, and pauses long jobs.
    deadline: float | None = None
    #: This is set if the call can be made again, as it is after the worker has failed in it.
    attempt: Attempt | None = None

    @classmethod
    def of_process(cls) -> "Context":
        """Return a new context for a call that this process makes on its own behalf."""
        try:
            folder = os.getcwd()
        except FileNotFoundError:
            folder = None
        return cls(os.environ, folder, sys.stderr, Notes())

    def cwd(self) -> Path:
        """Return the folder in which the call was made."""
        if self.folder is None:
            raise InputError("the current folder has been deleted. Change to one that exists")
        return Path(self.folder)

    def home(self) -> Path:
        """Return the caller's home folder."""
        return path_of(system.home(self.env))

    def now(self) -> datetime:
        """Return the present time in UTC."""
        return clock.now()

    def timestamp(self) -> str:
        """Return the present time as events write it."""
        return clock.stamp(self.now())

    def note(self, text: str, kind: NoteKind = "advice") -> None:
        """Add something that the person should be told."""
        self.notes.add(text, kind)

    def with_own_notes(self) -> "Context":
        """Return the same context with no notes, for a step that shows its notes itself."""
        return self._replace(notes=Notes())

    def with_deadline(self, seconds: float) -> "Context":
        """Return the same context with a deadline that many seconds from now, or sooner."""
        deadline = time.monotonic() + seconds
        return self._replace(deadline=min(deadline, self.deadline or deadline))

    def with_more_time(self, seconds: float) -> "Context":
        """Return the same context with a later deadline, and tell whoever waits for the call."""
        if self.deadline is None:
            return self
        if self.attempt and self.attempt.announce_deadline:
            self.attempt.announce_deadline(self.deadline + seconds)
        return self._replace(deadline=self.deadline + seconds)

    def seconds_left(self, at_most: float) -> float:
        """Return how long a step may wait, given that it never needs more than `at_most`."""
        if self.deadline is None:
            return at_most
        return max(0, min(at_most, self.deadline - time.monotonic()))

    def out_of_time(self) -> bool:
        """Return whether the deadline has passed."""
        return self.seconds_left(1) == 0
