"""The status for a person: one table in a terminal or in Markdown, and a few sentences."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from textwrap import fill
from typing import NamedTuple

from forge.core import clock
from forge.core.amounts import dollars
from forge.core.scopes import CHANGE, SUBAGENT
from forge.core.spend import EVERY_MEASURE, TOKENS, TOOL_CALLS, USD
from forge.core.text import counted, printable, shortened
from forge.core.verdict import Standing
from forge.core.wording import bucket_title
from forge.reports.status import Status, StatusRow
from forge.reports.tables import markdown_table, markdown_text, text_table

BLOCKS = "█░"
ASCII_BLOCKS = "#-"
_WIDTH = 80
_BAR_CELLS = 8
#: Without `--all`, a terminal shows this many lines, and any further ones that are not in order.
_USUAL_LINES = 15
_HEADERS = ("budget", "used", "spent", "time left")
_NUMBERS = _HEADERS[2:]
_COLOURS = {"exceeded": "\x1b[31m", "warning": "\x1b[33m", "unjudged": "\x1b[35m"}
_STATES = {"exceeded": "stopped", "unjudged": "not judged", "closed": "closed"}
#: Sooner than this into a month, one busy hour would give a wild forecast.
_FORECAST_AFTER = timedelta(days=1)


class _Line(NamedTuple):
    """One ceiling, or the spend of a bucket that has none."""

    title: str
    #: The share of the ceiling that is used. It is -1 where there is none.
    share: float
    spent: str
    status: str
    seconds_left: int | None

    def cells(self, blocks: str) -> list[str]:
        left = _STATES.get(self.status) or _duration(self.seconds_left)
        return [self.title, _bar(self.share, blocks), self.spent, left]


def as_table(statuses: Sequence[Status], blocks: str, *, colour: bool, whole: bool) -> str:
    """Return the status for a terminal. Unless `whole` is set, a long table is cut short."""
    every = _lines(statuses)
    lines = [x for n, x in enumerate(every) if whole or n < _USUAL_LINES or x.status in _COLOURS]
    rows = [line.cells(blocks) for line in lines]
    others = (max(len(row[n]) for row in [_HEADERS, *rows]) + 2 for n in range(1, len(_HEADERS)))
    room = _WIDTH - sum(others)
    rows = [[shortened(printable(title), room), *cells] for title, *cells in rows]
    header, rule, *texts = text_table(_HEADERS, rows, _NUMBERS).split("\n")
    for number, line in enumerate(lines if colour else ()):
        if line.status in _COLOURS:
            texts[number] = f"{_COLOURS[line.status]}{texts[number]}\x1b[0m"
    if hidden := len(every) - len(lines):
        texts.append(f"To see {counted(hidden, 'more line')}, add --all.")
    sentences = "\n".join(fill(printable(each), _WIDTH) for each in _sentences(statuses))
    return _joined("\n".join([header, rule, *texts]) if lines else "", sentences)


def as_markdown(statuses: Sequence[Status]) -> str:
    """Return the status as Markdown, for a pull request or a CI summary."""
    rows = [line.cells(BLOCKS) for line in _lines(statuses)]
    table = markdown_table(_HEADERS, rows, _NUMBERS) if rows else ""
    return f"### Forge budget\n\n{_joined(table, *map(markdown_text, _sentences(statuses)))}"


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts)) or "Nothing has been spent yet."


def _lines(statuses: Sequence[Status]) -> list[_Line]:
    """Return a line for each ceiling that has some spend. What is stopped comes first."""
    lines = []
    for status in statuses:
        for row in status.rows:
            title = bucket_title(row.tally.bucket, personal=status.project is None)
            left = row.seconds_left(status.now)
            lines += [_line(title, each, row, left) for each in row.standings if _shows(each, row)]
            if not row.standings and row.scope is CHANGE and _spent(row):
                lines.append(_Line(title, -1, _spent(row), row.status, None))
    return sorted(lines, key=lambda line: (line.status != "exceeded", -line.share))


def _shows(standing: Standing, row: StatusRow) -> bool:
    # A subagent's end is not recorded, so only those that are still spending are shown.
    is_over = row.scope is SUBAGENT and not any(row.per_hour.spend)
    return row.is_closed or (bool(standing.spent or standing.status != "ok") and not is_over)


def _line(title: str, standing: Standing, row: StatusRow, seconds_left: int | None) -> _Line:
    ratio = standing.limit.measure.ratio(standing.spent, standing.limit.amount)
    status = row.status if row.is_closed else standing.status
    is_tightest = standing.share() == row.share()
    return _Line(title, standing.share(), ratio, status, seconds_left if is_tightest else None)


def _spent(row: StatusRow) -> str:
    """Return the dollars of a bucket with no ceiling, or else whatever it has spent."""
    for measure in (USD, TOKENS, TOOL_CALLS):
        if amount := measure.of(row.tally.spend):
            return measure.rounded(amount) + ("" if measure.is_money else f" {measure.noun}")
    return "nothing" if row.is_closed or row.problems else ""


def _sentences(statuses: Sequence[Status]) -> Iterator[str]:
    for status in statuses:
        if status.paused_until:
            until = f"{clock.local(status.paused_until, status.zone)} {status.zone}"
            yield f"Your personal budget is paused until {until}. To end that: forge pause --end"
        yield from _month(status)
        for row in status.rows:
            title = bucket_title(row.tally.bucket, personal=status.project is None)
            for grant in row.tally.grants:
                measure = EVERY_MEASURE[grant.measure]
                amount = measure.rounded(grant.granted)
                yield f"Grant {grant.id} gave {title} {amount} more ({measure.key})."


def _month(status: Status) -> Iterator[str]:
    """Yield what the month has cost, and what it will have cost at its rate so far."""
    ((bucket, spend, _, covered, _),) = (row.tally for row in status.of("monthly"))
    who, paid = "This project has" if status.project else "You have", spend.usd_nanos - covered
    if not (bucket.period and spend.usd_nanos):
        return
    start, end = map(datetime.fromisoformat, (bucket.period.start, bucket.period.end))
    sentence = f"{who} spent {dollars(paid)} this month"
    if paid and status.now - start >= _FORECAST_AFTER:
        sentence += (
            f", on course for {dollars(round(paid * ((end - start) / (status.now - start))))}"
        )
    yield f"{sentence}."
    if covered:
        yield f"A subscription covered a further {dollars(covered)} at list prices."


def _bar(share: float, blocks: str) -> str:
    if share < 0:
        return "no ceiling"
    filled = int(min(share, 1) * _BAR_CELLS)
    percent = ">999%" if share >= 10 else f"{int(share * 100 + 1e-9)}%"
    return f"{blocks[0] * filled}{blocks[1] * (_BAR_CELLS - filled)} {percent:>4}"


def _duration(seconds: int | None) -> str:
    if seconds is None:
        return ""
    hours, minutes = divmod(max(0, seconds) // 60, 60)
    if hours >= 48:
        return f"{hours // 24}d"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m" if minutes else "<1m"
