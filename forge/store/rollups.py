"""Sums of spend by period and label, which spare a report from reading every event."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter, lshift
from typing import Any, NamedTuple

from forge.core.events import ADOPTED, RECORD, VOID
from forge.timeline.facts import Facts

#: What a roll-up adds up. The last counts the totals that were adopted from a ledger file.
AMOUNTS = (
    "tokens",
    "usd_nanos",
    "tool_calls",
    "records",
    "cache_read_tokens",
    "subagent_tokens",
    "subagent_usd_nanos",
    "estimated_usd_nanos",
    "adoptions",
)
KINDS = (RECORD, VOID, ADOPTED)
#: A period is a UTC day or a quarter of an hour, named by this many characters of its first moment.
DAY, QUARTER = len("2026-01-31"), len("2026-01-31T23:45")

# All amounts lie side by side in one integer, so that adding an event to a row is one addition.
# No total comes near the width of its lane.
_LANE_BITS = 96
_LANE_MASK, _HALF_LANE = (1 << _LANE_BITS) - 1, 1 << _LANE_BITS - 1
_SHIFTS = range(0, len(AMOUNTS) * _LANE_BITS, _LANE_BITS)
_, _USD, _CALLS, _RECORDS, _CACHE_READS, _SUBAGENT, _, _ESTIMATED, _ADOPTIONS = _SHIFTS
_HALF_LANES = sum(_HALF_LANE << shift for shift in _SHIFTS)
_ONE_RECORD = 1 << _RECORDS


class Grouping(NamedTuple):
    """Says which labels one roll-up tells apart, and in periods of what length."""

    grain: int
    fields: tuple[str, ...]

    @property
    def name(self) -> str:
        """The name under which its rows are stored."""
        return ",".join([str(self.grain), *self.fields])


_BY_CHANGE = Grouping(DAY, ("change", "project"))
_BY_OTHERS = (
    Grouping(DAY, ("project", "host", "actor", "model", "tool")),
    Grouping(DAY, ("session", "project", "host", "actor")),
    Grouping(QUARTER, ()),
    Grouping(QUARTER, ("project", "host", "actor", "model")),
)
#: A report uses the first that fits, so the smaller come first. Each costs a row in every write.
#: After changing them, raise the index's version and the one in `statements.ROLLUP`.
GROUPINGS = (*_BY_OTHERS, _BY_CHANGE)
_OTHER_FIELDS = sorted({field for grouping in _BY_OTHERS for field in grouping.fields})
_other_labels = attrgetter(*_OTHER_FIELDS)


class RollupQuery(NamedTuple):
    """Selects the rows of one roll-up."""

    grouping: Grouping
    #: These are compared with periods as text. `until` itself is left out.
    since: str
    until: str
    #: Without this, the rows of all periods are added together, and their period is empty.
    by_period: bool


class RollupRow(NamedTuple):
    """What was spent in one period under one set of labels."""

    period: str
    #: A JSON list with a value for each of the grouping's fields.
    labels: str
    amounts: Sequence[int]


class Rollups:
    """Holds what some events add to every roll-up."""

    def __init__(self) -> None:
        self._totals: dict[Grouping, dict[tuple[str | None, ...], int]] = {
            grouping: defaultdict(int) for grouping in GROUPINGS
        }

    def add_all(self, stream: Iterable[Facts]) -> None:
        """Add some events."""
        for _ in self.adding(stream):
            pass

    def adding(self, stream: Iterable[Facts]) -> Iterator[Facts]:
        """Pass events on to another reader. They are added once the last has been read."""
        by_change = self._totals[_BY_CHANGE]
        # Events that are close in time mostly have the same labels, so they are added up first.
        by_others: dict[tuple[Any, ...], int] = defaultdict(int)
        for facts in stream:
            if facts.event in KINDS:
                packed, moment = packed_amounts(facts), facts.spent_at or facts.timestamp
                by_change[moment[:DAY], facts.change, facts.project] += packed
                by_others[period_at(moment[:QUARTER], QUARTER), _other_labels(facts)] += packed
            yield facts
        for (quarter, values), packed in by_others.items():
            labels = dict(zip(_OTHER_FIELDS, values, strict=True))
            for grouping in _BY_OTHERS:
                period = quarter[: grouping.grain]
                self._totals[grouping][period, *map(labels.get, grouping.fields)] += packed

    def extend(self, other: "Rollups") -> None:
        """Add what other events add."""
        for grouping, totals in other._totals.items():
            for name, packed in totals.items():
                self._totals[grouping][name] += packed

    def rows(self) -> Iterator[tuple[Grouping, RollupRow]]:
        """Yield every row that the events change."""
        for grouping, totals in self._totals.items():
            for (period, *labels), packed in totals.items():
                yield grouping, RollupRow(period or "", json.dumps(labels), unpack(packed))


@lru_cache(maxsize=16)
def period_at(timestamp: str, grain: int) -> str:
    """Return the period in which a timestamp falls."""
    if grain == DAY:
        return timestamp[:DAY]
    return f"{timestamp[:14]}{int(timestamp[14:16]) // 15 * 15:02}"


def after_period(period: str) -> str:
    """Return a text that sorts above the period's timestamps, and below all later ones."""
    return f"{period}~" if len(period) == DAY else f"{period[:14]}{int(period[14:]) + 15}"


def packed_amounts(facts: Facts) -> int:
    """Return the `AMOUNTS` of a record, a void or an adoption, as one integer."""
    if facts.event == ADOPTED:
        return 0 if facts.store else 1 << _ADOPTIONS
    spend = facts.tokens + (facts.usd_nanos << _USD)
    packed = spend + _ONE_RECORD if facts.event == RECORD else spend - _ONE_RECORD
    if facts.tool_calls:
        packed += facts.tool_calls << _CALLS
    if facts.cache_read_tokens:
        packed += facts.cache_read_tokens << _CACHE_READS
    if facts.agent is not None:
        packed += spend << _SUBAGENT
    if facts.price_estimated:
        packed += facts.usd_nanos << _ESTIMATED
    return packed


def pack(amounts: Sequence[int]) -> int:
    """Return a value for each of the `AMOUNTS` as one integer."""
    return sum(map(lshift, amounts, _SHIFTS))


def unpack(packed: int) -> list[int]:
    """Return the `AMOUNTS` in a sum of packed integers."""
    packed += _HALF_LANES  # This keeps a negative amount out of its neighbour's lane.
    return [(packed >> shift & _LANE_MASK) - _HALF_LANE for shift in _SHIFTS]
