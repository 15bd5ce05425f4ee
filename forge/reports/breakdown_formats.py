"""A breakdown as a table, Markdown, CSV or JSON."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import tzinfo
from operator import attrgetter
from typing import NamedTuple

from forge.core import clock
from forge.core.amounts import dollars, short_count
from forge.core.plans import COVERED
from forge.core.wording import ID_CHARACTERS
from forge.reports.breakdown import Amounts, Breakdown, Fields, Row
from forge.reports.names import SessionFacts
from forge.reports.tables import csv_table, markdown_table, text_table

ON_PLAN = 'Dollars "on plan" are usage that a subscription covered, and not money paid.'

#: The columns for people, and the amount behind each.
_COLUMNS = {
    "dollars": "paid_usd_nanos",
    "on plan": "plan_usd_nanos",
    "tokens": "tokens",
    "tool calls": "tool_calls",
    "cache reads": "cache_read_tokens",
    "by subagents": "subagent_usd_nanos",
    "estimated": "estimated_usd_nanos",
}
_NOT_GIVEN = {"billing": "paid", "agent": "(no subagent)"}
#: A longer id was made by a host, and its start is enough to find it again.
_LONGEST_OWN_ID = 24


class ReadableTable(NamedTuple):
    """A table in words and rounded figures."""

    #: The headers of the columns that name a row.
    labels: list[str]
    #: The header of each column of figures, and the amount behind it.
    figures: dict[str, str]
    cells: list[tuple[str, ...]]


def render(breakdown: Breakdown, fields: Fields, style: str) -> str:
    """Return a breakdown in the chosen format, with a column for each field."""
    rows = breakdown.rows(fields)
    if style in ("json", "csv"):
        added = _session_columns(breakdown, fields, rows)
        as_fields = Amounts.as_json if style == "json" else Amounts.as_text
        exact = [
            dict(zip(fields, names, strict=True))
            | as_fields(amounts)
            | {name: column[number] for name, column in added.items()}
            for number, (names, amounts) in enumerate(rows)
        ]
        if style == "json":
            return json.dumps(exact)
        numbers = [*Amounts().as_text()]
        cells = ([cell or "" for cell in row.values()] for row in exact)
        return csv_table([*fields, *numbers, *added], cells, numbers)
    if not rows:
        return "Nothing was spent."
    labels, figures, lines = readable(breakdown, fields, rows)
    total = ["(total)", *[""] * (len(labels) - 1), *figures_of(breakdown.total(), figures)]
    table = text_table if style == "table" else markdown_table
    note = f"\n\n{ON_PLAN}" if "on plan" in figures else ""
    return table([*labels, *figures], [*lines, total], figures) + note


def readable(breakdown: Breakdown, fields: Fields, rows: Sequence[Row]) -> ReadableTable:
    """Return some rows as people are shown them."""
    named = {field: [names[place] for names, _ in rows] for place, field in enumerate(fields)}
    named |= _session_columns(breakdown, fields, rows)
    spent = [amounts for _, amounts in rows]
    figures = columns_for(spent)
    columns = [
        *(_in_words(field, values, breakdown.zone) for field, values in named.items()),
        *(map(_rounding(name), map(attrgetter(name), spent)) for name in figures.values()),
    ]
    return ReadableTable([*named], figures, [*zip(*columns, strict=True)])


def columns_for(rows: Sequence[Amounts]) -> dict[str, str]:
    """Return the columns of figures that are not all zero. Beside a plan, dollars are "paid"."""
    used = {h: name for h, name in _COLUMNS.items() if any(map(attrgetter(name), rows))}
    renamed = {"dollars": "paid"} if "on plan" in used else {}
    return {renamed.get(h, h): name for h, name in used.items()} or {"records": "records"}


def figures_of(amounts: Amounts, columns: dict[str, str]) -> list[str]:
    """Return a row's figures, rounded."""
    return [_rounding(name)(getattr(amounts, name)) for name in columns.values()]


def _rounding(name: str) -> Callable[[int], str]:
    return dollars if name.endswith("_nanos") else short_count


def _session_columns(
    breakdown: Breakdown, fields: Fields, rows: Sequence[Row]
) -> dict[str, list[str | None]]:
    """Return what each session's row says of it, besides the fields that were asked for."""
    if "session" not in fields:
        return {}
    place, unknown = fields.index("session"), SessionFacts()
    facts = [breakdown.sessions.get(names[place] or "", unknown) for names, _ in rows]
    return {name: [*map(attrgetter(name), facts)] for name in unknown._fields if name not in fields}


def _in_words(field: str, values: Sequence[str | None], zone: tzinfo) -> list[str]:
    """Return one column of names as people read them."""
    given = {value for value in values if value}
    words = {COVERED: "subscription"} if field == "billing" else {}
    if field == "started":
        words = {each: clock.local(each, zone) for each in given}
    elif field == "hour":
        words = {each: each.replace("T", " ") for each in given}
    elif field == "session":
        starts = Counter(each[:ID_CHARACTERS] for each in given)
        long = (each for each in given if len(each) > _LONGEST_OWN_ID)
        words = {each: start for each in long if starts[start := each[:ID_CHARACTERS]] == 1}
    missing = "" if field == "started" else _NOT_GIVEN.get(field, "(none)")
    return [words.get(value, value) if value else missing for value in values]
