"""The geometry of the HTML report's charts. Positions are percentages of the plot."""

from collections.abc import Collection, Sequence
from datetime import date, datetime, tzinfo
from typing import NamedTuple

from forge.core import clock
from forge.core.amounts import MEASURES, NANOS_PER_USD, format_usd
from forge.reports.breakdown import Row
from forge.reports.histories import History

_HEADROOM = 1.12
_FEWEST_DAYS = 7


class Marker(NamedTuple):
    kind: str
    x: float
    y: float
    text: str


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    text: str


class Chart(NamedTuple):
    title: str
    caption: str
    first_label: str
    last_label: str
    #: Heights that are labelled with their amount.
    levels: Sequence[tuple[float, str]]
    ceiling_path: str
    markers: Sequence[Marker]
    spend_path: str = ""
    bars: Sequence[Bar] = ()


def daily_chart(
    days: Sequence[Row], ceilings: Sequence[int | None], crossed: Collection[str]
) -> Chart:
    """`ceilings` is `[daily]` as it now stands."""
    totals = [sum(amounts[column] for _, amounts in days) for column in range(3)]
    column = _telling_column(totals, ceilings)
    measure, ceiling = MEASURES[column], ceilings[column]
    spent = {date.fromisoformat(day or "").toordinal(): amounts[column] for day, amounts in days}
    last = max(spent)
    first = max(1, min(min(spent), last - _FEWEST_DAYS + 1))
    peak, slot = max(spent.values()), 100 / (last - first + 1)
    top = max(peak, ceiling or 0)
    bars, markers = [], []
    for ordinal, amount in spent.items():
        day, x, y = date.fromordinal(ordinal), (ordinal - first) * slot, _height(amount, top)
        text = f"{day}: {_amount(measure, amount)}"
        bars.append(Bar(round(x + slot * 0.1, 3), y, round(max(slot * 0.8, 0.15), 3), text))
        if day.isoformat() in crossed:
            markers.append(Marker("crossing", round(x + slot / 2, 2), y, f"Crossed on {text}"))
    return Chart(
        f"{_noun(measure).capitalize()} by day",
        "" if ceiling is None else f"daily ceiling now {_amount(measure, ceiling)}",
        str(date.fromordinal(first)),
        str(date.fromordinal(last)),
        _levels(measure, peak, ceiling, top),
        "" if ceiling is None else f"M0 {_height(ceiling, top)}H100",
        markers,
        bars=bars,
    )


def ledger_chart(change: str, history: History, zone: tzinfo) -> Chart:
    points = history.points
    crossed = [m.event["measure"] for m in history.marks if m.event.get("scope") == "change"]
    peaks = [max(point.totals[column] for point in points) for column in range(3)]
    if crossed and crossed[-1] in MEASURES:
        column = MEASURES.index(crossed[-1])
    else:
        column = _telling_column(peaks, points[-1].ceilings)
    measure, ceiling = MEASURES[column], points[-1].ceilings[column]
    top = max(peaks[column], *(point.ceilings[column] or 0 for point in points))
    start, end = (datetime.fromisoformat(point.at) for point in (points[0], points[-1]))

    def across(at: str) -> float:
        elapsed = (datetime.fromisoformat(at) - start) / (end - start) if end > start else 0.5
        return round(2 + 96 * min(elapsed, 1), 2)

    steps = "".join(f"H{across(p.at)}V{_height(p.totals[column], top)}" for p in points)
    edges = [0, *(across(point.at) for point in points[1:]), 100]
    ceiling_path, previous = "", None
    for point, left, right in zip(points, edges, edges[1:], strict=False):
        if (level := point.ceilings[column]) is not None:
            ceiling_path += "" if level == previous else f"M{left} {_height(level, top)}"
            ceiling_path += f"H{right}"
        previous = level
    markers = [
        Marker(
            kind,
            across(max(point.at, event["timestamp"]) if kind == "reset" else point.at),
            _height(point.totals[column], top),
            f"{clock.local(event['timestamp'], zone)}: {event.get('message', 'reset')}",
        )
        for kind, point, event in history.marks
    ]
    of_ceiling = "" if ceiling is None else f" of {_amount(measure, ceiling)}"
    return Chart(
        change,
        f"{_amount(measure, points[-1].totals[column])}{of_ceiling}",
        clock.local(points[0].at, zone),
        clock.local(points[-1].at, zone),
        _levels(measure, peaks[column], ceiling, top),
        ceiling_path,
        markers,
        spend_path=f"M0 100{steps}H100",
    )


def rounded_usd(nanos: int) -> str:
    """To the cent for a label, unless so little was spent that rounding would hide it."""
    return "$" + format_usd(nanos if nanos < NANOS_PER_USD // 10 else round(nanos, -7))


def _telling_column(totals: Sequence[int], ceilings: Sequence[int | None]) -> int:
    """Dollars, else tokens, else tool calls: the first with spend and, if possible, a ceiling."""
    return max((1, 0, 2), key=lambda column: (totals[column] > 0, ceilings[column] is not None))


def _height(amount: int, top: int) -> float:
    return round(100 - 100 * max(0, amount) / (max(top, 1) * _HEADROOM), 2)


def _levels(measure: str, peak: int, ceiling: int | None, top: int) -> list[tuple[float, str]]:
    amounts = [] if ceiling is None else [ceiling]
    if ceiling is None or abs(_height(peak, top) - _height(ceiling, top)) > 14:
        amounts.append(peak)
    return [(_height(amount, top), _amount(measure, amount)) for amount in amounts]


def _amount(measure: str, amount: int) -> str:
    if measure != "usd":
        return f"{amount:,} {_noun(measure)}"
    return rounded_usd(amount)


def _noun(measure: str) -> str:
    return "dollars" if measure == "usd" else measure.replace("_", " ")
