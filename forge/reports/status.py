"""Where changes, sessions, periods and plans stand, and how fast they are moving."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from forge.core import clock
from forge.core.clock import DAY, after_period, month_at, period_at
from forge.core.context import Context
from forge.core.events import CLOSED
from forge.core.scopes import (
    BY_DAY,
    BY_RECENT_WORK,
    BY_SESSION,
    BY_USE,
    CHANGE,
    PERIOD_SCOPES,
    RECENT,
    Bucket,
    Scope,
    Span,
)
from forge.core.spend import MEASURES, Ledger, Measure, Spend, total_spend
from forge.core.verdict import BudgetKind, Limit, Standing, Tally, judge, worst
from forge.policy.config import Config
from forge.policy.layers import actor_limits, plan_limits, resolve, shared_limits
from forge.reports.breakdown import Amounts
from forge.reports.names import ProjectNames, SessionFacts, session_facts
from forge.store.base import AllLedgers, Store, Sum, change_tally
from forge.store.windows import with_room_times

_BURN_WINDOW = timedelta(minutes=55)  # The five minutes that its start falls in count too.
_BURN_STEP = timedelta(minutes=BY_RECENT_WORK.grain)


class StatusRow(NamedTuple):
    """Where one change, session, period or other bucket stands."""

    tally: Tally
    standings: tuple[Standing, ...]
    #: The spend of the last hour, as a rate since the first of it.
    per_hour: Tally
    #: What is wrong with the change's policy, which then judges nothing.
    problems: tuple[str, ...] = ()
    is_closed: bool = False

    @property
    def scope(self) -> Scope:
        """The kind of bucket that it is about."""
        return self.tally.bucket.scope

    @property
    def name(self) -> str:
        """Whose spend it is, or else the period's date."""
        _, owner, period, *_ = self.tally.bucket
        return owner or (period.name if period else "")

    @property
    def status(self) -> str:
        """The worst status of its ceilings, or "unjudged" under a broken policy."""
        if self.is_closed:
            return CLOSED
        return "unjudged" if self.problems else worst(self.standings)

    def spent(self, measure: Measure) -> int:
        """Return the amount of one measure that counts against its ceiling, or else all of it."""
        amounts = (each.spent for each in self.standings if each.limit.measure == measure)
        return next(amounts) if self.ceiling(measure) is not None else measure.of(self.tally.spend)

    def hourly(self, measure: Measure) -> int | None:
        """Return how much of one measure it gains in an hour, if that is known."""
        return measure.of(self.per_hour.spend) if measure in MEASURES else None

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
        rates = ((each.room, each.limit.spent_in(self.per_hour)) for each in self.standings)
        seconds = min((room * 3600 // rate for room, rate in rates if rate > 0), default=None)
        if seconds and (period := self.tally.bucket.period) and not self.scope.window:
            remaining = datetime.fromisoformat(period.end) - now
            return seconds if seconds < remaining.total_seconds() else None
        return seconds


class Status(NamedTuple):
    """All that `forge status` shows of one budget."""

    rows: list[StatusRow]
    now: datetime
    zone: tzinfo
    #: Why some changes are left out.
    faults: list[str]
    #: The project's name. A budget that spans projects has none.
    project: str | None
    paused_until: str | None
    budget: BudgetKind
    sessions: Mapping[str, SessionFacts]
    #: The dollars paid in a day, going by the last week. With too little history it is None.
    paid_per_day: int | None

    def of(self, *names: str) -> list[StatusRow]:
        """Return the rows of some scopes, or of all the scopes under a table such as "actors"."""
        return [row for row in self.rows if row.scope.name in names or row.scope.parent in names]


def gather(
    store: Store,
    config: Config,
    context: Context,
    project: str | None = None,
    only: str | None = None,
    *,
    closed: bool = False,
) -> Status:
    """Return where every change stands, or only one, together with all that reaches across them.

    Closed changes are left out, unless `closed` is set or `only` names one.
    """
    now, zone = context.now(), config.settings.timezone
    rates = _Rates(store.sums(_last(_BURN_WINDOW, now)), now)
    ledgers, damaged = store.ledgers() if config.limits_changes else AllLedgers({}, {})
    if only is None:
        names = {name for name, ledger in ledgers.items() if closed or ledger.status != CLOSED}
    else:
        names = {only} - {*damaged} if config.limits_changes else set()
    grants, rows = store.grants(scope=CHANGE.label), []
    for change in names:
        policy, ledger = resolve(config, change, {}, context), ledgers.get(change, Ledger())
        tally = store.with_gone(change_tally(change, ledger, grants))
        limits = [each for each in policy.limits if each.scope is CHANGE and not policy.problems]
        standings, is_closed = judge(limits, {CHANGE: tally}), ledger.status == CLOSED
        rows.append(StatusRow(tally, standings, rates.of(tally.bucket), policy.problems, is_closed))

    by_bucket = dict(_shared_buckets(store, config, now, only))
    totals = store.totals("", [*by_bucket])
    paused_until = totals.paused_until if totals.paused_until > clock.stamp(now) else None
    for tally in totals.tallies:
        standings = judge(by_bucket[tally.bucket], {tally.bucket.scope: tally})
        if paused_until:
            standings = tuple(each._replace(status="ok") for each in standings)
        standings = with_room_times(store, standings, zone)
        rows.append(StatusRow(tally, standings, rates.of(tally.bucket)))
    rows.sort(key=_place)
    faults = [fault for change, fault in damaged.items() if only in (None, change)]
    sessions = _sessions(
        store, {row.name for row in rows if row.scope.owner_field == "session"}, now
    )
    return Status(
        rows,
        now,
        zone,
        faults,
        project,
        paused_until,
        config.kind,
        sessions,
        _paid_per_day(store, now),
    )


def _sessions(store: Store, wanted: set[str], now: datetime) -> dict[str, SessionFacts]:
    if not wanted:
        return {}
    names, since = ProjectNames(store), period_at(clock.stamp(now - RECENT), DAY)
    recent = (each.labels for each in store.sums(Span(BY_SESSION, since), by_period=False))
    projects = {each["session"]: names.of(each) for each in recent}
    return session_facts(store, {session: projects.get(session) for session in wanted})


def _paid_per_day(store: Store, now: datetime) -> int | None:
    """Go by a whole week, which has its weekend, or else by the time since the first spend."""
    today, week_ago, month_ago = (str(now.date() - timedelta(days=n)) for n in (0, 7, 31))
    days = [each for each in store.sums(Span(BY_DAY, month_ago, f"{today}~")) if any(each.spend)]
    since = max(week_ago, min((each.period for each in days), default=today))
    if since == today:  # One busy hour would give a wild forecast.
        return None
    paid = (Amounts(*each.amounts[:-1]).paid_usd_nanos for each in days if each.period >= since)
    return round(sum(paid) * (timedelta(days=1) / (now - datetime.fromisoformat(f"{since}T00Z"))))


def _shared_buckets(
    store: Store, config: Config, now: datetime, only: str | None
) -> Iterator[tuple[Bucket, list[Limit]]]:
    """Yield each bucket that reaches across changes and is worth showing, with its ceilings."""
    zone, by_scope = config.settings.timezone, _by_scope(shared_limits(config))
    has_owners = any(scope.owner_field for scope in by_scope)
    recent = store.sums(_last(RECENT, now), by_period=False) if has_owners else ()
    work = [each.labels for each in recent if only in (None, each.labels["change"])]
    for scope in dict.fromkeys([*PERIOD_SCOPES, *by_scope]):
        field = scope.owner_field or ""
        for owner in {each[field] or "" for each in work} - {""} if field else [""]:
            yield scope.bucket({field: owner}, now, zone), by_scope.get(scope, [])
    for actor in _actors(store, config, now):
        for scope, limits in _by_scope(actor_limits(config, actor)).items():
            yield scope.bucket({"actor": actor}, now, zone), limits
    for plan in store.plans(clock.stamp(now)) if config.judges_plans else ():
        yield from ((bucket, [limit]) for bucket, limit in plan_limits(config, plan).items())


def _by_scope(limits: Iterable[Limit]) -> dict[Scope, list[Limit]]:
    by_scope = defaultdict(list)
    for limit in limits:
        by_scope[limit.scope].append(limit)
    return by_scope


def _actors(store: Store, config: Config, now: datetime) -> list[str]:
    """Return everyone who has spent this month or whom the policy names, if it has allowances."""
    patterns = config.table("actors")
    if not patterns:
        return []
    # A week may have begun in the month before.
    since = min(month_at(now, config.settings.timezone).start, clock.stamp(now - timedelta(days=7)))
    sums = store.sums(Span(BY_USE, period_at(since, DAY)), by_period=False)
    spenders = (each.labels["actor"] or "" for each in sums if any(each.spend))
    named = (pattern for pattern in patterns if not set(pattern) & set("*?["))
    return sorted({*spenders, *named})


def _last(window: timedelta, now: datetime) -> Span:
    grain = BY_RECENT_WORK.grain
    first, last = (period_at(clock.stamp(moment), grain) for moment in (now - window, now))
    return Span(BY_RECENT_WORK, first, after_period(last, grain))


def _place(row: StatusRow) -> tuple[int, float, int, str]:
    """Changes and then sessions come tightest first. Periods and people keep the policy's order."""
    if row.tally.bucket.period:
        return 2, 0, 0, ""
    return row.scope is not CHANGE, -(row.share() or 0), -row.tally.spend.usd_nanos, row.name


class _Rates:
    """Works out how fast each bucket has been filling during the last hour."""

    def __init__(self, burns: Sequence[Sum], now: datetime) -> None:
        self._now = now
        self._by_owner: dict[tuple[str | None, str | None], list[Sum]] = defaultdict(list)
        for burn in burns:
            for owner in [(None, None), *burn.labels.items()] if any(burn.spend) else ():
                self._by_owner[owner].append(burn)

    def of(self, bucket: Bucket) -> Tally:
        """Return what a bucket would gain in an hour."""
        scope = bucket.scope
        own = self._by_owner.get((scope.owner_field, scope.owner_field and bucket.owner), [])
        burns = [each for each in own if scope.covers(each.labels)]
        if not burns:
            return Tally(bucket._replace(percent=0), Spend())
        first = datetime.fromisoformat(f"{min(each.period for each in burns)}Z")
        seconds = int(max(_BURN_STEP, self._now - first).total_seconds())
        in_plan = sum(each.tally(bucket).plan_usd_nanos for each in burns)
        amounts = (*total_spend(each.spend for each in burns), in_plan)
        *spend, in_plan = (max(0, amount) * 3600 // seconds for amount in amounts)
        return Tally(bucket, Spend._make(spend), plan_usd_nanos=in_plan)
