"""What the API returns and raises, and how each is made from a judgement."""

from dataclasses import dataclass, replace
from decimal import Decimal

from forge.core import wording
from forge.core.amounts import format_usd
from forge.core.spend import TOKENS, TOOL_CALLS, USD, Measure
from forge.core.verdict import Judgement, Standing, Status
from forge.metering.account import Judged


@dataclass(frozen=True, kw_only=True)
class Ceiling:
    """One ceiling in force. Dollars are `Decimal`; tokens and tool calls are `int`."""

    #: Such as "change", "session", "daily", "rolling", "actor_weekly" or "model_daily".
    scope: str
    #: "tokens", "usd" or "tool_calls".
    measure: str
    limit: int | Decimal
    spent: int | Decimal
    status: Status
    source: str
    #: The length of a rolling window, such as "1h".
    window: str | None = None
    #: Whether it belongs to the personal budget.
    personal: bool = False
    #: The budget that it belongs to: "project", "organisation" or "personal".
    budget: str = "project"


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Holds a change's totals, and says where they stand against its ceilings."""

    change: str
    tokens: int
    usd: Decimal
    usd_nanos: int
    tool_calls: int
    records: int
    status: Status
    ceilings: tuple[Ceiling, ...]
    #: The ceilings that are strictly crossed.
    exceeded: tuple[Ceiling, ...]
    #: What the command line would print on stdout and on stderr.
    message: str
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether the agent may go on. A warning is still within budget."""
        return not self.exceeded

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.message


class BudgetExceeded(Exception):
    """Raised when the budget allows no more spending.

    It is not a `ForgeError`, so code that handles faults never hides it.
    """

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict


class UnmeteredWarning(UserWarning):
    """Warns that a wrapped client has made a call whose cost Forge may not be able to count."""


@dataclass(frozen=True, kw_only=True)
class Remaining:
    """The room under the tightest ceiling on each measure, or None where there is no ceiling."""

    tokens: int | None
    usd: Decimal | None
    tool_calls: int | None


def remaining_of(judgement: Judgement) -> Remaining:
    """Return the room that a judgement leaves. It is never less than zero."""

    def room(measure: Measure) -> int | None:
        standings = (each for each in judgement.standings if each.limit.measure is measure)
        return min((max(0, each.limit.amount - each.spent) for each in standings), default=None)

    nanos = room(USD)
    usd = None if nanos is None else Decimal(format_usd(nanos))
    return Remaining(tokens=room(TOKENS), usd=usd, tool_calls=room(TOOL_CALLS))


def budget_exceeded(judged: Judged, explanation: str) -> BudgetExceeded:
    """Return the error for a judgement. An explanation becomes the last line of its message."""
    verdict = verdict_of(judged)
    if explanation:
        verdict = replace(verdict, message=f"{verdict.message}\n{explanation}")
    return BudgetExceeded(verdict)


def verdict_of(judged: Judged) -> Verdict:
    """Return a judgement in its public form."""
    judgement, notes = judged
    ceilings = tuple(map(_ceiling, judgement.standings))
    return Verdict(
        change=judgement.change,
        **judgement.spend._asdict(),
        usd=Decimal(format_usd(judgement.spend.usd_nanos)),
        status=judgement.status,
        ceilings=ceilings,
        exceeded=tuple(ceiling for ceiling in ceilings if ceiling.status == "exceeded"),
        message=wording.both_lines(judgement),
        notes=(*notes, *wording.advice(judgement)),
    )


def _ceiling(standing: Standing) -> Ceiling:
    limit = standing.limit

    def public(amount: int) -> int | Decimal:
        return Decimal(format_usd(amount)) if limit.measure.is_money else amount

    return Ceiling(
        scope=limit.scope.name,
        measure=limit.measure.name,
        limit=public(limit.amount),
        spent=public(standing.spent),
        status=standing.status,
        source=limit.source,
        window=limit.scope.window or None,
        personal=limit.personal,
        budget=limit.budget,
    )
