"""Compares totals with ceilings. This is the one place where Forge judges."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from forge.core.amounts import NANOS_PER_USD
from forge.core.plans import COVERED
from forge.core.scopes import CHANGE, SUBAGENT, Bucket, Scope, Subject
from forge.core.spend import PERCENT, Measure, Spend
from forge.core.text import printable


class Grant(NamedTuple):
    """One raise of one ceiling."""

    #: The label of the ceiling's scope, such as "rolling 1h".
    scope: str
    #: The owner of the bucket that it was given for.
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
    #: How much more it allows.
    granted: int
    #: The spend from before it.
    spent: int

    def raises(self, limit: "Limit") -> bool:
        """Return whether it counts. A ceiling that was lowered since is someone's later word."""
        set_by_policy = limit.amount - limit.granted
        return self.measure == limit.measure.name and self.base_limit <= set_by_policy


Status = Literal["ok", "warning", "exceeded"]
BudgetKind = Literal["project", "organisation", "personal"]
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
    #: The kind of budget that it belongs to.
    budget: BudgetKind = "project"
    #: How much of `amount` comes from grants.
    granted: int = 0
    #: The amount of the latest grant. Forge warns when a share of that is used.
    last_grant: int = 0
    #: Whether it is on dollars that are paid, and leaves out the usage that a plan covers.
    paid_only: bool = False

    @property
    def personal(self) -> bool:
        """Whether it belongs to the personal budget."""
        return self.budget == "personal"

    def applies_to(self, subject: Subject) -> bool:
        """Return whether it can stop someone. Only zero forbids what a plan covers, too."""
        is_free = self.paid_only and self.amount and subject.get("billing") == COVERED
        return not is_free and self.scope.applies_to(subject)

    def spent_in(self, tally: "Tally") -> int:
        """Return how much of a tally counts against this ceiling."""
        if self.measure is PERCENT:
            return tally.bucket.percent
        return self.measure.of(tally.spend) - (tally.plan_usd_nanos if self.paid_only else 0)

    def event_fields(self) -> dict[str, int | float]:
        """Return the fields by which an event says that this ceiling was in force."""
        if self.scope.window or self.scope.only:  # Events have a fixed set of fields.
            return {}
        prefix = "" if self.scope is CHANGE else f"{self.scope.name}_"
        return self.measure.json_fields(prefix + self.measure.key, self.amount)


class Tally(NamedTuple):
    """What has been spent in one bucket."""

    bucket: Bucket
    spend: Spend
    grants: tuple[Grant, ...] = ()
    #: The part of the dollars that a plan covers.
    plan_usd_nanos: int = 0
    #: By a grant's id, the spend from before it that has since been voided or left the window.
    gone: "Mapping[str, Tally]" = MappingProxyType({})

    def plus(self, spend: Spend, spender: Mapping[str, object]) -> "Tally":
        """Return the tally with more spend, given the event fields that say who spent it."""
        covered = spend.usd_nanos if spender.get("billing") == COVERED else 0
        total, in_plan = self.spend.plus(spend), self.plan_usd_nanos + covered
        return Tally(self.bucket, total, self.grants, in_plan, self.gone)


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
        scope, title = self.limit.scope, self.limit.scope.label
        if scope.parent:
            title = f"{scope.parent.removesuffix('s')} {printable(self.bucket.owner)} {scope.table}"
        return title if self.limit.budget == "project" else f"{self.limit.budget} {title}"

    @property
    def room(self) -> int:
        """How much more may be spent. It is negative once the ceiling is crossed."""
        return self.limit.amount - self.spent

    def share(self) -> float:
        """Return how much of the ceiling is used, where 1 is all of it. It is only for display."""
        if self.limit.amount:
            return self.spent / self.limit.amount
        return float("inf") if self.spent else 1.0

    def as_json(self) -> dict[str, Any]:
        """Return the standing as `--json` prints it."""
        limit, measure, period = self.limit, self.limit.measure, self.bucket.period
        # A window has an end only while it is crossed, when that is the time of its next room.
        has_end = limit.scope.name != "rolling" or self.status == "exceeded"
        owner = "agent" if limit.scope is SUBAGENT else limit.scope.parent.removesuffix("s")
        return {
            **({} if limit.budget == "project" else {"budget": limit.budget}),
            "scope": limit.scope.name,
            **({"window": limit.scope.window} if limit.scope.window else {}),
            **({owner: self.bucket.owner} if owner else {}),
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
    #: When the personal budget's pause ends, if it is paused.
    paused_until: str | None = None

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
        spent = limit.spent_in(tally)
        in_force = _with_grants(limit, tally) if tally.grants else limit
        standings.append(Standing(in_force, spent, status_of(in_force, spent), tally.bucket))
    return tuple(standings)


def worst(standings: Iterable[Standing]) -> Status:
    """Return the worst status among some standings, or "ok" if there are none."""
    return max((standing.status for standing in standings), key=STATUSES.index, default="ok")


def _with_grants(limit: Limit, tally: Tally) -> Limit:
    """Each grant adds its amount to the greater of the ceiling and the spend from before it."""
    raised = latest = 0
    for grant in tally.grants:
        if grant.raises(limit):
            gone = tally.gone.get(grant.id)
            spent = grant.spent - (limit.spent_in(gone) if gone else 0)
            raised, latest = max(raised, grant.base_limit, spent) + grant.granted, grant.granted
    amount = raised if limit.hard is None else min(raised, limit.hard)
    if amount <= limit.amount:
        return limit
    return limit._replace(amount=amount, granted=amount - limit.amount, last_grant=latest)


def status_of(limit: Limit, spent: int) -> Status:
    """Return where an amount stands against one ceiling, whose grants are already in it."""
    # Zero refuses the first request to a model, and in an organisation it is a freeze.
    forbids = not limit.amount and (limit.scope.pattern or limit.budget == "organisation")
    if spent > limit.amount or forbids:
        return "exceeded"
    allowed = min(limit.last_grant or limit.amount, limit.amount)
    used = spent - (limit.amount - allowed)
    if limit.warn_at and spent and used * NANOS_PER_USD >= allowed * limit.warn_at:
        return "warning"
    return "ok"
