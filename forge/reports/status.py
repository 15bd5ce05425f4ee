"""Where changes, sessions, the day and the month stand, and how fast they are moving."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from forge.core import clock, keys
from forge.core.amounts import MEASURES
from forge.core.periods import PERIOD_SCOPES, Period, period_at
from forge.core.spend import Spend
from forge.core.verdict import Limit, Standing, judge, worst
from forge.policy.config import Config
from forge.policy.layers import resolve, shared_limits
from forge.store.base import Store

_BURN_WINDOW = timedelta(minutes=55)  # and the five minutes that its start falls in
_BURN_STEP = timedelta(minutes=5)


class Line(NamedTuple):
    scope: str
    #: The change, the session or the period's date.
    name: str
    spend: Spend
    standings: tuple[Standing, ...]
    #: The spend of the last hour, as a rate since the first of it.
    per_hour: Spend
    period: Period | None = None
    #: What is wrong with the change's policy, which then judges nothing.
    problems: tuple[str, ...] = ()

    @property
    def status(self) -> str:
        return "unjudged" if self.problems else worst(each.status for each in self.standings)

    def ceiling(self, measure: str) -> int | None:
        return next((s.limit.amount for s in self.standings if s.limit.measure == measure), None)

    def share(self) -> float | None:
        """How much of its tightest ceiling is used."""
        shares = (
            spent / limit.amount if limit.amount else float("inf") if spent else 1.0
            for limit, spent, *_ in self.standings
        )
        return max(shares, default=None)

    def seconds_left(self, now: datetime) -> int | None:
        """Until the first ceiling is reached at the present rate, unless its period ends first."""
        if self.status == "exceeded":
            return 0
        seconds = min(
            (
                (limit.amount - spent) * 3600 // rate
                for limit, spent, *_ in self.standings
                if (rate := self.per_hour[MEASURES.index(limit.measure)]) > 0
            ),
            default=None,
        )
        if seconds and self.period:
            remaining = datetime.fromisoformat(self.period.end) - now
            return seconds if seconds < remaining.total_seconds() else None
        return seconds


class Status(NamedTuple):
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


def gather(store: Store, config: Config, now: datetime, only: str | None = None) -> Status:
    periods = {scope: period_at(scope, now, config.settings.timezone) for scope in PERIOD_SCOPES}
    spans = {scope: keys.slots_between(p.start, p.end) for scope, p in periods.items()}
    ledgers, damaged = store.ledgers()
    sums, burns = store.sums([spans["monthly"]]), _burns(store, keys.CHANGE_BURN, _BURN_WINDOW, now)
    rates = _hourly_rates(burns, now)

    changes = []
    for change in {*ledgers} if only is None else {only} - {*damaged}:
        policy = resolve(config, change, {}, now)
        spend = ledgers[change].spend if change in ledgers else Spend()
        standings = judge(() if policy.problems else policy.limits, {"change": spend}, {})
        rate = rates.get(change, Spend())
        changes.append(Line("change", change, spend, standings, rate, None, policy.problems))

    rate = _hourly_rates((burn._replace(name="") for burn in burns), now).get("", Spend())
    period_lines = []
    for scope, (first, last) in spans.items():
        spend = Spend()
        for name in [name for name in sums if first <= name <= last]:
            spend = spend.plus(sums[name])
        standings, period = judge(_shared_limits(config), {scope: spend}, periods), periods[scope]
        period_lines.append(Line(scope, period.name, spend, standings, rate, period))
    sessions = recent_sessions(store, config, now, only)
    faults = [fault for change, fault in damaged.items() if only in (None, change)]
    return Status(_tightest_first(changes), sessions, period_lines, now, faults)


def recent_sessions(store: Store, config: Config, now: datetime, only: str | None) -> list[Line]:
    """Those that have lately spent on `only`, or on any change, if sessions have a ceiling."""
    limits = [limit for limit in _shared_limits(config) if limit.scope == "session"]
    if not limits:
        return []
    series = keys.SESSION_BURN if only is None else keys.session_burn_on(only)
    sessions = {burn.name for burn in _burns(store, series, keys.BURN_HISTORY, now)}
    rates = _hourly_rates(_burns(store, keys.SESSION_BURN, _BURN_WINDOW, now), now)
    totals, lines = store.seen([*map(keys.session_key, sessions)]), []
    for session in sessions:
        spend = totals[keys.session_key(session)].spend
        standings = judge(limits, {"session": spend}, {})
        lines.append(Line("session", session, spend, standings, rates.get(session, Spend())))
    return _tightest_first(lines)


def _burns(store: Store, series: str, window: timedelta, now: datetime) -> list[_Burn]:
    sums = store.sums([keys.burn_between(series, clock.stamp(now - window), clock.stamp(now))])
    return [_Burn(*keys.parse_burn_key(series, key), spend) for key, spend in sums.items()]


def _shared_limits(config: Config) -> list[Limit]:
    return shared_limits(config, config.table("budget").get("warn_at"))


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
