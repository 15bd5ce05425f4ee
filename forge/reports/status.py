"""Where changes, sessions, the day and the month stand, and how fast they are moving."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from forge.core import clock, keys
from forge.core.context import Context
from forge.core.measures import Measure
from forge.core.scopes import CHANGE, SESSION, SHARED_SCOPES, Bucket
from forge.core.spend import Spend, total_spend
from forge.core.verdict import Limit, Standing, Tally, judge, worst
from forge.policy.config import Config
from forge.policy.layers import resolve, shared_limits
from forge.store.base import Store

_BURN_WINDOW = timedelta(minutes=55)  # The five minutes that its start falls in count too.
_BURN_STEP = timedelta(minutes=5)


class Line(NamedTuple):
    """Where one change, session or period stands."""

    bucket: Bucket
    spend: Spend
    standings: tuple[Standing, ...]
    #: The spend of the last hour, as a rate since the first of it.
    per_hour: Spend
    #: What is wrong with the change's policy, which then judges nothing.
    problems: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The change, the session or the period's date."""
        period = self.bucket.period
        return period.name if period else self.bucket.owner

    @property
    def status(self) -> str:
        """The worst status of its ceilings, or "unjudged" under a broken policy."""
        return "unjudged" if self.problems else worst(self.standings)

    def ceiling(self, measure: Measure) -> int | None:
        """Return its ceiling on one measure, if it has one."""
        return next((s.limit.amount for s in self.standings if s.limit.measure == measure), None)

    def share(self) -> float | None:
        """Return how much of its tightest ceiling is used."""
        shares = (
            spent / limit.amount if limit.amount else float("inf") if spent else 1.0
            for limit, spent, *_ in self.standings
        )
        return max(shares, default=None)

    def seconds_left(self, now: datetime) -> int | None:
        """Return the time until a ceiling is reached at this rate, unless its period ends first."""
        if self.status == "exceeded":
            return 0
        times = []
        for limit, spent, *_ in self.standings:
            rate = limit.measure.of(self.per_hour)
            if rate > 0:
                times.append((limit.amount - spent) * 3600 // rate)
        seconds = min(times, default=None)
        if seconds and self.bucket.period:
            remaining = datetime.fromisoformat(self.bucket.period.end) - now
            return seconds if seconds < remaining.total_seconds() else None
        return seconds


class Status(NamedTuple):
    """All that `forge budget status` shows."""

    changes: list[Line]
    sessions: list[Line]
    periods: list[Line]
    now: datetime
    #: Why some changes are left out.
    faults: list[str]


class _Burn(NamedTuple):
    #: When its five minutes began.
    start: str
    name: str
    spend: Spend


def gather(store: Store, config: Config, context: Context, only: str | None = None) -> Status:
    """Return where every change stands, or only one, together with the sessions and periods."""
    now = context.now()
    ledgers, damaged = store.ledgers()
    burns = _burns(store, keys.CHANGE_BURN, _BURN_WINDOW, now)
    rates = _hourly_rates(burns, now)

    changes = []
    for change in {*ledgers} if only is None else {only} - {*damaged}:
        policy = resolve(config, change, {}, context)
        spend = ledgers[change].spend if change in ledgers else Spend()
        tally = Tally(Bucket(CHANGE, change, None), spend)
        line = _line(tally, () if policy.problems else policy.limits, rates.get(change, Spend()))
        changes.append(line._replace(problems=policy.problems))

    rate = _hourly_rates((burn._replace(name="") for burn in burns), now).get("", Spend())
    periods = []
    for scope in [scope for scope in SHARED_SCOPES if scope.applies_to({})]:
        bucket = scope.bucket({}, now, config.settings.timezone)
        tally = Tally(bucket, total_spend(store.sums(bucket.spans()).values()))
        periods.append(_line(tally, _shared_limits(config), rate))
    sessions = recent_sessions(store, config, now, only)
    faults = [fault for change, fault in damaged.items() if only in (None, change)]
    return Status(_tightest_first(changes), sessions, periods, now, faults)


def recent_sessions(store: Store, config: Config, now: datetime, only: str | None) -> list[Line]:
    """Return the sessions that lately spent on `only`, or on any change.

    There are none to show if sessions have no ceiling.
    """
    limits = [limit for limit in _shared_limits(config) if limit.scope is SESSION]
    if not limits:
        return []
    series = keys.SESSION_BURN if only is None else keys.session_burn_on(only)
    sessions = {burn.name for burn in _burns(store, series, keys.BURN_HISTORY, now)}
    rates = _hourly_rates(_burns(store, keys.SESSION_BURN, _BURN_WINDOW, now), now)
    totals, lines = store.seen([*map(keys.session_key, sessions)]), []
    for session in sessions:
        spend = totals[keys.session_key(session)].spend
        tally = Tally(Bucket(SESSION, session, None), spend)
        lines.append(_line(tally, limits, rates.get(session, Spend())))
    return _tightest_first(lines)


def _line(tally: Tally, limits: Iterable[Limit], per_hour: Spend) -> Line:
    scope = tally.bucket.scope
    standings = judge([limit for limit in limits if limit.scope == scope], {scope: tally})
    return Line(tally.bucket, tally.spend, standings, per_hour)


def _burns(store: Store, series: str, window: timedelta, now: datetime) -> list[_Burn]:
    sums = store.sums([keys.burn_between(series, clock.stamp(now - window), clock.stamp(now))])
    return [_Burn(*keys.parse_burn_key(series, key), spend) for key, spend in sums.items()]


def _shared_limits(config: Config) -> list[Limit]:
    return list(shared_limits(config, config.table("budget").get("warn_at")))


def _tightest_first(lines: Iterable[Line]) -> list[Line]:
    return sorted(lines, key=lambda line: (-(line.share() or 0), -line.spend.usd_nanos, line.name))


def _hourly_rates(burns: Iterable[_Burn], now: datetime) -> dict[str, Spend]:
    recent: dict[str, tuple[str, Spend]] = {}
    for start, name, spend in sorted(burns):
        if any(spend):
            first, total = recent.get(name, (start, Spend()))
            recent[name] = first, total.plus(spend)
    rates = {}
    for name, (first, total) in recent.items():
        seconds = int(max(_BURN_STEP, now - datetime.fromisoformat(first)).total_seconds())
        rates[name] = Spend(*(max(0, amount) * 3600 // seconds for amount in total))
    return rates
