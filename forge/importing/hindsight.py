"""Works out on which recent days the present ceilings would have stopped an agent."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo

from forge.budget.budgets import Budgets, OpenBudget, Request
from forge.core import clock
from forge.core.scopes import CHANGE, Bucket, Scope, Span
from forge.core.verdict import Limit
from forge.store.base import Sum

DAYS = 30


def days_stopped(budgets: Budgets, request: Request) -> int | None:
    """Return how many of the last `DAYS` had spend over a ceiling, or None if there is no ceiling.

    It goes by the spend as it was, and leaves out grants, resets and a plan's windows.
    """
    if not any(request.policy(budget).limits for budget in budgets.all):
        return None
    return min(DAYS, len({day for each in budgets.all for day in _days_over(each, request)}))


def _days_over(budget: OpenBudget, request: Request) -> Iterator[str]:
    policy, zone = request.policy(budget), budget.config.settings.timezone
    first = clock.day_of(budget.context.now().astimezone(zone).date() - timedelta(DAYS - 1), zone)

    for scope in {CHANGE, *(limit.scope for limit in policy.limits)}:
        since = _counts_from(scope, datetime.fromisoformat(first.start), zone)
        owner = policy.actor if scope.owner_field == "actor" else None
        by_owner = defaultdict(list)
        for row in budget.store.sums(Span(scope.grouping, since, owner=owner)):
            if scope.covers(row.labels):
                by_owner[row.labels[scope.owner_field] if scope.owner_field else "all"].append(row)
        for name, rows in by_owner.items():
            own = budget.policy(name) if name and scope is CHANGE else policy
            for limit in (each for each in own.limits if name and each.scope == scope):
                yield from (day for day in _crossings(limit, rows, zone) if day >= first.name)


def _crossings(limit: Limit, rows: Sequence[Sum], zone: tzinfo) -> Iterator[str]:
    """Yield the date of each of one owner's rows that leaves its total over a ceiling."""
    counting: deque[tuple[str, int]] = deque()
    total = 0
    for row in sorted(rows, key=lambda row: row.period):
        # A row for a whole day has no time, so it keeps its date in every zone.
        moment = datetime.fromisoformat(f"{row.period}Z" if "T" in row.period else row.period)
        moment = moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
        amount = limit.spent_in(row.tally(Bucket(limit.scope, "", None)))
        counting.append((row.period, amount))
        total += amount
        since = _counts_from(limit.scope, moment, zone)
        while counting[0][0] < since:
            total -= counting.popleft()[1]
        if amount > 0 and total > limit.amount:
            yield moment.date().isoformat()


def _counts_from(scope: Scope, moment: datetime, zone: tzinfo) -> str:
    """Return the first stored period that a scope counts at a moment."""
    if not scope.period_at:
        return ""
    return clock.period_at(scope.period_at(moment, zone).start, scope.grouping.grain)
