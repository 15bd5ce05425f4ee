"""Amounts of spend: the table of measures, a ledger of totals, and holds that set some aside."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from forge.core.amounts import (
    dollars,
    format_usd,
    parse_count,
    parse_percent,
    parse_usd,
    short_count,
    usd_number,
)
from forge.core.responses import Usage, total_usage


class Measure(NamedTuple):
    """Says how one measure is named, read and printed."""

    #: The name in verdicts, flags and ledger files.
    name: str
    #: The field of a `Spend` or an event that holds the exact amount.
    field: str
    #: What people call it.
    noun: str
    #: Takes what the user gave, and what to call that in an error.
    parse: Callable[..., int]
    #: The first gives an amount exactly, and the second rounds it for a person to read.
    format: Callable[[int], str]
    rounded: Callable[[int], str] = short_count
    is_money: bool = False

    @property
    def key(self) -> str:
        """The policy key that sets its ceiling, such as `max_usd`."""
        return f"max_{self.name}"

    @property
    def flag(self) -> str:
        """The flag that sets its ceiling, such as `--max-usd`."""
        return "--" + self.key.replace("_", "-")

    @property
    def amount_flag(self) -> str:
        """The flag that gives an amount of it, such as `--usd`."""
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        """The variable that sets its ceiling, such as `FORGE_MAX_USD`."""
        return f"FORGE_{self.key.upper()}"

    def ratio(self, spent: int, ceiling: int) -> str:
        """Return spend beside its ceiling, such as "$3.10 of $25.00" or "12 of 500 tool calls"."""
        show: Callable[[int], str] = self.rounded
        if spent != ceiling and show(spent) == show(ceiling):  # Rounding must not hide a crossing.
            show = (lambda nanos: f"${format_usd(nanos)}") if self.is_money else "{:,}".format
        noun = f" {self.noun}" if self.rounded is short_count else ""
        return f"{show(spent)} of {show(ceiling)}{noun}"

    def of(self, spend: object) -> int:
        """Return this measure's amount in a `Spend`, or in anything with the same fields."""
        amount: int = getattr(spend, self.field)
        return amount

    def json_fields(self, name: str, amount: int) -> dict[str, int | float]:
        """Return an amount as JSON fields. Money gets one to read and one that is exact."""
        if self.is_money:
            return {name: usd_number(amount), f"{name}_nanos": amount}
        return {name: amount}


TOKENS = Measure("tokens", "tokens", "tokens", parse_count, str)
USD = Measure("usd", "usd_nanos", "dollars", parse_usd, format_usd, dollars, is_money=True)
TOOL_CALLS = Measure("tool_calls", "tool_calls", "tool calls", parse_count, str)

MEASURES = (TOKENS, USD, TOOL_CALLS)
MEASURE_BY_KEY = {measure.key: measure for measure in MEASURES}

#: Only one scope has each of these. A subagent is counted by the tool call that starts it.
COUNT = Measure("count", "tool_calls", "subagents", parse_count, str)
PERCENT = Measure("percent", "percent", "percent", parse_percent, str, "{}%".format)
EVERY_MEASURE = {measure.name: measure for measure in (*MEASURES, COUNT, PERCENT)}


class Spend(NamedTuple):
    """An amount of each measure, and the number of records that it came from."""

    tokens: int = 0
    usd_nanos: int = 0
    tool_calls: int = 0
    records: int = 0

    def plus(self, other: "Spend") -> "Spend":
        """Return the sum of two amounts."""
        return Spend(
            self.tokens + other.tokens,
            self.usd_nanos + other.usd_nanos,
            self.tool_calls + other.tool_calls,
            self.records + other.records,
        )

    def minus(self, other: "Spend") -> "Spend":
        """Return the difference between two amounts."""
        return self.plus(other.negated())

    def negated(self) -> "Spend":
        """Return the amount that undoes this one."""
        return Spend._make(-amount for amount in self)

    def summary(self) -> str:
        """Return the three measures as the ledger line prints them."""
        return f"tokens={self.tokens} usd={format_usd(self.usd_nanos)} tool_calls={self.tool_calls}"

    def amount_fields(self) -> dict[str, Any]:
        """Return the three measures as the fields of an event."""
        return {
            "tokens": self.tokens,
            "usd": usd_number(self.usd_nanos),
            "usd_nanos": self.usd_nanos,
            "tool_calls": self.tool_calls,
        }

    def as_json(self) -> dict[str, Any]:
        """Return the amounts as `--json` prints them."""
        return {**self.amount_fields(), "records": self.records}


def total_spend(amounts: Iterable[Spend]) -> Spend:
    """Return the sum of any number of amounts."""
    return Spend(*map(sum, zip(*amounts, strict=True)))


class Ledger(NamedTuple):
    """Holds what one change has spent since it was last reset."""

    spend: Spend = Spend()
    resets: int = 0
    #: The status of the last record.
    status: str = "ok"
    #: This is true when the totals come from the ledger file, and no event says so yet.
    unadopted: bool = False
    #: Whether git tracks that file. Anyone can commit one, so its totals never join a team's.
    committed: bool = False


class Origin(NamedTuple):
    """Holds checksums of the session and the time of a record, or their sums over several."""

    session_checksums: int = 0
    time_checksums: int = 0

    @classmethod
    def of(cls, session: object, logged_at: object) -> "Origin":
        """Return the origin of one record. PostgreSQL works out the same, and it has no CRC."""
        from hashlib import sha256

        texts = (str(each or "").encode(errors="replace") for each in (session, logged_at))
        return cls(*(int.from_bytes(sha256(text).digest()[:4]) for text in texts))


class Counted(NamedTuple):
    """Holds all that has been recorded under one key."""

    spend: Spend
    usage: Usage
    origin: Origin = Origin()

    def plus(self, other: "Counted") -> "Counted":
        """Return the sum of what two records have counted."""
        origin = Origin(*map(sum, zip(self.origin, other.origin, strict=True)))
        return Counted(self.spend.plus(other.spend), total_usage((self.usage, other.usage)), origin)

    def shares(self, origin: Origin) -> bool:
        """Return whether all of its records have the session of an origin, or all have its time."""
        pairs = zip(self.origin, origin, strict=True)
        return any(total == self.spend.records * one for total, one in pairs)


def same_prompt(one: Usage, other: Usage) -> bool:
    """Return whether two usages agree on all but the output, as the rows of one response do."""
    return (one.input_tokens, one.cache_read_tokens, one.cache_write_tokens) == (
        other.input_tokens,
        other.cache_read_tokens,
        other.cache_write_tokens,
    )


def updated_usage(earlier: Usage, later: Usage, *, final: bool) -> Usage:
    """Return a response's usage once a later row has described it again.

    Usage only grows, unless the provider's final figures replace a gateway's guess at the prompt.
    """
    return later if final and not same_prompt(earlier, later) else later.at_least(earlier)


class StoredHold(NamedTuple):
    """An amount that is set aside. It is not spend, and only other holds have to fit beside it."""

    id: str
    #: When it lapses, so that a process which has died frees it.
    expires_at: str
    amount: Spend
    #: The event fields that say whose it is, such as the change and the session.
    spender: Mapping[str, str]


def holds_to_json(holds: Iterable[StoredHold]) -> str:
    """Return holds as the embedded store keeps them."""
    return json.dumps([hold._asdict() | {"amount": hold.amount._asdict()} for hold in holds])


def holds_from_json(text: str | bytes | None, now: str) -> list[StoredHold]:
    """Return the stored holds that have not lapsed. Holds are short-lived, so damage frees them."""
    try:
        holds = [_hold(each) for each in json.loads(text or "")]
        return [hold for hold in holds if hold.expires_at > now]
    except (ValueError, TypeError, LookupError, OverflowError):
        return []


def _hold(fields: Mapping[str, Any]) -> StoredHold:
    """Ignore fields that a later version has added, so that its holds still count."""
    amount = Spend(*(max(0, int(fields["amount"][name])) for name in Spend._fields))
    return StoredHold(fields["id"], fields["expires_at"], amount, dict(fields["spender"]))
