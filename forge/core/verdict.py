"""Compares totals with ceilings. This is the one place where Forge judges."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from forge.core.amounts import NANOS_PER_USD
from forge.core.measures import Measure
from forge.core.scopes import CHANGE, Bucket, Scope
from forge.core.spend import Spend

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

    def event_fields(self) -> dict[str, int | float]:
        """Return the fields by which an event says that this ceiling was in force."""
        prefix = "" if self.scope is CHANGE else f"{self.scope.name}_"
        return self.measure.json_fields(prefix + self.measure.key, self.amount)


class Tally(NamedTuple):
    """What has been spent in one bucket."""

    bucket: Bucket
    spend: Spend


class Standing(NamedTuple):
    """Where a total stands against one ceiling."""

    limit: Limit
    spent: int
    status: Status
    bucket: Bucket

    def __str__(self) -> str:
        scope, measure = self.limit.scope, self.limit.measure
        ratio = f"{measure.name} {measure.format(self.spent)}/{measure.format(self.limit.amount)}"
        return ratio if scope is CHANGE else f"{scope.name} {ratio} (until {self.bucket.until()})"

    def as_json(self) -> dict[str, Any]:
        """Return the standing as `--json` prints it."""
        limit, measure, period = self.limit, self.limit.measure, self.bucket.period
        return {
            "scope": limit.scope.name,
            "measure": measure.name,
            "key": measure.key,
            **measure.json_fields("limit", limit.amount),
            **measure.json_fields("spent", self.spent),
            **({"until": period.end} if period else {}),
            "status": self.status,
            "source": limit.source,
        }


class Judgement(NamedTuple):
    """A change's totals, and where it stands against every ceiling that applies to it."""

    change: str
    spend: Spend
    standings: tuple[Standing, ...] = ()

    @property
    def status(self) -> Status:
        """The worst status of any ceiling."""
        return worst(self.standings)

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
        standings.append(Standing(limit, spent, _status(limit, spent), tally.bucket))
    return tuple(standings)


def worst(standings: Iterable[Standing]) -> Status:
    """Return the worst status among some standings, or "ok" if there are none."""
    return max((standing.status for standing in standings), key=STATUSES.index, default="ok")


def _status(limit: Limit, spent: int) -> Status:
    if spent > limit.amount:
        return "exceeded"
    if limit.warn_at and spent and spent * NANOS_PER_USD >= limit.amount * limit.warn_at:
        return "warning"
    return "ok"
