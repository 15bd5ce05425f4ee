"""A breakdown as a table, Markdown, CSV or JSON."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from forge.core import clock
from forge.core.amounts import dollars, short_count
from forge.core.plans import COVERED
from forge.core.wording import ID_CHARACTERS
from forge.reports.breakdown import Amounts, Breakdown, Fields, Names, Row
from forge.reports.names import SessionFacts
from forge.reports.tables import csv_table, markdown_table, text_table

NOTHING_SPENT = "Nothing was spent."
ON_PLAN = '"on plan" is what a subscription covered, at list prices. It is not money paid.'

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
    cells: list[list[str]]


def render(breakdown: Breakdown, fields: Fields, style: str) -> str:
    """Return a breakdown in the chosen format, with a column for each field."""
    rows = breakdown.rows(fields)
    if style == "json":
        return json.dumps(
            [
                dict(zip(fields, names, strict=True))
                | amounts.as_json()
                | _about(breakdown, fields, names)
                for names, amounts in rows
            ]
        )
    if style == "csv":
        numbers = [*Amounts().as_text()]
        exact = (
            [*names, *amounts.as_text().values(), *_about(breakdown, fields, names).values()]
            for names, amounts in rows
        )
        cells = ([cell or "" for cell in row] for row in exact)
        return csv_table([*fields, *numbers, *_added_fields(fields)], cells, numbers)
    if not rows:
        return NOTHING_SPENT
    (labels, figures, lines), total = readable(breakdown, fields, rows), breakdown.total()
    lines.append(["(total)", *[""] * (len(labels) - 1), *figures_of(total, figures)])
    table = text_table if style == "table" else markdown_table
    note = f"\n\n{ON_PLAN}" if "on plan" in figures else ""
    return table([*labels, *figures], lines, figures) + note


def readable(breakdown: Breakdown, fields: Fields, rows: Sequence[Row]) -> ReadableTable:
    """Return some rows as people are shown them."""
    labels = [*fields, *_added_fields(fields)]
    named = [(*names, *_about(breakdown, fields, names).values()) for names, _ in rows]
    columns = [
        _in_words(label, [names[place] for names in named], breakdown)
        for place, label in enumerate(labels)
    ]
    figures = columns_for([amounts for _, amounts in rows])
    cells = [[*names, *figures_of(row[1], figures)] for row, *names in zip(rows, *columns, strict=True)]
    return ReadableTable(labels, figures, cells)


def columns_for(rows: Sequence[Amounts]) -> dict[str, str]:
    """Return the columns of figures that are not all zero. Beside a plan, dollars are "paid"."""
    used = {h: name for h, name in _COLUMNS.items() if any(getattr(row, name) for row in rows)}
    renamed = {"dollars": "paid"} if "on plan" in used else {}
    return {renamed.get(h, h): name for h, name in used.items()} or {"records": "records"}


def figures_of(amounts: Amounts, columns: dict[str, str]) -> list[str]:
    """Return a row's figures, rounded."""
    return [
        (dollars if name.endswith("_nanos") else short_count)(getattr(amounts, name))
        for name in columns.values()
    ]


def _added_fields(fields: Fields) -> list[str]:
    return [x for x in SessionFacts._fields if x not in fields] if "session" in fields else []


def _about(breakdown: Breakdown, fields: Fields, names: Names) -> dict[str, str | None]:
    """Return what a session's row says of it, besides the fields that were asked for."""
    if "session" not in fields:
        return {}
    facts = breakdown.sessions.get(names[fields.index("session")] or "") or SessionFacts()
    return {name: fact for name, fact in zip(facts._fields, facts, strict=True) if name not in fields}


def _in_words(field: str, values: Sequence[str | None], breakdown: Breakdown) -> list[str]:
    """Return one column of names as people read them."""
    given = {value for value in values if value}
    words = {COVERED: "subscription"} if field == "billing" else {}
    if field == "started":
        words = {each: clock.local(each, breakdown.zone) for each in given}
    elif field == "hour":
        words = {each: each.replace("T", " ") for each in given}
    elif field == "session":
        starts = Counter(each[:ID_CHARACTERS] for each in given)
        long = (each for each in given if len(each) > _LONGEST_OWN_ID)
        words = {each: start for each in long if starts[start := each[:ID_CHARACTERS]] == 1}
    missing = "" if field == "started" else _NOT_GIVEN.get(field, "(none)")
    return [words.get(value, value) if value else missing for value in values]
