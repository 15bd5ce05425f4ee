"""Reads events back from timeline lines, and tells damaged lines from sound ones."""

from collections.abc import Callable
from datetime import datetime
from functools import cache

from forge.core import events
from forge.core.amounts import MAX_TOTAL
from forge.core.context import Context
from forge.core.errors import StoreError
from forge.core.events import KINDS, SCHEMA, TOTAL_FIELDS, Event, read_totals
from forge.core.responses import Usage
from forge.core.spend import MEASURES
from forge.core.text import parse_json

MAX_DAMAGE_NOTES = 20

_COMMON_FIELDS = ("event", "id", "timestamp", "change", "actor")
_AMOUNT_FIELDS = tuple(measure.field for measure in MEASURES)
_ALERT_FIELDS = ("scope", "period", "measure", "limit")
_GRANT_FIELDS = (*_ALERT_FIELDS, "base_limit", "raised_by")
_REQUIRED = {
    events.RECORD: (*_AMOUNT_FIELDS, "spent_at"),
    events.VOID: (*_AMOUNT_FIELDS, "spent_at", "voids"),
    events.WARNING: _ALERT_FIELDS,
    events.EXCEEDED: _ALERT_FIELDS,
    events.REFUSED: _ALERT_FIELDS,
    events.DELIVERED: ("delivers", "raised_at", "reached", "waits"),
    events.GRANT: _GRANT_FIELDS,
    events.REVOKE: (*_GRANT_FIELDS, "voids", "granted_at"),
    events.RESET: TOTAL_FIELDS,
    events.ADOPTED: TOTAL_FIELDS,
    events.SESSION_STARTED: ("session",),
}
_INTEGER_FIELDS = {*_AMOUNT_FIELDS, *TOTAL_FIELDS, *Usage._fields, "total_resets"}
_INTEGER_FIELDS |= {"base_limit", "raised_by"}
_INTEGER_FIELDS |= {f"max_{field}" for field in _AMOUNT_FIELDS}
_TEXT_FIELDS = {"id", "timestamp", "event", "change", "actor", "spent_at", "status", "key"}
_TEXT_FIELDS |= {"session", "model", "tool", "host", "agent", "period", "started_at", "log_sizes"}
_TEXT_FIELDS |= {"logged_at", "project", "root", "granted_at", "granted_to", "window"}
_TEXT_FIELDS |= {"scope", "measure", "voids", "delivers", "raised_at", "reached"}
_sound_shapes: set[tuple[object, ...]] = set()


def parse_event(line: bytes) -> Event | None:
    """Return the event on a timeline line, or None if the line is damaged."""
    try:
        event = _decode(line)
        if event["event"] not in KINDS:
            _refuse_newer_schema(event)
            # Every reader passes over a kind that a later version has added.
            common = {name: event[name] for name in _COMMON_FIELDS}
            return common if _has_common_fields(event) else None
        # Timelines hold few shapes, so each is checked once rather than a million times.
        shape = (event["event"], event["schema"], *event, *map(type, event.values()))
        if shape not in _sound_shapes:
            if not _is_sound(event):
                return None
            _sound_shapes.add(shape)
        written, spent = event["timestamp"], event.get("spent_at")
        if not _is_timestamp(written) or not (
            spent is None or spent == written or _is_timestamp(spent)
        ):
            return None
        if "total_tokens" in event:
            totals = read_totals(event)
            if min(totals) < 0 or max(totals) > MAX_TOTAL:
                return None
    except (ValueError, TypeError, LookupError, RecursionError):
        return None
    return event


def note_damage(context: Context, place: str) -> None:
    """Tell the person about a damaged line, unless many have been named already."""
    if context.notes.count("damage") < MAX_DAMAGE_NOTES:
        context.note(
            f"{place} is damaged and was left out. Repair that line, or delete it and record "
            "again any spend that it held",
            "damage",
        )
    else:
        context.note("more timeline lines are damaged. Repair those above, and run this again")


def _is_timestamp(text: str) -> bool:
    """Return whether text has a timestamp's form. An impossible date raises `ValueError`."""
    return (
        len(text) >= 20
        and text[10:17:3] == "T::"
        and text[-1] == "Z"
        and bool(datetime.fromisoformat(text))
    )


def _decode(line: bytes) -> Event:
    try:
        return _decoder()(line)
    except ValueError:  # msgspec refuses an editor's byte order mark, and half a surrogate pair.
        event: Event = parse_json(line)
        return event


@cache
def _decoder() -> Callable[[bytes], Event]:
    """Importing msgspec is slow, and a call that finds the index current reads no event."""
    import msgspec

    return msgspec.json.decode


def _is_sound(event: Event) -> bool:
    _refuse_newer_schema(event)
    return (
        _has_common_fields(event)
        and all(name in event for name in _REQUIRED.get(event["event"], ()))
        and all(type(event[name]) is int for name in _INTEGER_FIELDS & event.keys())
        and all(type(event[name]) is str for name in _TEXT_FIELDS & event.keys())
    )


def _has_common_fields(event: Event) -> bool:
    return all(type(event.get(name)) is str for name in _COMMON_FIELDS)


def _refuse_newer_schema(event: Event) -> None:
    if event["schema"] > SCHEMA:
        raise StoreError(
            f"the timeline holds events of schema {event['schema']}, and this version of Forge "
            f"reads schema {SCHEMA}. Upgrade Forge"
        )
