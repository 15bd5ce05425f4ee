"""A breakdown as a table, Markdown, CSV or JSON."""

import json

from forge.core.amounts import format_usd
from forge.reports.breakdown import Amounts, Breakdown, Fields
from forge.reports.tables import csv_table, markdown_table, text_table

NOT_GIVEN = "(none)"
#: The columns for people, and the field behind each.
COLUMNS = {
    "usd": "usd_nanos",
    "tokens": "tokens",
    "tool calls": "tool_calls",
    "records": "records",
    "cache reads": "cache_read_tokens",
    "subagent usd": "subagent_usd_nanos",
    "estimated usd": "estimated_usd_nanos",
    "plan usd": "plan_usd_nanos",
}
_CELLS = [(name, format_usd if name.endswith("_nanos") else str) for name in COLUMNS.values()]


def render(breakdown: Breakdown, fields: Fields, style: str) -> str:
    """Return a breakdown in the chosen format, with a column for each field."""
    rows = breakdown.rows(fields)
    if style == "json":
        return json.dumps(
            [dict(zip(fields, names, strict=True)) | amounts.as_json() for names, amounts in rows]
        )
    if style == "csv":
        numbers = [*Amounts().as_text()]
        cells = (
            [*(name or "" for name in names), *amounts.as_text().values()]
            for names, amounts in rows
        )
        return csv_table([*fields, *numbers], cells, numbers)
    if not rows:
        return "Nothing was spent."
    table = text_table if style == "table" else markdown_table
    lines = [
        [*(name or NOT_GIVEN for name in names), *columns_of(amounts)] for names, amounts in rows
    ]
    total = ["(total)", *[""] * (len(fields) - 1), *columns_of(breakdown.total())]
    return table([*fields, *COLUMNS], [*lines, total], COLUMNS)


def columns_of(amounts: Amounts) -> list[str]:
    """Return the cells that people are shown for one row."""
    return [as_text(getattr(amounts, name)) for name, as_text in _CELLS]
