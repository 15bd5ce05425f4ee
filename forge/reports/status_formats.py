"""The status as a table, Markdown or JSON."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from forge.core import clock
from forge.core.amounts import NANOS_PER_USD, format_usd
from forge.core.spend import MEASURE_BY_KEY, MEASURES
from forge.core.verdict import Grant
from forge.reports.status import Status, StatusRow
from forge.reports.tables import Rows, markdown_table, text_table

BLOCKS = "█░"
ASCII_BLOCKS = "#-"
_BAR_CELLS = 10
_HEADERS = ("status", "used", "tokens", "usd", "tool calls", "usd/hour", "time left")
_NUMBERS = _HEADERS[2:]
_COLOURS = {"exceeded": "\x1b[31m", "warning": "\x1b[33m", "unjudged": "\x1b[35m"}
_NO_CHANGES = "No change has spent anything yet."


def as_table(statuses: Sequence[Status], blocks: str, *, colour: bool) -> str:
    """Return the status as tables for a terminal."""

    def table(first_header: str, lines: list[StatusRow]) -> str:
        rows = [_cells(line, blocks, statuses[0].now) for line in lines]
        header, rule, *texts = text_table((first_header, *_HEADERS), rows, _NUMBERS).split("\n")
        if colour:
            texts = [
                f"{_COLOURS[line.status]}{text}\x1b[0m" if line.status in _COLOURS else text
                for line, text in zip(lines, texts, strict=True)
            ]
        return "\n".join([header, rule, *texts])

    return _sections(statuses, table, text_table)


def as_markdown(statuses: Sequence[Status]) -> str:
    """Return the status as Markdown, for a pull request or a CI summary."""

    def table(first_header: str, lines: list[StatusRow]) -> str:
        rows = [_cells(line, BLOCKS, statuses[0].now) for line in lines]
        return markdown_table((first_header, *_HEADERS), rows, _NUMBERS)

    return f"### Forge budget\n\n{_sections(statuses, table, markdown_table)}"


def as_json(statuses: Sequence[Status]) -> dict[str, Any]:
    """Return the first budget's status as one JSON object. A second one goes under "personal"."""
    status = statuses[0]

    def described(line: StatusRow) -> dict[str, Any]:
        return {
            **line.spend.as_json(),
            "status": line.status,
            "ceilings": [each.as_json() for each in line.standings],
            "exceeded": [each.as_json() for each in line.standings if each.status == "exceeded"],
            "per_hour": line.per_hour.as_json(),
            "seconds_left": line.seconds_left(status.now),
        }

    def of_actor(line: StatusRow) -> dict[str, Any]:
        period = line.bucket.period
        return {
            "actor": line.name,
            "scope": line.bucket.scope.table,
            "period": period and period.name,
        }

    windows = [line for line in status.periods if line.bucket.scope.window]
    periods = [line for line in status.periods if not line.bucket.scope.window]
    return {
        "changes": [{"change": line.name, **described(line)} for line in status.changes],
        "sessions": [{"session": line.name, **described(line)} for line in status.sessions],
        **{line.bucket.scope.name: {"period": line.name, **described(line)} for line in periods},
        "rolling": [{"window": line.name, **described(line)} for line in windows],
        "actors": [of_actor(line) | described(line) for line in status.actors],
        "grants": [
            {
                "id": grant.id,
                "granted_at": grant.granted_at,
                "scope": line.bucket.scope.name,
                "name": line.name,
                "measure": grant.measure,
                **MEASURE_BY_KEY[f"max_{grant.measure}"].json_fields("raised_by", grant.raised_by),
            }
            for line in status.lines()
            for grant in line.grants
        ],
        **({"personal": as_json(statuses[1:])} if statuses[1:] else {}),
    }


def _sections(
    statuses: Sequence[Status],
    table: Callable[[str, list[StatusRow]], str],
    plain_table: Callable[[Sequence[str], Rows], str],
) -> str:
    sections = []
    for status in statuses:
        if not (status.changes or status.faults or status.personal):
            sections.append(_NO_CHANGES)
        groups = {
            "change": status.changes,
            "personal session" if status.personal else "session": status.sessions,
            "personal budget" if status.personal else "all changes": status.periods,
            "actor": status.actors,
        }
        sections += [table(header, lines) for header, lines in groups.items() if lines]
        grants = [_grant_cells(line, grant) for line in status.lines() for grant in line.grants]
        if grants:
            sections.append(plain_table(("grant", "for", "raised by", "given (UTC)"), grants))
    return "\n\n".join(sections)


def _grant_cells(line: StatusRow, grant: Grant) -> list[str]:
    measure = MEASURE_BY_KEY[f"max_{grant.measure}"]
    amount = f"{measure.name} {measure.format(grant.raised_by)}"
    return [grant.id, _title(line), amount, clock.local(grant.granted_at, UTC)]


def _title(line: StatusRow) -> str:
    scope, owner, period, _ = line.bucket
    when = f"{scope.noun} {period.name}" if period else ""
    return ", ".join(filter(None, (owner, when)))


def _cells(line: StatusRow, blocks: str, now: datetime) -> list[str]:
    amounts = []
    for measure in MEASURES:
        ceiling = line.ceiling(measure)
        limit = "" if ceiling is None else f"/{measure.format(ceiling)}"
        amounts.append(measure.format(measure.of(line.spend)) + limit)
    name = _title(line)
    cent = NANOS_PER_USD // 100
    rate = format_usd(-(-line.per_hour.usd_nanos // cent) * cent) if any(line.per_hour) else "-"
    return [name, line.status, _bar(line.share(), blocks), *amounts, rate, _time_left(line, now)]


def _bar(share: float | None, blocks: str) -> str:
    if share is None:
        return "no ceiling"
    filled = int(min(share, 1) * _BAR_CELLS)
    percent = ">999%" if share >= 10 else f"{int(share * 100 + 1e-9)}%"
    return f"{blocks[0] * filled}{blocks[1] * (_BAR_CELLS - filled)} {percent}"


def _time_left(line: StatusRow, now: datetime) -> str:
    seconds = line.seconds_left(now)
    if seconds is None:
        return "-"
    if line.status == "exceeded":
        return "stopped"
    hours, minutes = divmod(seconds // 60, 60)
    if hours >= 48:
        return f"{hours // 24}d"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m" if minutes else "<1m"
