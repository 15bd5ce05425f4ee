"""The structlog pipeline that turns a draft into a finished timeline line.

Importing structlog is slow, so only a call that writes imports this module. The logger is built
directly, which leaves the caller's own structlog configuration alone.
"""

from collections.abc import Sequence

from forge.core import events, text
from forge.core.entries import MAX_LABEL_BYTES, MAX_NOTE_BYTES, new_id
from forge.core.events import Event, Line, Origin
from forge.timeline.postponing import postponed

# structlog needs these only for what Forge does not use, and they take half of its time to load.
with postponed("asyncio", "textwrap", "uuid"):
    import structlog
    from structlog.processors import JSONRenderer
    from structlog.typing import EventDict, WrappedLogger

_LEVELS = dict.fromkeys((events.EXCEEDED, events.TRIPPED, events.REFUSED), "error")
_LEVELS[events.WARNING] = "warning"
_RENDERER = JSONRenderer(serializer=lambda event, default: text.render_json(event))
_MAX_SOURCE_CHARACTERS = 150
#: The fields that hold free text, and the most bytes that each may take as JSON.
_SIZE_LIMITS = {
    **dict.fromkeys(("note", "reason", "file", "message"), MAX_NOTE_BYTES),
    **dict.fromkeys(("tool", "agent", "voided_by", "granted_to"), MAX_LABEL_BYTES),
}


def emit(drafts: Sequence[Event], origin: Origin, timestamp: str) -> list[Line]:
    """Send drafts through the pipeline, and return them as finished lines.

    A draft keeps any field that it already has, so an event that is sent again keeps its id.
    """
    processors = (_Stamp(timestamp), _Attribute(origin), _bound, _render)
    return [_DraftLogger(_LineWriter, processors, draft).log() for draft in drafts]


class _DraftLogger(structlog.BoundLoggerBase):
    """A logger that has all of one draft bound to it."""

    def log(self) -> Line:
        line: Line = self._proxy_to_logger(_LEVELS.get(self._context["event"], "info"))
        return line


class _Stamp:
    """Gives an event its format version, id, time and level."""

    def __init__(self, timestamp: str) -> None:
        self._timestamp = timestamp

    def __call__(self, logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
        return {
            "schema": events.SCHEMA,
            "id": event.get("id") or new_id(),
            "timestamp": self._timestamp,
            "level": level,
            "event": event["event"],
            **event,
        }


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
        event[name] = text.clip(event[name], _SIZE_LIMITS[name])
    if "source" in event:
        event["source"] = event["source"][:_MAX_SOURCE_CHARACTERS]
    return event


def _render(logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
    """Render the JSON, and hand the logger both the text and the event that it came from."""
    return {"event": event, "text": _RENDERER(logger, level, event)}


class _LineWriter:
    """The logger at the end of the pipeline. It returns each line, for a store to append."""

    info = warning = error = Line
