"""A breakdown as a table, Markdown, CSV or JSON."""

import json

from forge.reports.amounts import Amounts
from forge.reports.breakdown import Breakdown
from forge.reports.tables import csv_table, markdown_table, text_table

NOT_GIVEN = "(none)"
#: The columns for people, and the field behind each.
COLUMNS = {
    "usd": "usd",
    "tokens": "tokens",
    "tool calls": "tool_calls",
    "records": "records",
    "cache reads": "cache_read_tokens",
    "subagent usd": "subagent_usd",
    "estimated usd": "estimated_usd",
}


def render(breakdown: Breakdown, field: str, style: str) -> str:
    """Return a breakdown by one field in the chosen format."""
    rows = breakdown.rows(field)
    if style == "json":
        return json.dumps([{field: name, **amounts.as_json()} for name, amounts in rows])
    if style == "csv":
        names = [*Amounts().as_text()]
        cells = ([name or "", *amounts.as_text().values()] for name, amounts in rows)
        return csv_table([field, *names], cells, names)
    if not rows:
        return "Nothing was spent."
    table = text_table if style == "table" else markdown_table
    lines = [[name or NOT_GIVEN, *columns_of(amounts)] for name, amounts in rows]
    return table([field, *COLUMNS], [*lines, ["(total)", *columns_of(breakdown.total())]], COLUMNS)


def columns_of(amounts: Amounts) -> list[str]:
    """Return the cells that people are shown for one row."""
    text = amounts.as_text()
    return [text[name] for name in COLUMNS.values()]
