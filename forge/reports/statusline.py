"""Puts the tightest ceilings on one short line, for a status bar or a prompt."""

from forge.core.amounts import NANOS_PER_USD, format_usd
from forge.core.scopes import ACTOR_SCOPES, CHANGE, DAILY
from forge.core.text import printable
from forge.core.verdict import Judgement, Standing

_MOST_CEILINGS = 3
_MOST_NAME_CHARACTERS = 24
_CENT = NANOS_PER_USD // 100


def status_line(judgement: Judgement, separator: str) -> str:
    """Return the line, such as `checkout $3.10/25.00 · today $41.00/100.00`."""
    tightest: dict[str, Standing] = {}
    for standing in sorted(judgement.standings, key=Standing.share, reverse=True):
        tightest.setdefault(_name(standing), standing)
    chosen = list(tightest.values())[:_MOST_CEILINGS]
    parts = [f"{_name(each)} {_ratio(each)}" for each in judgement.standings if each in chosen]
    if not parts:
        return f"{_shortened(judgement.change)} ${_cents(judgement.spend.usd_nanos)} (no ceiling)"
    return separator.join(["STOPPED", *parts] if judgement.status == "exceeded" else parts)


def _name(standing: Standing) -> str:
    scope = standing.limit.scope
    if scope is CHANGE:
        return _shortened(standing.bucket.owner)
    if scope in ACTOR_SCOPES:
        return f"your {scope.noun}"
    return "today" if scope is DAILY else scope.window or scope.noun


def _ratio(standing: Standing) -> str:
    limit = standing.limit
    if not limit.measure.is_money:
        return f"{_short_count(standing.spent)}/{_short_count(limit.amount)} {limit.measure.noun}"
    dollars = _cents if limit.amount >= 10 * _CENT else format_usd
    return f"${dollars(standing.spent)}/{dollars(limit.amount)}"


def _cents(nanos: int) -> str:
    return format_usd((nanos + _CENT // 2) // _CENT * _CENT)


def _short_count(count: int) -> str:
    for size, letter in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= 10 * size:
            return f"{count // size}{letter}"
    return str(count)


def _shortened(name: str) -> str:
    is_long = len(name) > _MOST_NAME_CHARACTERS
    return printable(name[: _MOST_NAME_CHARACTERS - 3] + "..." if is_long else name)
