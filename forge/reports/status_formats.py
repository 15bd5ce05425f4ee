"""The status as a table, Markdown or JSON."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from forge.core.amounts import NANOS_PER_USD, format_usd
from forge.core.measures import MEASURES
from forge.reports.status import Line, Status
from forge.reports.tables import markdown_table, text_table

BLOCKS = "█░"
ASCII_BLOCKS = "#-"
_BAR_CELLS = 10
_HEADERS = ("status", "used", "tokens", "usd", "tool calls", "usd/hour", "time left")
_NUMBERS = _HEADERS[2:]
_COLOURS = {"exceeded": "\x1b[31m", "warning": "\x1b[33m", "unjudged": "\x1b[35m"}
_NO_CHANGES = "No change has spent anything yet."


def as_table(status: Status, blocks: str, *, colour: bool) -> str:
    """Return the status as tables for a terminal."""

    def table(first_header: str, lines: list[Line]) -> str:
        rows = [_cells(line, blocks, status.now) for line in lines]
        header, rule, *texts = text_table((first_header, *_HEADERS), rows, _NUMBERS).split("\n")
        if colour:
            texts = [
                f"{_COLOURS[line.status]}{text}\x1b[0m" if line.status in _COLOURS else text
                for line, text in zip(lines, texts, strict=True)
            ]
        return "\n".join([header, rule, *texts])

    return _sections(status, table)


def as_markdown(status: Status) -> str:
    """Return the status as Markdown, for a pull request or a CI summary."""

    def table(first_header: str, lines: list[Line]) -> str:
        rows = [_cells(line, BLOCKS, status.now) for line in lines]
        return markdown_table((first_header, *_HEADERS), rows, _NUMBERS)

    return f"### Forge budget\n\n{_sections(status, table)}"


def as_json(status: Status) -> dict[str, Any]:
    """Return the status as one JSON object."""

    def described(line: Line) -> dict[str, Any]:
        return {
            **line.spend.as_json(),
            "status": line.status,
            "ceilings": [each.as_json() for each in line.standings],
            "exceeded": [each.as_json() for each in line.standings if each.status == "exceeded"],
            "per_hour": line.per_hour.as_json(),
            "seconds_left": line.seconds_left(status.now),
        }

    changes = [{"change": line.name, **described(line)} for line in status.changes]
    periods = {
        line.bucket.scope.name: {"period": line.name, **described(line)} for line in status.periods
    }
    sessions = [{"session": line.name, **described(line)} for line in status.sessions]
    return {"changes": changes, "sessions": sessions, **periods}


def _sections(status: Status, table: Callable[[str, list[Line]], str]) -> str:
    groups = {"change": status.changes, "session": status.sessions, "all changes": status.periods}
    tables = [table(header, lines) for header, lines in groups.items() if lines]
    return "\n\n".join(tables if status.changes or status.faults else [_NO_CHANGES, *tables])


def _cells(line: Line, blocks: str, now: datetime) -> list[str]:
    amounts = []
    for measure in MEASURES:
        ceiling = line.ceiling(measure)
        limit = "" if ceiling is None else f"/{measure.format(ceiling)}"
        amounts.append(measure.format(measure.of(line.spend)) + limit)
    name = f"{line.bucket.scope.noun} {line.name}" if line.bucket.period else line.name
    cent = NANOS_PER_USD // 100
    rate = format_usd(-(-line.per_hour.usd_nanos // cent) * cent) if any(line.per_hour) else "-"
    return [name, line.status, _bar(line.share(), blocks), *amounts, rate, _time_left(line, now)]


def _bar(share: float | None, blocks: str) -> str:
    if share is None:
        return "no ceiling"
    filled = int(min(share, 1) * _BAR_CELLS)
    percent = ">999%" if share >= 10 else f"{int(share * 100 + 1e-9)}%"
    return f"{blocks[0] * filled}{blocks[1] * (_BAR_CELLS - filled)} {percent}"


def _time_left(line: Line, now: datetime) -> str:
    seconds = line.seconds_left(now)
    if seconds is None:
        return "-"
    if line.status == "exceeded":
        return "stopped"
    hours, minutes = divmod(seconds // 60, 60)
    if hours >= 48:
        return f"{hours // 24}d"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m" if minutes else "<1m"
