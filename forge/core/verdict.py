"""Compares totals with ceilings. This is the one place where Forge judges."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from forge.core.amounts import NANOS_PER_USD
from forge.core.scopes import ACTOR_SCOPES, CHANGE, Bucket, Scope
from forge.core.spend import Measure, Spend
from forge.core.text import printable


class Grant(NamedTuple):
    """One raise of one ceiling."""

    #: The label of the ceiling's scope, such as "rolling 1h".
    scope: str
    #: The change, the session or the actor. It is empty where everyone's spend counts.
    owner: str
    granted_at: str
    id: str
    #: The name of the bucket that it was given for.
    period: str
    measure: str
    #: The ceiling that the policy set at the time.
    base_limit: int
    #: How much higher it made the ceiling.
    raised_by: int


def raised_ceiling(ceiling: int, measure: str, grants: Iterable[Grant]) -> int:
    """Return a policy's ceiling with the grants on one measure applied.

    A ceiling that someone lowered after a grant is their later word, so that grant is left out.
    """
    raised = 0
    for grant in grants:
        if grant.measure == measure and grant.base_limit <= ceiling:
            raised = max(raised, grant.base_limit) + grant.raised_by
    return max(ceiling, raised)


Status = Literal["ok", "warning", "exceeded"]
#: The kind of place that set a ceiling, which decides what it takes to raise it.
Layer = Literal["file", "environment", "flag", "hard"]

#: The statuses, from the best to the worst.
STATUSES: tuple[Status, ...] = ("ok", "warning", "exceeded")


class Limit(NamedTuple):
    """One ceiling that is in force."""

    scope: Scope
    measure: Measure
    #: The ceiling in tokens, nano-dollars or tool calls.
    amount: int
    #: The file and table, the variable or the flag that set it.
    source: str
    layer: Layer = "file"
    #: The share of `amount` from which Forge warns, in billionths.
    warn_at: int | None = None
    #: The most that an override may set.
    hard: int | None = None
    #: Whether the change's file has expired, so that an override has to revive it.
    file_expired: bool = False
    #: Whether it belongs to the personal budget, and not to the project's.
    personal: bool = False
    #: How much of `amount` comes from grants.
    granted: int = 0

    def event_fields(self) -> dict[str, int | float]:
        """Return the fields by which an event says that this ceiling was in force."""
        if self.scope.window:  # Users name the windows, and events have a fixed set of fields.
            return {}
        prefix = "" if self.scope is CHANGE else f"{self.scope.name}_"
        return self.measure.json_fields(prefix + self.measure.key, self.amount)


class Tally(NamedTuple):
    """What has been spent in one bucket."""

    bucket: Bucket
    spend: Spend
    grants: tuple[Grant, ...] = ()


class Standing(NamedTuple):
    """Where a total stands against one ceiling."""

    limit: Limit
    spent: int
    status: Status
    bucket: Bucket

    def __str__(self) -> str:
        scope, measure = self.limit.scope, self.limit.measure
        ratio = f"{measure.name} {measure.format(self.spent)}/{measure.format(self.limit.amount)}"
        if scope is CHANGE:
            return ratio
        return f"{self.title()} {ratio} (until {self.bucket.until()})"

    def title(self) -> str:
        """Return which ceiling this is, such as "personal daily" or "rolling 1h"."""
        scope = self.limit.scope
        if scope in ACTOR_SCOPES:
            return f"actor {printable(self.bucket.owner)} {scope.table}"
        return f"personal {scope.label}" if self.limit.personal else scope.label

    def share(self) -> float:
        """Return how much of the ceiling is used, where 1 is all of it. It is only for display."""
        if self.limit.amount:
            return self.spent / self.limit.amount
        return float("inf") if self.spent else 1.0

    def as_json(self) -> dict[str, Any]:
        """Return the standing as `--json` prints it."""
        limit, measure, period = self.limit, self.limit.measure, self.bucket.period
        # A window has an end only while it is crossed, when that is the time of its next room.
        has_end = not limit.scope.window or self.status == "exceeded"
        return {
            **({"budget": "personal"} if limit.personal else {}),
            "scope": limit.scope.name,
            **({"window": limit.scope.window} if limit.scope.window else {}),
            **({"actor": self.bucket.owner} if limit.scope in ACTOR_SCOPES else {}),
            "measure": measure.name,
            "key": measure.key,
            **measure.json_fields("limit", limit.amount),
            **measure.json_fields("spent", self.spent),
            **(measure.json_fields("granted", limit.granted) if limit.granted else {}),
            **({"until": period.end} if period and has_end else {}),
            "status": self.status,
            "source": limit.source,
        }


class Judgement(NamedTuple):
    """A change's totals, and where it stands against every ceiling that applies to it."""

    change: str
    spend: Spend
    standings: tuple[Standing, ...] = ()
    #: Why the breaker has stopped the agent, if it has. That counts as a crossed ceiling.
    tripped: str | None = None

    @property
    def status(self) -> Status:
        """The worst status of any ceiling."""
        return "exceeded" if self.tripped else worst(self.standings)

    def having(self, status: Status) -> list[Standing]:
        """Return the standings that have one status."""
        return [standing for standing in self.standings if standing.status == status]

    def as_json(self) -> dict[str, Any]:
        """Return the judgement as `--json` prints it."""
        return {
            "change": self.change,
            **self.spend.as_json(),
            "status": self.status,
            "ceilings": [standing.as_json() for standing in self.standings],
            "exceeded": [standing.as_json() for standing in self.having("exceeded")],
        }


def judge(limits: Iterable[Limit], tallies: Mapping[Scope, Tally]) -> tuple[Standing, ...]:
    """Return where the totals stand against each ceiling.

    Every ceiling must have its total. Skipping one that lacks it would switch it off silently.
    """
    standings = []
    for limit in limits:
        tally = tallies[limit.scope]
        spent = limit.measure.of(tally.spend)
        in_force = _with_grants(limit, tally.grants) if tally.grants else limit
        standings.append(Standing(in_force, spent, status_of(in_force, spent), tally.bucket))
    return tuple(standings)


def worst(standings: Iterable[Standing]) -> Status:
    """Return the worst status among some standings, or "ok" if there are none."""
    return max((standing.status for standing in standings), key=STATUSES.index, default="ok")


def _with_grants(limit: Limit, grants: Iterable[Grant]) -> Limit:
    amount = raised_ceiling(limit.amount, limit.measure.name, grants)
    if limit.hard is not None:
        amount = min(amount, limit.hard)
    return limit._replace(amount=amount, granted=amount - limit.amount)


def status_of(limit: Limit, spent: int) -> Status:
    """Return where an amount stands against one ceiling, whose grants are already in it."""
    if spent > limit.amount:
        return "exceeded"
    if limit.warn_at and spent and spent * NANOS_PER_USD >= limit.amount * limit.warn_at:
        return "warning"
    return "ok"
