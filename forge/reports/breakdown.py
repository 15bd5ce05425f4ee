"""Adds up what was spent, by any field, in one pass. Voids are subtracted; resets are not."""

from collections.abc import Callable, Iterable, Sequence
from datetime import tzinfo
from operator import add
from typing import Any, NamedTuple

from forge.core import clock, events
from forge.core.amounts import format_usd, usd_number
from forge.core.events import Event

FIELDS = ("change", "day", "model", "tool", "session", "actor")
_MAX_OPEN_GROUPS = 20_000


class Amounts(NamedTuple):
    tokens: int = 0
    usd_nanos: int = 0
    tool_calls: int = 0
    records: int = 0
    cache_read_tokens: int = 0
    subagent_tokens: int = 0
    subagent_usd_nanos: int = 0
    estimated_usd_nanos: int = 0

    def as_json(self) -> dict[str, Any]:
        return self._fields_with(usd_number)

    def as_text(self) -> dict[str, str]:
        """The same fields, with dollars exact."""
        return {name: str(value) for name, value in self._fields_with(format_usd).items()}

    def _fields_with(self, dollars: Callable[[int], object]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, amount in self._asdict().items():
            if name.endswith("_nanos"):
                fields[name.removesuffix("_nanos")] = dollars(amount)
            fields[name] = amount
        return fields


#: The field's value, which is None where it was not reported, and what was spent under it.
Row = tuple[str | None, Amounts]


class Breakdown:
    def __init__(self, fields: Sequence[str], zone: tzinfo) -> None:
        self._fields, self._zone = fields, zone
        self._days: dict[str, str] = {}
        # Events are first grouped by all fields at once, which costs one look-up for each.
        self._groups: dict[tuple[str | None, ...], list[int]] = {}
        self._totals: dict[str, dict[str | None, list[int]]] = {field: {} for field in fields}
        #: Whether some totals come from a ledger file, and so have no records behind them.
        self.has_adoptions = False

    def add_all(self, stream: Iterable[Event]) -> None:
        fields, groups, by_day = self._fields, self._groups, "day" in self._fields
        for event in stream:
            kind = event["event"]
            if kind != events.RECORD and kind != events.VOID:
                self.has_adoptions |= kind == events.ADOPTED and "store" not in event
                continue
            if by_day:
                minute = event["spent_at"][:16]
                event["day"] = self._days.get(minute) or self._day_of(minute)
            group = tuple(map(event.get, fields))
            if (sums := groups.get(group)) is None:
                if len(groups) >= _MAX_OPEN_GROUPS:
                    self._close_groups()
                sums = groups[group] = [*Amounts()]
            tokens, usd_nanos = event["tokens"], event["usd_nanos"]
            sums[0] += tokens
            sums[1] += usd_nanos
            sums[2] += event["tool_calls"]
            sums[3] += 1 if kind == events.RECORD else -1
            sums[4] += event.get("cache_read_tokens", 0)
            if "agent" in event:
                sums[5] += tokens
                sums[6] += usd_nanos
            if event.get("price_estimated"):
                sums[7] += usd_nanos
        self._close_groups()

    def rows(self, field: str) -> list[Row]:
        """Days in order; anything else dearest first."""
        rows = [(name, Amounts(*sums)) for name, sums in self._totals[field].items() if any(sums)]
        if field == "day":
            return sorted(rows, key=lambda row: row[0] or "")
        return sorted(rows, key=lambda row: (-row[1][1], -row[1][0], -row[1][2], row[0] or ""))

    def total(self) -> Amounts:
        return Amounts(*map(sum, zip(*self._totals[self._fields[0]].values(), strict=True)))

    def _close_groups(self) -> None:
        for group, sums in self._groups.items():
            for totals, name in zip(self._totals.values(), group, strict=True):
                before = totals.get(name)
                totals[name] = sums if before is None else [*map(add, before, sums)]
        self._groups.clear()

    def _day_of(self, minute: str) -> str:
        if len(self._days) > 100_000:
            self._days.clear()
        return self._days.setdefault(minute, clock.local(minute + "Z", self._zone)[:10])
