"""Reads records several times as fast as `parsing`, for the index to be built from many of them.

Importing msgspec takes as long as parsing some thousand lines, so only a long replay loads this.
"""

from typing import Annotated, Any, Literal

import msgspec

from forge.core.amounts import MAX_TOTAL
from forge.core.events import RECORD, SCHEMA, TOTAL_FIELDS
from forge.timeline import parsing
from forge.timeline.facts import Facts
from forge.timeline.parsing import is_timestamp, parse_facts

# The decoder checks all that `parse_event` does, and gives a record the attributes of `Facts`.
_TYPES: dict[str, Any] = {
    **Facts.__annotations__,
    **dict.fromkeys(parsing.TEXT_FIELDS, str),
    **dict.fromkeys(parsing.INTEGER_FIELDS, int),
    **dict.fromkeys(TOTAL_FIELDS, Annotated[int, msgspec.Meta(ge=0, le=MAX_TOTAL)]),
    "event": Literal[RECORD],
    "schema": Literal[SCHEMA],
}
_REQUIRED = {"schema", *parsing.COMMON_FIELDS, *parsing.REQUIRED[RECORD], *TOTAL_FIELDS}
_FIELDS = [
    (name, kind, msgspec.NODEFAULT if name in _REQUIRED else Facts._field_defaults.get(name))
    for name, kind in _TYPES.items()
]
_Record: Any = msgspec.defstruct("Record", _FIELDS, kw_only=True, gc=False)
_decode_record = msgspec.json.Decoder(_Record).decode


def parse_facts_quickly(line: bytes) -> Facts | None:
    """Return what `parse_facts` does."""
    try:
        record: Facts = _decode_record(line)
        written, spent = record.timestamp, record.spent_at
        if is_timestamp(written) and (spent == written or is_timestamp(spent)):
            return record
    except (ValueError, RecursionError, msgspec.MsgspecError):
        pass
    return parse_facts(line)  # It reads the other kinds, and alone decides that a line is damaged.
