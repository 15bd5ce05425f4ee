"""Where changes, sessions, the day and the month stand, and how fast they are moving."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from forge.core import clock
from forge.core.clock import DAY, after_period, month_at, period_at
from forge.core.context import Context
from forge.core.events import CLOSED
from forge.core.scopes import BY_RECENT_WORK, BY_USE, RECENT, SESSION, SHARED_SCOPES, Bucket, Span
from forge.core.spend import Ledger, Measure, Spend
from forge.core.verdict import Grant, Limit, Standing, Tally, judge, worst
from forge.policy.config import Config
from forge.policy.layers import actor_limits, resolve, shared_limits
from forge.store.base import AllLedgers, Store, Sum, change_tally
from forge.store.windows import with_room_times

_BURN_WINDOW = timedelta(minutes=55)  # The five minutes that its start falls in count too.
_BURN_STEP = timedelta(minutes=BY_RECENT_WORK.grain)


class StatusRow(NamedTuple):
    """Where one change, session or period stands."""

    bucket: Bucket
    spend: Spend
    standings: tuple[Standing, ...]
    #: The spend of the last hour, as a rate since the first of it.
    per_hour: Spend
    grants: tuple[Grant, ...] = ()
    #: What is wrong with the change's policy, which then judges nothing.
    problems: tuple[str, ...] = ()
    is_closed: bool = False

    @property
    def name(self) -> str:
        """The change, the session or the actor, or else the period's date."""
        period = self.bucket.period
        return self.bucket.owner or (period.name if period else "")

    @property
    def status(self) -> str:
        """The worst status of its ceilings, or "unjudged" under a broken policy."""
        if self.is_closed:
            return CLOSED
        return "unjudged" if self.problems else worst(self.standings)

    def ceiling(self, measure: Measure) -> int | None:
        """Return its ceiling on one measure, if it has one."""
        return next((s.limit.amount for s in self.standings if s.limit.measure == measure), None)

    def granted(self, measure: Measure) -> int | None:
        """Return how much grants add to its ceiling on one measure, if they add anything."""
        return sum(s.limit.granted for s in self.standings if s.limit.measure == measure) or None

    def share(self) -> float | None:
        """Return how much of its tightest ceiling is used."""
        return max(map(Standing.share, self.standings), default=None)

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
        if seconds and self.bucket.period and not self.bucket.scope.window:
            remaining = datetime.fromisoformat(self.bucket.period.end) - now
            return seconds if seconds < remaining.total_seconds() else None
        return seconds


class Status(NamedTuple):
    """All that `forge budget status` shows."""

    changes: list[StatusRow]
    sessions: list[StatusRow]
    periods: list[StatusRow]
    actors: list[StatusRow]
    now: datetime
    #: Why some changes are left out.
    faults: list[str]
    #: Whether this is the personal budget's status.
    personal: bool = False

    def lines(self) -> list[StatusRow]:
        """Return every line of the status."""
        return [*self.changes, *self.sessions, *self.periods, *self.actors]


def gather(
    store: Store, config: Config, context: Context, only: str | None = None, *, closed: bool = False
) -> Status:
    """Return where every change stands, or only one, together with all that reaches across them.

    Closed changes are left out, unless `closed` is set or `only` names one.
    """
    now, zone = context.now(), config.settings.timezone
    burns = store.sums(_last(_BURN_WINDOW, now))
    ledgers, damaged = store.ledgers() if config.limits_changes else AllLedgers({}, {})
    if only is None:
        names = {name for name, ledger in ledgers.items() if closed or ledger.status != CLOSED}
    else:
        names = {only} - {*damaged} if config.limits_changes else set()
    rates, grants, changes = _hourly_rates(burns, "change", now), store.change_grants(), []
    for change in names:
        policy, ledger = resolve(config, change, {}, context), ledgers.get(change, Ledger())
        tally = change_tally(change, ledger, grants)
        line = _line(tally, () if policy.problems else policy.limits, rates.get(change, Spend()))
        changes.append(line._replace(problems=policy.problems, is_closed=ledger.status == CLOSED))

    rate = _hourly_rates(burns, "", now).get(None, Spend())
    limits, periods = list(shared_limits(config)), []
    scopes = dict.fromkeys([*SHARED_SCOPES, *(limit.scope for limit in limits)])
    buckets = [scope.bucket({}, now, zone) for scope in scopes if scope.applies_to({})]
    for tally in _tallies(store, buckets):
        line = _line(tally, limits, rate)
        periods.append(line._replace(standings=with_room_times(store, line.standings, zone)))
    sessions, actors = _sessions(store, config, now, only, burns), _actors(store, config, now)
    faults = [fault for change, fault in damaged.items() if only in (None, change)]
    return Status(
        _tightest_first(changes), sessions, periods, actors, now, faults, config.kind == "personal"
    )


def _sessions(
    store: Store, config: Config, now: datetime, only: str | None, burns: Sequence[Sum]
) -> list[StatusRow]:
    """Return the sessions that lately spent on `only`, or on any change.

    There are none to show if sessions have no ceiling.
    """
    limits = [limit for limit in shared_limits(config) if limit.scope is SESSION]
    if not limits:
        return []
    work = [each.labels for each in store.sums(_last(RECENT, now), by_period=False)]
    sessions = {
        name for each in work if (name := each["session"]) and only in (None, each["change"])
    }
    rates = _hourly_rates(burns, "session", now)
    tallies = _tallies(store, [Bucket(SESSION, session, None) for session in sessions])
    lines = (_line(tally, limits, rates.get(tally.bucket.owner, Spend())) for tally in tallies)
    return _tightest_first(lines)


def _actors(store: Store, config: Config, now: datetime) -> list[StatusRow]:
    """Return the allowances of everyone who has spent this month, or whom the policy names."""
    patterns, zone = config.table("actors"), config.settings.timezone
    if not patterns:
        return []
    month = month_at(now, zone)
    sums = store.sums(Span(BY_USE, period_at(month.start, DAY)), by_period=False)
    spenders = (each.labels["actor"] or "" for each in sums if any(each.spend))
    named = (pattern for pattern in patterns if not set(pattern) & set("*?["))
    limits = {actor: actor_limits(config, actor) for actor in sorted({*spenders, *named})}
    buckets = [
        scope.bucket({"actor": actor}, now, zone)
        for actor, own in limits.items()
        for scope in dict.fromkeys(limit.scope for limit in own)
    ]
    return [_line(each, limits[each.bucket.owner], Spend()) for each in _tallies(store, buckets)]


def _tallies(store: Store, buckets: Sequence[Bucket]) -> list[Tally]:
    return store.totals("", buckets).tallies if buckets else []


def _line(tally: Tally, limits: Iterable[Limit], per_hour: Spend) -> StatusRow:
    scope = tally.bucket.scope
    standings = judge([limit for limit in limits if limit.scope == scope], {scope: tally})
    return StatusRow(tally.bucket, tally.spend, standings, per_hour, tally.grants)


def _last(window: timedelta, now: datetime) -> Span:
    grain = BY_RECENT_WORK.grain
    first, last = (period_at(clock.stamp(moment), grain) for moment in (now - window, now))
    return Span(BY_RECENT_WORK, first, after_period(last, grain))


def _tightest_first(lines: Iterable[StatusRow]) -> list[StatusRow]:
    return sorted(lines, key=lambda line: (-(line.share() or 0), -line.spend.usd_nanos, line.name))


def _hourly_rates(burns: Iterable[Sum], field: str, now: datetime) -> dict[str | None, Spend]:
    """Return the rate of each change or session. With no `field`, all spend is under None."""
    recent: dict[str | None, tuple[str, Spend]] = {}
    for burn in sorted(burns, key=lambda burn: burn.period):
        if any(burn.spend):
            name = burn.labels.get(field)
            first, total = recent.get(name, (f"{burn.period}Z", Spend()))
            recent[name] = first, total.plus(burn.spend)
    rates = {}
    for name, (first, total) in recent.items():
        seconds = int(max(_BURN_STEP, now - datetime.fromisoformat(first)).total_seconds())
        rates[name] = Spend(*(max(0, amount) * 3600 // seconds for amount in total))
    return rates
