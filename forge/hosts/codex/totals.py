"""Works out what each response used from the running totals that older versions of Codex log.

Totals repeat, start again from zero, and carry on from another file. One rollout may also mix the
totals of several counters. Each row gives the last response's usage too, which links it to the
total before it.
"""

from operator import ge, sub

from forge.hosts.logs import Row, State
from forge.usage.counts import count

#: These are the token kinds, in the order in which `cache_inside_input` takes them.
_KINDS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_OUTPUT = _KINDS.index("output_tokens")
_REMEMBERED_COUNTERS = 8
_REMEMBERED_TOTALS = 16

Counts = list[int]


def counts_of(figures: Row) -> Counts:
    """Return the number of each kind of token in one of Codex's usage objects."""
    return [count(figures, kind) for kind in _KINDS]


def growth(total: Counts, last: Counts | None, memory: State) -> Counts | None:
    """Return what a running total adds, or None if it is a repeat.

    `memory` holds the latest total of each counter, and the recent totals of all.
    """
    counters, recent = memory.setdefault("counters", []), memory.setdefault("recent", [])
    if total in counters or total in recent or not any(total):
        return None
    before = _total_before(total, last, counters, recent)
    if before in counters:
        counters.remove(before)
    counters[:] = [*counters, total][-_REMEMBERED_COUNTERS:]
    recent[:] = [*recent, total][-_REMEMBERED_TOTALS:]
    return _minus(total, before)


def _total_before(
    total: Counts, last: Counts | None, counters: list[Counts], recent: list[Counts]
) -> Counts:
    """Return where the counter that has reached `total` stood when it was last logged."""
    zero = [0] * len(total)
    if last is None or not _covers(total, last):
        return _nearest_below(total, counters) or zero
    linked = _minus(total, last)
    if linked in counters or linked in recent:
        return linked
    # Every response has output. Without any, `last` is only an estimate of the context's size.
    # With it, a counter that lies even lower has had rows that are now missing.
    return _nearest_below(linked if last[_OUTPUT] else total, counters) or linked


def _nearest_below(total: Counts, counters: list[Counts]) -> Counts | None:
    return max((each for each in counters if _covers(total, each)), key=sum, default=None)


def _covers(one: Counts, other: Counts) -> bool:
    return all(map(ge, one, other))


def _minus(one: Counts, other: Counts) -> Counts:
    return list(map(sub, one, other))
