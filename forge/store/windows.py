"""Works out when a rolling window that is over its ceiling has room again."""

from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo
from operator import attrgetter

from forge.core import clock
from forge.core.clock import after_period, window_length
from forge.core.scopes import BY_MINUTE, Span
from forge.core.verdict import Standing
from forge.store.base import Reader

_MINUTE = timedelta(minutes=1)


def with_room_times(
    reader: Reader, standings: Iterable[Standing], zone: tzinfo
) -> tuple[Standing, ...]:
    """Return the standings, with each crossed window saying when there is room in it again."""
    return tuple(_with_room_time(reader, standing, zone) for standing in standings)


def _with_room_time(reader: Reader, standing: Standing, zone: tzinfo) -> Standing:
    limit, period = standing.limit, standing.bucket.period
    length = window_length(limit.scope.window)
    if not (
        length and period and limit.scope.grouping is BY_MINUTE and standing.status == "exceeded"
    ):
        return standing
    # Grants lapse within a window too, so only the policy's own ceiling can be counted on.
    excess = standing.spent - (limit.amount - limit.granted)
    last_to_leave = datetime.fromisoformat(period.end) - _MINUTE
    spans = list(standing.bucket.spans())
    while spans:
        span = spans.pop(0)
        for row in sorted(reader.sums(span), key=attrgetter("period")):
            if (amount := limit.spent_in(row.tally(standing.bucket))) < excess:
                excess -= amount
                continue
            if span.grouping is BY_MINUTE:
                last_to_leave, spans = datetime.fromisoformat(f"{row.period}Z"), []
            else:  # The answer lies within this longer period, so look at its minutes.
                spans = [Span(BY_MINUTE, row.period, after_period(row.period, span.grouping.grain))]
            break
    room_at = clock.stamp(last_to_leave + length + _MINUTE)
    until = f"{clock.local(room_at, zone)} {zone}, when there is room again"
    bucket = standing.bucket._replace(period=period._replace(end=room_at, until=until))
    return standing._replace(bucket=bucket)
