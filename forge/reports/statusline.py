"""Puts the tightest ceilings on one short line, for a status bar or a prompt."""

from datetime import tzinfo

from forge.core import clock
from forge.core.amounts import NANOS_PER_USD, dollars, format_usd
from forge.core.scopes import CHANGE, DAILY, PLAN
from forge.core.spend import PERCENT
from forge.core.text import printable, shortened
from forge.core.verdict import Judgement, Standing

_MOST_CEILINGS = 3
_MOST_NAME_CHARACTERS = 24
#: Below this ceiling, cents are too coarse.
_SMALL_CEILING = NANOS_PER_USD // 10


def status_line(judgement: Judgement, separator: str, zone: tzinfo) -> str:
    """Return the line, such as `checkout $3.10/25.00 · today $41.00/100.00`."""
    tightest: dict[str, Standing] = {}
    for standing in sorted(judgement.standings, key=Standing.share, reverse=True):
        tightest.setdefault(_name(standing), standing)
    chosen = list(tightest.values())[:_MOST_CEILINGS]
    parts = [f"{_name(each)} {_ratio(each)}" for each in judgement.standings if each in chosen]
    if judgement.paused_until:
        parts.insert(0, f"PAUSED until {clock.local(judgement.paused_until, zone)[-5:]}")
    if not parts:
        return f"{_short(judgement.change)} {dollars(judgement.spend.usd_nanos)} (no ceiling)"
    return separator.join(["STOPPED", *parts] if judgement.status == "exceeded" else parts)


def _name(standing: Standing) -> str:
    scope = standing.limit.scope
    if scope is CHANGE or scope.pattern:
        return _short(standing.bucket.owner)
    if scope.parent:
        return f"your {scope.noun}"
    if scope.name == PLAN.name:
        return scope.label
    return "today" if scope is DAILY else scope.window or scope.noun


def _ratio(standing: Standing) -> str:
    measure, amounts = standing.limit.measure, (standing.spent, standing.limit.amount)
    if not measure.is_money:
        noun = "" if measure is PERCENT else f" {measure.noun}"
        return "/".join(map(measure.rounded, amounts)) + noun
    if standing.limit.amount < _SMALL_CEILING:
        return "$" + "/".join(map(format_usd, amounts))
    return f"{dollars(amounts[0])}/{dollars(amounts[1]).removeprefix('$')}"


def _short(name: str) -> str:
    return printable(shortened(name, _MOST_NAME_CHARACTERS))
