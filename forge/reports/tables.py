"""Tables in which users' text stays text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from unicodedata import category, east_asian_width

from forge.core.text import printable, shortened

Rows = Iterable[Sequence[str]]

_MARKDOWN_MARKUP = re.compile(r"[\\`*_\[\]|~#@$!]|:(?=//|\w+:)|(?<=www)\.")
_FORMULA_START = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def text_table(headers: Sequence[str], rows: Rows, numbers: Collection[str] = ()) -> str:
    """Return a table for a terminal. `numbers` names the columns that align right."""
    columns = []
    for header, *cells in zip(headers, *rows, strict=True):
        texts = [header, *(cells if header in numbers else (printable(x).strip() for x in cells))]
        widths = [*map(width, texts)]
        pad, size = str.rjust if header in numbers and cells else str.ljust, max(widths)
        first, *rest = (pad(x, size + len(x) - own) for x, own in zip(texts, widths, strict=True))
        columns.append([first, "-" * size, *rest])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def width(text: str) -> int:
    """Return how many of a terminal's columns a text takes up."""
    if text.isascii():
        return len(text)
    seen = (each for each in text if category(each) not in ("Mn", "Me", "Cf"))
    return sum(2 if east_asian_width(each) in "WF" else 1 for each in seen)


def fitted(text: str, columns: int) -> str:
    """Return a text that takes up at most so many columns, with its middle left out if need be."""
    tries = (shortened(printable(text), most) for most in range(columns, 0, -1))
    return next((each for each in tries if width(each) <= columns), "")


def markdown_table(headers: Sequence[str], rows: Rows, numbers: Collection[str] = ()) -> str:
    """Return a Markdown table. It is not padded, because its renderer aligns the columns."""
    rule = ["---:" if header in numbers else "---" for header in headers]
    lines = [headers, rule, *([*map(markdown_text, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def markdown_text(text: str) -> str:
    """Return text with everything escaped that Markdown would act on."""
    text = _MARKDOWN_MARKUP.sub(r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def csv_table(headers: Sequence[str], rows: Rows, numbers: Collection[str] = ()) -> str:
    """Return a CSV table in which no cell runs as a formula."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(headers)
    for row in rows:
        cells = zip(headers, row, strict=True)
        writer.writerow(cell if header in numbers else _inert(cell) for header, cell in cells)
    return output.getvalue().removesuffix("\n")


def _inert(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return ("'" if _FORMULA_START.match(text) else "") + printable(text)
