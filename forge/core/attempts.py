"""Lets a call be made again, after the worker has failed in it, without counting anything twice."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

#: A place in a timeline, as the name of a file and an offset in it. None is its beginning.
Place = tuple[str, int] | None


class Attempt(NamedTuple):
    """One try at a call. Every try gives the same spend the same event id."""

    #: It has the form of an event's id, and all tries at one call share it.
    call_id: str
    #: For each store that an earlier try may have written, where its timeline ended before that.
    earlier_writes: Mapping[str, Place]
    #: Passes on a store's name and place, for a later try. Call it before writing to that store.
    announce_write: Callable[[str, Place], None] | None = None
    #: Tells whoever waits for this try that it may go on until a later time.
    announce_deadline: Callable[[float], None] | None = None

    def entry_id(self, number: int = 0) -> str:
        """Return the event id for the first, second or a later entry that the call itself names."""
        return f"{number:04x}{self.call_id[4:]}"
