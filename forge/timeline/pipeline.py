"""The structlog pipeline that turns a draft into a finished timeline line.

Importing structlog is slow, so only a call that writes imports this module. The logger is built
directly, which leaves the caller's own structlog configuration alone.
"""

import json
from collections.abc import Iterable

import structlog
from structlog.processors import JSONRenderer
from structlog.typing import EventDict, WrappedLogger

from forge.core import events
from forge.core.entries import MAX_LABEL_BYTES, MAX_NOTE_BYTES, new_id
from forge.core.events import Event, Line, Origin
from forge.core.text import clip

_LEVELS = {events.WARNING: "warning", events.EXCEEDED: "error", events.TRIPPED: "error"}
_MAX_SOURCE_CHARACTERS = 150
#: The fields that hold free text, and the most bytes that each may take as JSON.
_SIZE_LIMITS = {
    **dict.fromkeys(("note", "reason", "file", "message"), MAX_NOTE_BYTES),
    **dict.fromkeys(("tool", "agent", "voided_by", "granted_to"), MAX_LABEL_BYTES),
}

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
_render_json = JSONRenderer(serializer=lambda event, **_: _encode(event))


def emit(drafts: Iterable[Event], origin: Origin, timestamp: str) -> list[Line]:
    """Send drafts through the pipeline, and return them as finished lines.

    A draft keeps any field that it already has, so an event that is sent again keeps its id.
    """
    processors = (_Stamp(timestamp), _Attribute(origin), _bound, _render)
    logger = structlog.BoundLogger(_LineWriter(), processors, {})
    return [getattr(logger, _LEVELS.get(each["event"], "info"))(**each) for each in drafts]


class _Stamp:
    """Gives an event its format version, id, time and level."""

    def __init__(self, timestamp: str) -> None:
        self._timestamp = timestamp

    def __call__(self, logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
        event_id = event.get("id") or new_id()
        header = {"schema": events.SCHEMA, "id": event_id, "timestamp": self._timestamp}
        return {**header, "level": level, "event": event["event"], **event}


class _Attribute:
    """Says which project, machine and person an event comes from."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin

    def __call__(self, logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
        event.setdefault("project", self._origin.project)
        event.setdefault("machine", self._origin.machine)
        event.setdefault("actor", self._origin.actor)
        if self._origin.shared:
            event["store"] = "shared"
        return event


def _bound(logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
    """Shorten free text, so that no log shipper cuts the line."""
    for name in _SIZE_LIMITS.keys() & event.keys():
        event[name] = clip(event[name], _SIZE_LIMITS[name])
    if "source" in event:
        event["source"] = event["source"][:_MAX_SOURCE_CHARACTERS]
    return event


def _render(logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
    """Render the JSON, and hand the logger both the text and the event that it came from."""
    return {"event": event, "text": _render_json(logger, level, event)}


class _LineWriter:
    """The logger at the end of the pipeline. It returns each line, for a store to append."""

    def info(self, event: Event, text: str) -> Line:
        return Line(event, text)

    warning = error = info
