"""The HTML report: one file that needs no network and runs no script."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from forge.core import clock
from forge.core.spend import TOKENS, TOOL_CALLS, USD, Measure
from forge.core.text import printable
from forge.policy.config import Config
from forge.reports import breakdown_formats as formats
from forge.reports import status_table
from forge.reports.breakdown import PERIODS, Breakdown, Fields, Row
from forge.reports.status import Status

_USUAL_FIELDS = ("project", "actor", "change", "session", "model", "host", "tool", "day")
_HOURS = ("hour",)
#: The most days that a chart covers with a bar for each of these periods, and a bar's label.
_BAR_PERIODS = {"hour": 2, "day": 92, "week": 730, "month": 3650}
_BAR_LABELS = {"hour": "%H:00", "day": "%d %b", "week": "W%V", "month": "%b %Y"}
_SHOWN_CEILINGS = 6
_SHOWN_ROWS, _MOST_ROWS = 8, 200
#: A table has room for the first few kinds of figure. The tiles have them all.
_TABLE_FIGURES = ("paid_usd_nanos", "plan_usd_nanos", "tokens", "tool_calls")


def tables(config: Config, asked: Fields | None) -> list[Fields]:
    """Return the tables that a page needs, with the one that `--by` asked for first."""
    # Many projects have a change called main.
    change = ("change", "project") if config.spans_projects else ("change",)
    usual = [change if field == "change" else (field,) for field in _USUAL_FIELDS]
    return [*dict.fromkeys(filter(None, [asked, *usual, _HOURS]))]


def render(breakdown: Breakdown, asked: Fields | None, status: Status, config: Config) -> str:
    """Return the page, for a breakdown that has all of `tables`."""
    total, hours, wanted = breakdown.total(), breakdown.rows(_HOURS), breakdown.wanted
    tiles = formats.columns_for([total])
    measure = next((each for each in (USD, TOKENS) if each.of(total)), TOOL_CALLS)
    # The ceilings say nothing about a time that is over, or about a part of the spend.
    is_current = wanted.until > clock.stamp(status.now) and breakdown.chosen.keys() <= {"change"}
    ceilings = [line for line in status_table.lines_of([status]) if is_current and line.share >= 0]
    daily = None if breakdown.chosen else config.table("daily").get(measure.key)
    owner = "Your spend" if config.kind == "personal" else "Spend in all projects"

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["plain"] = printable
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=f"Spend in {status.project}" if status.project else owner,
        chosen=[f"{field} {value}" for field, value in breakdown.chosen.items()],
        written=f"{clock.local(clock.stamp(status.now), status.zone)} {status.zone}",
        tiles=dict(zip(tiles, formats.figures_of(total, tiles), strict=True)),
        on_plan=formats.ON_PLAN if total.plan_usd_nanos else "",
        chart=hours and _chart(hours, measure, daily),
        ceilings=status_table.foremost(ceilings, None)[:_SHOWN_CEILINGS],
        forecast=is_current and " ".join(status_table.month_in_words(status)),
        tables=_sections(breakdown, asked, measure),
        shown_rows=_SHOWN_ROWS,
    )


def _chart(hours: Sequence[Row], measure: Measure, daily: int | None) -> dict[str, Any]:
    """Return a bar for each period from the first day's to the last day's, with none left out."""
    spent = {datetime.fromisoformat(hour or ""): amounts for (hour,), amounts in hours}
    first, last = (each(spent).replace(hour=0) for each in (min, max))
    days = min((last - first).days + 1, max(_BAR_PERIODS.values()))
    period = next(name for name, most in _BAR_PERIODS.items() if days <= most)
    name, whole, covered = PERIODS[period], Counter[str](), Counter[str]()
    for moment, amounts in spent.items():
        whole[name(moment)] += measure.of(amounts)
        covered[name(moment)] += amounts.plan_usd_nanos
    steps = range(-24 * (days - 1), 24, 1 if period == "hour" else 24)
    moments = (last + timedelta(hours=step) for step in steps)
    labels = {name(moment): moment.strftime(_BAR_LABELS[period]) for moment in moments}
    peak = max(1, *whole.values())
    # A ceiling far above the bars would flatten them.
    ceiling = daily if daily and period == "day" and daily <= 2 * peak else 0
    return {
        "measure": measure,
        "period": period,
        "days": sorted({first.date(), last.date()}),
        "bars": [(x.replace("T", " "), label, whole[x], covered[x]) for x, label in labels.items()],
        "top": _round_figure(max(peak, ceiling)),
        "ceiling": ceiling,
    }


def _round_figure(amount: int) -> int:
    """Return the top of a chart's axis, whose half is a round figure too."""
    step: int = 10 ** max(0, len(str(amount)) - 2)
    return next(n * step for n in (2, 4, 10, 12, 16, 20, 30, 40, 60, 80, 100) if n * step >= amount)


def _sections(
    breakdown: Breakdown, asked: Fields | None, measure: Measure
) -> Iterator[dict[str, Any]]:
    """Yield each table that tells something, with each row's share of the largest."""
    for fields in breakdown.tables:
        rows = (
            breakdown.rows(fields) if fields == asked else _telling_rows(breakdown, fields, measure)
        )
        if not rows:
            continue
        own_measure = measure if any(measure.of(amounts) for _, amounts in rows) else TOOL_CALLS
        listed = rows[:_MOST_ROWS]
        table = formats.readable(breakdown, fields, listed)
        sizes = [max(0, own_measure.of(amounts)) for _, amounts in listed]
        yield {
            "fields": fields,
            "labels": table.labels,
            "figures": [h for h, name in table.figures.items() if name in _TABLE_FIGURES],
            "rows": table.cells,
            "shares": [round(100 * size / max(1, *sizes), 1) for size in sizes],
            "left_out": len(rows) - len(listed),
        }


def _telling_rows(breakdown: Breakdown, fields: Fields, measure: Measure) -> list[Row]:
    """Return the rows of a table that nobody asked for, or none if it would add nothing."""
    rows, field = breakdown.rows(fields), fields[0]
    # Hosts bill responses and not tools, so a tool call has no model, and a response no tool.
    if field in ("tool", "model"):
        rows = [row for row in rows if row[0][0] or (field == "model" and row[1].usd_nanos)]
    is_total = len(rows) == 1 and field in ("project", "actor", "host", "day")
    if fields == _HOURS or is_total or not any(names[0] for names, _ in rows):
        return []
    return rows[::-1] if field == "day" else sorted(rows, key=lambda row: -measure.of(row[1]))
