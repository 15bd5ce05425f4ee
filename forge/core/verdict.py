"""Totals against ceilings, and the words and JSON that report the result."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from forge.core.amounts import MAX_AMOUNT, MEASURES, NANOS_PER_USD, format_measure, usd_number
from forge.core.periods import Period
from forge.core.spend import Spend
from forge.core.text import change_flag, printable

STATUSES = ("ok", "warning", "exceeded")
#: In every stop, and so how a refused call is known again in a host's log.
ESCALATE = "STOP and escalate to a human"


class Limit(NamedTuple):
    """One ceiling in force."""

    #: change, session, daily or monthly.
    scope: str
    measure: str
    #: Tokens, nano-dollars or tool calls.
    amount: int
    #: The file and table, variable or flag that set it.
    source: str
    #: hard, file, environment or flag: what it takes to raise it.
    layer: str = "file"
    #: The share of `amount` that warns, in billionths.
    warn_at: int | None = None
    #: The most that an override may set.
    hard: int | None = None
    #: An override has to revive the change's expired file.
    file_expired: bool = False

    @property
    def key(self) -> str:
        return f"max_{self.measure}"

    def status_at(self, spent: int) -> str:
        if spent > self.amount:
            return "exceeded"
        if self.warn_at and spent and spent * NANOS_PER_USD >= self.amount * self.warn_at:
            return "warning"
        return "ok"


class Standing(NamedTuple):
    limit: Limit
    spent: int
    status: str
    period: Period | None = None

    def __str__(self) -> str:
        scope, measure, amount = self.limit[:3]
        ratio = f"{measure} {format_measure(measure, self.spent)}/{format_measure(measure, amount)}"
        if scope == "change":
            return ratio
        return f"{scope} {ratio} (until {self.period.until if self.period else 'the session ends'})"

    def as_json(self) -> dict[str, Any]:
        scope, measure, amount, source = self.limit[:4]
        fields: dict[str, Any] = {"scope": scope, "measure": measure, "key": self.limit.key}
        for name, value in (("limit", amount), ("spent", self.spent)):
            if measure == "usd":
                fields |= {name: usd_number(value), f"{name}_nanos": value}
            else:
                fields[name] = value
        if self.period:
            fields["until"] = self.period.end
        return fields | {"status": self.status, "source": source}


class Judgement(NamedTuple):
    change: str
    spend: Spend
    standings: tuple[Standing, ...]

    @property
    def status(self) -> str:
        return worst(standing.status for standing in self.standings)

    def having(self, status: str) -> list[Standing]:
        return [standing for standing in self.standings if standing.status == status]

    def ledger_line(self) -> str:
        spend = self.spend
        return f"Budget[{printable(self.change)}]: {spend.summary()} (records={spend.records})"

    def verdict_line(self) -> str:
        if not (crossed := self.having("exceeded")):
            return "Budget: within limits"
        steps = [
            f"raises {standing.limit.key} under {standing.limit.source}"
            for standing in crossed
            if standing.limit.scope != "change"
        ]
        if len(steps) < len(crossed):
            steps.append(f"resets with: forge budget reset {change_flag(self.change)}")
        return (
            f"BUDGET EXCEEDED — {', '.join(map(str, crossed))}. "
            f"{ESCALATE}; a human {' and '.join(steps)}"
        )

    def advice(self) -> list[str]:
        warnings = [f"warning: nearing the ceiling: {near}" for near in self.having("warning")]
        return warnings + self.remedies()

    def remedies(self) -> list[str]:
        """Where each crossed ceiling of the change comes from, and how to raise it."""
        notes = []
        for limit, spent, *_ in self.having("exceeded"):
            if limit.scope != "change" or limit.layer == "flag":
                continue
            ceiling = f"{limit.key} = {format_measure(limit.measure, limit.amount)}"
            note = f"{ceiling} comes from {limit.source}"
            notes.append(note + self._how_to_raise(limit, spent))
        return notes

    def as_json(self) -> dict[str, Any]:
        return {
            "change": self.change,
            **spend_json(self.spend),
            "status": self.status,
            "ceilings": [standing.as_json() for standing in self.standings],
            "exceeded": [standing.as_json() for standing in self.having("exceeded")],
        }

    def _how_to_raise(self, limit: Limit, spent: int) -> str:
        if limit.layer == "hard":
            return ", which no override can lift; raise it in that file"
        if limit.layer != "file":
            return ""
        higher = min(_round_figure_above(spent, limit.amount), limit.hard or MAX_AMOUNT)
        if limit.hard is not None and higher <= spent:
            return f"; to raise it enough, first raise {limit.key} under [hard]"
        flags = f"--{limit.key.replace('_', '-')} {format_measure(limit.measure, higher)}"
        flags += " --unset expires" if limit.file_expired else ""
        return f"; raise it with: forge policy set {change_flag(self.change)} {flags}"


def judge(
    limits: Iterable[Limit], totals: Mapping[str, Spend], periods: Mapping[str, Period]
) -> tuple[Standing, ...]:
    """Where each scope in `totals` stands against its ceilings."""
    standings = []
    for limit in limits:
        if limit.scope in totals:
            spent = totals[limit.scope][MEASURES.index(limit.measure)]
            period = periods.get(limit.scope)
            standings.append(Standing(limit, spent, limit.status_at(spent), period))
    return tuple(standings)


def worst(statuses: Iterable[str]) -> str:
    return max(statuses, key=STATUSES.index, default="ok")


def spend_json(spend: Spend) -> dict[str, Any]:
    return {
        "tokens": spend.tokens,
        "usd": usd_number(spend.usd_nanos),
        "usd_nanos": spend.usd_nanos,
        "tool_calls": spend.tool_calls,
        "records": spend.records,
    }


def _round_figure_above(spent: int, ceiling: int) -> int:
    """A ceiling to suggest: twice the old one and well clear of what is spent, in two digits."""
    target = max(2 * ceiling, spent + spent // 2)
    step: int = 10 ** max(0, len(str(target)) - 2)
    return -(-target // step) * step
