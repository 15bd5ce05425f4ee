"""The geometry of the HTML report's charts. Positions are percentages of the plot."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date, datetime, tzinfo
from typing import NamedTuple

from forge.core import clock
from forge.core.amounts import NANOS_PER_USD, format_usd
from forge.core.spend import MEASURES, Measure
from forge.reports.breakdown import Row
from forge.reports.histories import Ceilings, History

_HEADROOM = 1.12
_FEWEST_DAYS = 7


class Marker(NamedTuple):
    """A crossing or a reset, drawn on a chart."""

    kind: str
    x: float
    y: float
    text: str


class Bar(NamedTuple):
    """One day of the daily chart."""

    x: float
    y: float
    width: float
    text: str


class Chart(NamedTuple):
    """All that the template needs to draw one chart."""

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


def daily_chart(days: Sequence[Row], ceilings: Ceilings, crossed: Collection[str]) -> Chart:
    """Return the chart of spend by day. `ceilings` is `[daily]` as it now stands."""
    totals = {each: sum(each.of(amounts) for _, amounts in days) for each in MEASURES}
    measure = _telling_measure(totals, ceilings)
    ceiling = ceilings[measure]
    spent = {
        date.fromisoformat(day or "").toordinal(): measure.of(amounts) for (day,), amounts in days
    }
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
        f"{measure.noun.capitalize()} by day",
        "" if ceiling is None else f"daily ceiling now {_amount(measure, ceiling)}",
        str(date.fromordinal(first)),
        str(date.fromordinal(last)),
        _levels(measure, peak, ceiling, top),
        "" if ceiling is None else f"M0 {_height(ceiling, top)}H100",
        markers,
        bars=bars,
    )


def ledger_chart(change: str, history: History, zone: tzinfo) -> Chart:
    """Return the chart of one change's ledger against its ceiling."""
    points = history.points
    crossed = [m.event["measure"] for m in history.marks if m.event.get("scope") == "change"]
    peaks = {each: max(each.of(point.totals) for point in points) for each in MEASURES}
    last_crossed = [each for each in MEASURES if each.name in crossed[-1:]]
    measure = last_crossed[0] if last_crossed else _telling_measure(peaks, points[-1].ceilings)
    ceiling = points[-1].ceilings[measure]
    top = max(peaks[measure], *(point.ceilings[measure] or 0 for point in points))
    start, end = (datetime.fromisoformat(point.at) for point in (points[0], points[-1]))

    def across(at: str) -> float:
        elapsed = (datetime.fromisoformat(at) - start) / (end - start) if end > start else 0.5
        return round(2 + 96 * min(elapsed, 1), 2)

    steps = "".join(f"H{across(p.at)}V{_height(measure.of(p.totals), top)}" for p in points)
    edges = [0, *(across(point.at) for point in points[1:]), 100]
    ceiling_path, previous = "", None
    for point, left, right in zip(points, edges, edges[1:], strict=False):
        level = point.ceilings[measure]
        if level is not None:
            ceiling_path += "" if level == previous else f"M{left} {_height(level, top)}"
            ceiling_path += f"H{right}"
        previous = level
    markers = [
        Marker(
            kind,
            across(max(point.at, event["timestamp"]) if kind == "reset" else point.at),
            _height(measure.of(point.totals), top),
            f"{clock.local(event['timestamp'], zone)}: {event.get('message', 'reset')}",
        )
        for kind, point, event in history.marks
    ]
    of_ceiling = "" if ceiling is None else f" of {_amount(measure, ceiling)}"
    return Chart(
        change,
        f"{_amount(measure, measure.of(points[-1].totals))}{of_ceiling}",
        clock.local(points[0].at, zone),
        clock.local(points[-1].at, zone),
        _levels(measure, peaks[measure], ceiling, top),
        ceiling_path,
        markers,
        spend_path=f"M0 100{steps}H100",
    )


def rounded_usd(nanos: int) -> str:
    """Return dollars to the cent, unless so little was spent that rounding would hide it."""
    return "$" + format_usd(nanos if nanos < NANOS_PER_USD // 10 else round(nanos, -7))


def _telling_measure(totals: Mapping[Measure, int], ceilings: Ceilings) -> Measure:
    """Choose what to chart. It should have spend and a ceiling, and dollars say the most."""
    return max(MEASURES, key=lambda m: (totals[m] > 0, ceilings[m] is not None, m.is_money))


def _height(amount: int, top: int) -> float:
    return round(100 - 100 * max(0, amount) / (max(top, 1) * _HEADROOM), 2)


def _levels(measure: Measure, peak: int, ceiling: int | None, top: int) -> list[tuple[float, str]]:
    amounts = [] if ceiling is None else [ceiling]
    if ceiling is None or abs(_height(peak, top) - _height(ceiling, top)) > 14:
        amounts.append(peak)
    return [(_height(amount, top), _amount(measure, amount)) for amount in amounts]


def _amount(measure: Measure, amount: int) -> str:
    if not measure.is_money:
        return f"{amount:,} {measure.noun}"
    return rounded_usd(amount)
