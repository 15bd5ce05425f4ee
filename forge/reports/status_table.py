"""The status for a person: one table in a terminal or in Markdown, and a few sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from textwrap import wrap
from typing import NamedTuple

from forge.core import clock
from forge.core.amounts import dollars
from forge.core.scopes import CHANGE, PLAN, SUBAGENT
from forge.core.spend import TOKENS, TOOL_CALLS, USD, Measure
from forge.core.text import counted, printable
from forge.core.verdict import Standing
from forge.core.wording import bucket_title, way_on
from forge.reports.status import Status, StatusRow
from forge.reports.tables import fitted, markdown_table, markdown_text, text_table, width

BLOCKS = "█░"
ASCII_BLOCKS = "#-"
_WIDTH = 80
_BAR_CELLS = 8
#: Without `--all`, a terminal shows this many lines about each of these, and any that matter now.
_USUAL_LINES = {"change": 5, "session": 3, "agent": 3, "actor": 5, "plan": 4}
_HEADERS = ("budget", "used", "spent", "time left")
_NUMBERS = _HEADERS[2:]
_COLOURS = {"exceeded": "\x1b[31m", "warning": "\x1b[33m", "unjudged": "\x1b[35m"}
_WHO_HAS = {
    "project": "This project has",
    "organisation": "The organisation has",
    "personal": "You have",
}
_STATES = {"exceeded": "stopped", "unjudged": "not judged", "closed": "closed"}


class Line(NamedTuple):
    """One ceiling, or the spend of a change that has none."""

    row: StatusRow
    title: str
    #: The share of the ceiling that is used. It is -1 where there is none.
    share: float
    spent: str
    status: str
    measure: Measure | None = None
    seconds_left: int | None = None
    #: What else a person needs to know, such as which session this is.
    notes: Sequence[str] = ()

    def cells(self, blocks: str) -> list[str]:
        """Return the line's cells, with a bar that is drawn in two characters."""
        left = _STATES.get(self.status) or _duration(self.seconds_left)
        return [self.title, _bar(self.share, blocks), self.spent, left]


def as_table(
    statuses: Sequence[Status], blocks: str, change: str | None, *, colour: bool, whole: bool
) -> str:
    """Return the status for a terminal, where the person works on `change`.

    Unless `whole` is set, a long table is cut short.
    """
    every = lines_of(statuses)
    lines = every if whole else foremost(every, change)
    texts = _table(lines, blocks, colour=colour) if lines else []
    if hidden := len(every) - len(lines):
        stopped = sum(x.status == "exceeded" for x in every) - sum(
            x.status == "exceeded" for x in lines
        )
        among = f" ({stopped} stopped)" if stopped else ""
        texts.append(f"To see {counted(hidden, 'more line')}{among}, add --all.")
    sentences = [text for each in _sentences(statuses) for text in wrap(printable(each), _WIDTH)]
    # A grant that names no one is for the work in this folder.
    own = (x.row for x in every if _is_change(x, change) or not x.row.scope.owner_field)
    if crossed := [each for row in own for each in row.standings if each.status == "exceeded"]:
        sentences += wrap(printable(way_on(crossed)), _WIDTH, break_on_hyphens=False)
    return _joined("\n".join(texts), "\n".join(sentences))


def as_markdown(statuses: Sequence[Status]) -> str:
    """Return the status as Markdown, for a pull request or a CI summary."""
    lines = (x._replace(title="; ".join([x.title, *x.notes])) for x in lines_of(statuses))
    rows = [line.cells(BLOCKS) for line in lines]
    table = markdown_table(_HEADERS, rows, _NUMBERS) if rows else ""
    return f"### Forge budget\n\n{_joined(table, *map(markdown_text, _sentences(statuses)))}"


def lines_of(statuses: Sequence[Status]) -> list[Line]:
    """Return a line for each ceiling that has some spend. What is stopped comes first."""
    lines = []
    for status in statuses:
        for row in status.rows:
            title = bucket_title(row.tally.bucket, status.budget)
            lines += [
                _line(title, each, row, status) for each in row.standings if _shows(each, row)
            ]
            if not row.standings and row.scope is CHANGE and _spent(row):
                lines.append(Line(row, title, -1, _spent(row), row.status))
    return sorted(lines, key=lambda line: (line.status != "exceeded", -line.share))


def foremost(lines: Sequence[Line], change: str | None) -> list[Line]:
    """Return the first few lines of each kind, so that old changes cannot crowd out today."""
    counts, seen, kept = Counter[str](), set(), []
    for line in lines:
        row, kind = line.row, line.row.scope.owner_field or line.row.scope.only
        # Both budgets may limit one session or plan, and then the tighter ceiling says enough.
        subject = row.scope.label, row.name, line.measure
        if kind and subject in seen and line.status != "exceeded":
            continue
        seen.add(subject)
        counts[kind] += 1
        matters = _is_change(line, change) or (line.status in _COLOURS and any(row.per_hour.spend))
        if matters or counts[kind] <= _USUAL_LINES.get(kind, len(lines)):
            kept.append(line)
    return kept


def month_in_words(status: Status) -> list[str]:
    """Return what the month has cost, and what it will have cost at the recent rate."""
    (row,) = status.of("monthly")
    period, covered = row.tally.bucket.period, row.tally.plan_usd_nanos
    who, paid = (
        _WHO_HAS[status.budget],
        row.tally.spend.usd_nanos - covered,
    )
    if not (period and (paid or covered)):
        return []
    sentence = f"{who} spent {dollars(paid)} this month"
    if paid and status.paid_per_day:
        days_left = (datetime.fromisoformat(period.end) - status.now) / timedelta(days=1)
        forecast, ceiling = paid + round(status.paid_per_day * days_left), row.ceiling(USD)
        sentence += f", on course for {dollars(forecast)}"
        if ceiling is not None and paid <= ceiling < forecast:
            sentence += f", which is over the ceiling of {dollars(ceiling)}"
    further = f"A subscription covered a further {dollars(covered)} at list prices."
    return [f"{sentence}.", further] if covered else [f"{sentence}."]


def _table(lines: Sequence[Line], blocks: str, *, colour: bool) -> list[str]:
    rows = [line.cells(blocks) for line in lines]
    room = _WIDTH - sum(
        max(map(width, cells)) + 2 for cells in [*zip(_HEADERS, *rows, strict=True)][1:]
    )
    rows = [[fitted(title, room), *cells] for title, *cells in rows]
    header, rule, *body = text_table(_HEADERS, rows, _NUMBERS).split("\n")
    texts = [header, rule]
    for line, text in zip(lines, body, strict=True):
        start = _COLOURS.get(line.status) if colour else None
        texts.append(f"{start}{text}\x1b[0m" if start else text)
        texts += [f"  {fitted(note, _WIDTH - 2)}" for note in line.notes]
    return texts


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts)) or "Nothing has been spent yet."


def _is_change(line: Line, change: str | None) -> bool:
    return line.row.scope is CHANGE and line.row.name == change


def _shows(standing: Standing, row: StatusRow) -> bool:
    # A subagent's end is not recorded, so only those that are still spending are shown.
    is_over = row.scope is SUBAGENT and not any(row.per_hour.spend)
    has_news = standing.spent or standing.limit.granted or standing.status != "ok"
    return row.is_closed or (bool(has_news) and not is_over)


def _line(title: str, standing: Standing, row: StatusRow, status: Status) -> Line:
    ratio = standing.limit.measure.ratio(standing.spent, standing.limit.amount)
    state = row.status if row.is_closed else standing.status
    is_tightest = standing.share() == row.share()
    left = row.seconds_left(status.now) if is_tightest else None
    notes = [*_notes(standing, row, status)]
    return Line(row, title, standing.share(), ratio, state, standing.limit.measure, left, notes)


def _notes(standing: Standing, row: StatusRow, status: Status) -> Iterator[str]:
    def when(stamp: str) -> str:
        today = clock.local(clock.stamp(status.now), status.zone)[:11]
        return clock.local(stamp, status.zone).removeprefix(today)

    facts = status.sessions.get(row.name) if row.scope.owner_field == "session" else None
    if facts and facts.started:
        place = "" if status.project or not facts.project else f" in {facts.project}"
        yield f"on {facts.change}{place}, since {when(facts.started)}"
    if row.scope.name == PLAN.name and standing.bucket.period:
        yield f"resets at {when(standing.bucket.period.end)}"
    for grant in row.tally.grants:
        if standing.limit.granted and grant.raises(standing.limit):
            amount = standing.limit.measure.rounded(grant.granted)
            yield f"granted {amount} at {when(grant.granted_at)} (event {grant.id})"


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
        yield from month_in_words(status)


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
