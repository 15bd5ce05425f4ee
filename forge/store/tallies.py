"""Reads from any store what has been spent in some buckets, ready to be judged."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, tzinfo

from forge.core import clock, keys
from forge.core.grants import grant_span, grants_for
from forge.core.keys import Span
from forge.core.periods import window_length
from forge.core.scopes import CHANGE, Bucket
from forge.core.spend import total_spend
from forge.core.verdict import Standing, Tally
from forge.store.base import Reader, Totals

_QUARTER, _MINUTE = timedelta(minutes=15), timedelta(minutes=1)


def read_tallies(
    reader: Reader, change: str, buckets: Sequence[Bucket], also: Sequence[Span] = ()
) -> tuple[list[Tally], Totals]:
    """Return each bucket's spend and grants, and all else that was read at the same moment.

    `also` names further rows to list.
    """
    spans = list(dict.fromkeys(span for bucket in buckets for span in bucket.spans()))
    totals = reader.totals(change, spans, [*map(grant_span, buckets), *also])
    sum_over, tallies = dict(zip(spans, totals.spans, strict=True)), []
    for bucket in buckets:
        if bucket.scope is CHANGE:
            bucket, spend = bucket._replace(resets=totals.ledger.resets), totals.ledger.spend
        else:
            spend = total_spend(sum_over[span] for span in bucket.spans())
        tallies.append(Tally(bucket, spend, grants_for(bucket, totals.rows)))
    return tallies, totals


def with_room_times(
    reader: Reader, standings: Iterable[Standing], zone: tzinfo
) -> tuple[Standing, ...]:
    """Return the standings, with each crossed window saying when there is room in it again."""
    return tuple(_with_room_time(reader, standing, zone) for standing in standings)


def _with_room_time(reader: Reader, standing: Standing, zone: tzinfo) -> Standing:
    limit, period = standing.limit, standing.bucket.period
    length = window_length(limit.scope.window)
    if not (length and period and standing.status == "exceeded"):
        return standing
    # Grants lapse within a window too, so only the policy's own ceiling can be counted on.
    excess = standing.spent - (limit.amount - limit.granted)
    last_to_leave = datetime.fromisoformat(period.end) - _MINUTE
    rows = reader.sums(standing.bucket.spans())
    pending = sorted(rows, key=keys.time_of, reverse=True)
    while pending:
        name = pending.pop()
        amount, start = limit.measure.of(rows[name]), keys.time_of(name)
        if amount < excess:
            excess -= amount
        elif name.startswith(keys.DERIVED):
            last_to_leave = start
            break
        else:  # The answer lies within this quarter of an hour, so look at its minutes.
            rows = reader.sums([keys.minutes_between(*map(clock.stamp, (start, start + _QUARTER)))])
            pending = sorted(rows, reverse=True)
    room_at = clock.stamp(last_to_leave + length + _MINUTE)
    until = f"{clock.local(room_at, zone)} {zone}, when there is room again"
    bucket = standing.bucket._replace(period=period._replace(end=room_at, until=until))
    return standing._replace(bucket=bucket)
