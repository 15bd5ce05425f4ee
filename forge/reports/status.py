"""Where every change, the day and the month stand, and how fast they are moving."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from forge.core import clock, keys
from forge.core.amounts import MEASURES
from forge.core.periods import PERIOD_SCOPES, Period, period_at
from forge.core.spend import Spend
from forge.core.verdict import Standing, judge, worst
from forge.policy.config import Config
from forge.policy.layers import resolve, shared_limits
from forge.store.seam import Store

_BURN_WINDOW = timedelta(minutes=55)  # and the five minutes that its start falls in
_SHORTEST_BURN_SECONDS = 300


class Line(NamedTuple):
    scope: str
    #: The change, or the period's date.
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
    periods: list[Line]
    now: datetime


def gather(store: Store, config: Config, now: datetime, only: str | None = None) -> Status:
    periods = {scope: period_at(scope, now, config.settings.timezone) for scope in PERIOD_SCOPES}
    spans = {scope: keys.slots_between(p.start, p.end) for scope, p in periods.items()}
    burn_span = keys.burn_between(clock.stamp(now - _BURN_WINDOW), clock.stamp(now))
    ledgers, sums = store.overview([spans["monthly"], burn_span])
    rates = _burn_rates({k: v for k, v in sums.items() if burn_span[0] <= k <= burn_span[1]}, now)

    changes = []
    for change in ledgers if only is None else [only]:
        policy = resolve(config, change, {}, now)
        spend = ledgers[change].spend if change in ledgers else Spend()
        standings = judge(() if policy.problems else policy.limits, {"change": spend}, {})
        rate = rates.get(change, Spend())
        changes.append(Line("change", change, spend, standings, rate, None, policy.problems))
    changes.sort(key=lambda line: (-(line.share() or 0), -line.spend.usd_nanos, line.name))

    limits, period_lines = shared_limits(config, config.table("budget").get("warn_at")), []
    for scope, (first, last) in spans.items():
        spend = Spend()
        for name in [name for name in sums if first <= name <= last]:
            spend = spend.plus(sums[name])
        standings, period = judge(limits, {scope: spend}, periods), periods[scope]
        rate = rates.get(None, Spend())
        period_lines.append(Line(scope, period.name, spend, standings, rate, period))
    return Status(changes, period_lines, now)


def _burn_rates(sums: Mapping[str, Spend], now: datetime) -> dict[str | None, Spend]:
    """By change, and under None for all changes together."""
    recent: dict[str | None, tuple[str, Spend]] = {}
    for key, spend in sorted(sums.items()):
        start, change = keys.parse_burn_key(key)
        for name in (change, None) if any(spend) else ():
            first, total = recent.get(name, (start, Spend()))
            recent[name] = first, total.plus(spend)
    rates = {}
    for name, (first, total) in recent.items():
        elapsed = int((now - datetime.fromisoformat(first)).total_seconds())
        seconds = max(_SHORTEST_BURN_SECONDS, elapsed)
        rates[name] = Spend(*(max(0, amount) * 3600 // seconds for amount in total))
    return rates
