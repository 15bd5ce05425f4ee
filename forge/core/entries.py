"""Spend as it is reported, before it is priced, judged and stored."""

import os
import time
from typing import Literal, NamedTuple

from forge.core.errors import InputError
from forge.core.responses import Response
from forge.core.text import checksum, clip, json_size, shown, storable

# These are sizes as JSON. Together they keep an event under 8 KB, where rsyslog cuts a line.
MAX_CHANGE_BYTES = 2000
MAX_NOTE_BYTES = 1000
MAX_LABEL_BYTES = 256

#: Forge looks up totals and duplicates by these, so they must be shortened before it does.
_IDENTIFYING_LABELS = ("key", "session", "actor", "model")


#: Says how to tell whether an entry is already counted. With "key", its key decides. With "time",
#: other entries may share the key, so its time must match too. With "new", it is known to be new.
#: With "total", it is a running total under its key, and a repeat of it has the same id.
#: With "origin", its key decides, unless that was counted in another session and at another time.
Identity = Literal["key", "time", "new", "total", "origin"]


class Entry(NamedTuple):
    """One report of spend, such as a model response or a tool call."""

    #: The id of the event that this becomes. It is fixed early, so that a redelivery counts once.
    id: str
    #: The event fields that say where it came from, such as the session, model and tool.
    labels: dict[str, str]
    tokens: int = 0
    #: With None, Forge works out the price of `response`.
    usd_nanos: int | None = 0
    tool_calls: int = 0
    response: Response | None = None
    #: With None, the spend is dated when it is recorded.
    spent_at: str | None = None
    #: This marks a live tool call, which is refused and not counted once the budget is crossed.
    needs_admission: bool = False
    identity: Identity = "key"
    #: Whether its usage is the provider's last word, and so corrects an earlier estimate.
    is_final: bool = False


def new_id(seconds: float | None = None, chance: int | None = None) -> str:
    """Return a new id for an event, or the one for a given time and random number.

    It begins with the time, to about four minutes, so that new ids lie together in an index.
    """
    ending = os.urandom(7).hex() if chance is None else f"{chance:014x}"
    return f"{int(seconds or time.time()) >> 8 & 0xFFFFFF:06x}{ending}"


def part_id(entry_id: str, number: int) -> str:
    """Return the id of an entry's first, second or later event. It is the same in every store."""
    return entry_id if number == 0 else entry_id[:-8] + checksum(f"{entry_id} {number}")


def label(text: object) -> str:
    """Return a name, such as a session's, in the form in which events hold it."""
    return clip(str(text), MAX_LABEL_BYTES)


def labels(**given: object) -> dict[str, str]:
    """Return the labels that have a value, as text."""
    return {
        name: label(text) if name in _IDENTIFYING_LABELS else str(text)
        for name, text in given.items()
        if text is not None and text != ""
    }


def checked_change(name: object, given_as: str) -> str:
    """Return a change's name as it is stored, or refuse one that is empty or too long."""
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"{given_as} must name a change, such as a branch, not {shown(name)}")
    change = storable(name)
    if json_size(change) > MAX_CHANGE_BYTES:
        raise InputError(f"{given_as} is longer than {MAX_CHANGE_BYTES} bytes. Use a shorter name")
    return change
