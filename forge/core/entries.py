"""Spend as it is reported, before it is priced, judged and stored."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from forge.core.errors import InputError
from forge.core.responses import Response, response_from_json
from forge.core.text import clip, json_size, shown, storable

# Sizes as JSON. Together they keep an event under 8 KB, where rsyslog cuts a line.
MAX_CHANGE_BYTES = 2000
MAX_NOTE_BYTES = 1000
MAX_LABEL_BYTES = 256


class Entry(NamedTuple):
    #: The id of the event that this becomes, fixed early so that a redelivery counts once.
    id: str
    #: Event fields that attribute it: key, actor, session, model, tool, host, agent, note.
    labels: dict[str, str]
    tokens: int = 0
    #: None has `response` priced.
    usd_nanos: int | None = 0
    tool_calls: int = 0
    response: Response | None = None
    #: None is the time of recording.
    spent_at: str | None = None
    #: A live session's tool call: when already over budget, it is refused and not counted.
    needs_admission: bool = False
    #: For a tool call with no key: it takes the first of these that is not counted yet.
    key_choices: Sequence[str] = ()


def new_id() -> str:
    return os.urandom(10).hex()


def labels(**given: object) -> dict[str, str]:
    """The labels that are known, each cut to its size limit."""
    return {
        name: clip(str(text), MAX_NOTE_BYTES if name in ("note", "reason") else MAX_LABEL_BYTES)
        for name, text in given.items()
        if text is not None and text != ""
    }


def checked_change(name: object, given_as: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"{given_as} must name a change, such as a branch, not {shown(name)}")
    if json_size(change := storable(name)) > MAX_CHANGE_BYTES:
        raise InputError(f"{given_as} is longer than {MAX_CHANGE_BYTES} bytes: use a shorter name")
    return change


def entry_from_json(fields: list[Any]) -> Entry:
    """The inverse of dumping an entry as JSON, which turns every tuple into a list."""
    entry = Entry(*fields)
    if entry.response is None:
        return entry
    return entry._replace(response=response_from_json(list(entry.response)))
