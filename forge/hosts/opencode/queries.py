"""Selects the responses and the ended tool calls in OpenCode's database, as rows of one shape.

Version 1 keeps each as a `part` of a `message`. Version 2 has tables of its own in the same file,
where a response's usage is in its message. A response has two `fields`, and a call has five.
"""

import sqlite3
from collections.abc import Iterator, Mapping
from typing import NamedTuple


class Version(NamedTuple):
    """Names one version's tables, and gives its queries for all spend and for the first."""

    sessions: str
    messages: str
    everything: str
    first_only: str


class Selection(NamedTuple):
    """Picks some sessions that a person started. Their subagents come with them."""

    tops: str
    first_only: bool = False


_TOPS = "(parent_id IS NULL OR parent_id NOT IN (SELECT id FROM {sessions}))"
ONE_SESSION = Selection("id = :session")
SOME_SESSIONS = Selection("id IN (SELECT value FROM json_each(:names))")
ALL_SESSIONS = Selection(_TOPS)
FIRST_RESPONSES = Selection(
    _TOPS + " AND id IN (SELECT session_id FROM {messages} WHERE time_created >= :active)", True
)

# A fork copies its parent's messages with their old times, so those are older than `began`.
_FAMILY = """
WITH RECURSIVE family(id, top, folder, began) AS (
    SELECT id, id, directory, time_created FROM {sessions} WHERE {tops}
    UNION
    SELECT child.id, top, folder, time_created
    FROM {sessions} AS child JOIN family ON child.parent_id = family.id
)"""

# Only a hook has a `since`, and only a hook needs a tool's output.
_PARTS = """
SELECT part.rowid AS number, part.id, part.session_id, top, folder, message.time_created AS asked,
    part.time_created AS created, part.time_updated AS updated,
    CASE WHEN NOT json_valid(part.data) THEN NULL
        WHEN json_extract(part.data, '$.type') = 'tool' THEN json_extract(part.data,
            '$.tool', '$.callID', '$.state.error', '$.state.metadata.exit', '$.state.time.end')
        ELSE json_extract(part.data, '$.tokens', '$.cost') END AS fields,
    CASE WHEN :since AND json_valid(part.data)
        THEN json_extract(part.data, '$.state.output') END AS output,
    CASE WHEN json_valid(message.data) THEN
        json_extract(message.data, '$.modelID', '$.providerID', '$.time.completed') END AS model
FROM family
CROSS JOIN part ON {}
CROSS JOIN message ON message.id = part.message_id
WHERE part.time_updated >= :since AND message.time_created >= began AND CASE
    WHEN NOT json_valid(part.data) THEN 1
    WHEN json_extract(part.data, '$.type') = 'step-finish' THEN 1
    ELSE json_extract(part.data, '$.type') = 'tool'
        AND json_extract(part.data, '$.state.status') IN ('completed', 'error')
        AND coalesce(json_extract(part.data, '$.state.time.end'), part.time_updated) >= :since
END
ORDER BY part.time_updated, part.rowid
"""
_FIRST_PART = """part.rowid = (
    SELECT step.rowid FROM part AS step CROSS JOIN message AS own ON own.id = step.message_id
    WHERE step.session_id = family.id AND own.time_created >= began AND CASE
        WHEN json_valid(step.data) THEN json_extract(step.data, '$.type') = 'step-finish' END
    ORDER BY step.rowid LIMIT 1
)"""
_VERSION_1 = Version(
    "session", "message", _PARTS.format("part.session_id = family.id"), _PARTS.format(_FIRST_PART)
)

_MESSAGES = """
SELECT said.rowid AS number, said.id, said.session_id, top, folder, said.time_created AS asked,
    said.time_updated AS created, said.time_updated AS updated,
    CASE WHEN json_valid(data) THEN json_extract(data, '$.tokens', '$.cost') END AS fields,
    NULL AS output,
    CASE WHEN json_valid(data) THEN
        json_extract(data, '$.model.id', '$.model.providerID', '$.time.completed') END AS model
FROM family CROSS JOIN session_message AS said ON {messages}
WHERE {is_own} AND CASE WHEN json_valid(data) THEN json_type(data, '$.tokens') NOTNULL ELSE 1 END
"""
_OF_FAMILY = "said.session_id = family.id"
_FIRST_MESSAGE = """said.rowid = (
    SELECT own.rowid FROM session_message AS own
    WHERE own.session_id = family.id AND own.type = 'assistant' AND own.time_created >= began
        AND CASE WHEN json_valid(own.data) THEN json_type(own.data, '$.tokens') NOTNULL END
    ORDER BY own.seq LIMIT 1
)"""
_IS_OWN = """said.type IN ('assistant', 'compaction')
    AND said.time_updated >= :since AND said.time_created >= began"""
#: Version 2 copies the messages of version 1 under their own ids, and leaves the old tables.
_IS_NO_COPY = " AND NOT EXISTS (SELECT 1 FROM message WHERE message.id = said.id)"
_CALLS = """
UNION ALL
SELECT said.rowid, said.id || ':' || {place}, said.session_id, top, folder,
    said.time_created, said.time_created, said.time_updated,
    json_extract({call},
        '$.name', '$.id', '$.state.error', '$.state.metadata.exit', '$.time.completed'),
    CASE WHEN :since THEN json_extract({call}, '$.state.content') END, NULL
FROM family CROSS JOIN session_message AS said ON said.session_id = family.id CROSS JOIN {source}
WHERE {is_own} AND CASE WHEN json_valid({call}) THEN
    json_extract({call}, '$.state.status') IN ('completed', 'error')
    AND coalesce(json_extract({call}, '$.time.completed'), said.time_updated) >= :since END
"""
#: A message's content is inside it, or in a table apart.
_INSIDE = "json_each(CASE WHEN json_valid(said.data) THEN said.data END, '$.content')"
_APART = "session_part AS part ON part.message_id = said.id"


def versions_in(database: sqlite3.Connection, session: str | None = None) -> list[Version]:
    """Return the versions that have a session, or that have written to the database at all."""
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    found = [_VERSION_1] if "session" in tables else []
    if "session_v2" in tables:
        found.append(_version_2(tables))
    has_it = "SELECT 1 FROM {} WHERE id = ?"
    return [
        each
        for each in found
        if not session or database.execute(has_it.format(each.sessions), [session]).fetchone()
    ]


def rows(
    database: sqlite3.Connection,
    versions: list[Version],
    selection: Selection,
    values: Mapping[str, object],
) -> Iterator[sqlite3.Row]:
    """Yield the rows that were written at or after the value `since`."""
    for version in versions:
        tops = selection.tops.format(sessions=version.sessions, messages=version.messages)
        query = version.first_only if selection.first_only else version.everything
        family = _FAMILY.format(sessions=version.sessions, tops=tops)
        yield from database.execute(family + query, values)


def _version_2(tables: set[str]) -> Version:
    is_own = _IS_OWN + (_IS_NO_COPY if "message" in tables else "")
    everything = _MESSAGES.format(messages=_OF_FAMILY, is_own=is_own)
    everything += _CALLS.format(source=_INSIDE, place="key", call="value", is_own=is_own)
    if "session_part" in tables:
        everything += _CALLS.format(source=_APART, place="ordinal", call="part.data", is_own=is_own)
    first_only = _MESSAGES.format(messages=_FIRST_MESSAGE, is_own=is_own)
    return Version("session_v2", "session_message", everything, first_only)
