"""Compares two policies, and says which of the differences loosen the budget."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from itertools import product
from typing import Any, NamedTuple

from forge.core.amounts import format_usd
from forge.core.names import PROJECT_FILE, policy_file_name
from forge.core.plans import USED_UP
from forge.core.scopes import ACTOR_SCOPES
from forge.core.spend import EVERY_MEASURE, MEASURE_BY_KEY, PERCENT
from forge.policy.config import Config
from forge.policy.layers import file_layers
from forge.policy.patterns import TooIntricateError, shortest_name
from forge.policy.values import UNLIMITED, format_ceiling, table_name
from forge.policy.writing import ceiling_tables

_ABSENT = "not set"
#: Each rate under `[prices]`, and the rate that stands in when it is not given.
_RATES = {
    "input": "",
    "output": "",
    "cache_read": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
}
#: Given a setting's new value, each of these says whether changing to it loosens the budget.
_LOOSENS: dict[str, Callable[[object], bool]] = {
    "on_error": lambda value: value == "allow",
    "count_cache_reads": lambda value: not value,
    "timezone": lambda value: True,  # A new zone can begin a new day at once.
    "actor": lambda value: True,  # A new name has a fresh allowance.
    "policy_dir": lambda value: False,  # The ceilings that this moves are listed themselves.
}


class Difference(NamedTuple):
    """One value that differs between two policies."""

    file: str
    #: The table and the key, such as "hard.max_usd".
    key: str
    before: str
    after: str
    #: One of "raised", "lifted", "lowered", "added", "repriced", "changed" and "removed".
    effect: str
    looser: bool


class _Rule(NamedTuple):
    """What one pattern says about one ceiling. Of the rules that cover a name, the last wins."""

    pattern: str
    amount: int | None
    #: The table that holds it. It is empty for the default, which covers every name.
    table: str = ""


def differences(
    old: Config, new: Config, changes: Iterable[str], now: datetime
) -> list[Difference]:
    """Return all that differs. `changes` have files of their own."""
    found = []
    if old.has_settings and not new.has_settings:
        found.append(Difference(PROJECT_FILE, "(the file)", "present", "missing", "removed", True))
    found += _table_differences(old, new)
    for key in MEASURE_BY_KEY:
        found += _rule_differences(key, _change_rules(old, key), _change_rules(new, key))
        for period in (scope.table for scope in ACTOR_SCOPES):
            before, after = (_actor_rules(config, period, key) for config in (old, new))
            found += _rule_differences(key, before, after)
    found += _plan_differences(old, new)
    for change in changes:
        found += _file_differences(old, new, change, now)
    found += _breaker_differences(old.table("breaker"), new.table("breaker"))
    found += _price_differences(old.table("prices"), new.table("prices"))
    found += _setting_differences(old, new)
    return list(dict.fromkeys(found))


def _ceiling(
    file: str, table: str, key: str, before: int | None, after: int | None
) -> Iterator[Difference]:
    if before == after:
        return
    if after is None:
        effect = "lifted"
    elif before is None:
        effect = "added"
    else:
        effect = "raised" if after > before else "lowered"
    texts = (UNLIMITED if each is None else _amount(key, each) for each in (before, after))
    yield Difference(
        file, f"{table}.{key}", next(texts), next(texts), effect, effect in ("lifted", "raised")
    )


def _amount(key: str, amount: int) -> str:
    return format_ceiling(key, amount) if key in MEASURE_BY_KEY else str(amount)


def _table_differences(old: Config, new: Config) -> Iterator[Difference]:
    before, after = (
        {("budget",): each.table("budget"), **ceiling_tables(each)} for each in (old, new)
    )
    for names in {**before, **after}:
        for measure in () if names[0] in ("actors", "plan") else EVERY_MEASURE.values():
            amounts = (tables.get(names, {}).get(measure.key) for tables in (before, after))
            yield from _ceiling(
                PROJECT_FILE, ".".join(names), measure.key, next(amounts), next(amounts)
            )


def _plan_differences(old: Config, new: Config) -> Iterator[Difference]:
    """Compare each window's percent. A new table takes a plan's usage out of dollar ceilings."""
    if new.judges_plans and not old.judges_plans:
        yield Difference(PROJECT_FILE, "plan", _ABSENT, "present", "added", True)
    for window in dict.fromkeys([PERCENT.key, *old.table("plan"), *new.table("plan")]):
        table = "plan" if window == PERCENT.key else f"plan.{window}"
        before, after = (_plan_percent(config, window) for config in (old, new))
        yield from _ceiling(PROJECT_FILE, table, PERCENT.key, before, after)


def _plan_percent(config: Config, window: str) -> int | None:
    """Return the percent that stops a plan in one window, or in those with no table."""
    table = config.table("plan")
    percent = ((window != PERCENT.key and table.get(window)) or table).get(PERCENT.key)
    return None if percent == USED_UP else percent


def _change_rules(config: Config, key: str) -> list[_Rule]:
    own = (
        _Rule(name, table[key], table_name("changes", name))
        for name, table in config.table("changes").items()
        if key in table
    )
    return [_Rule("*", config.table("budget").get(key)), *own]


def _actor_rules(config: Config, period: str, key: str) -> list[_Rule]:
    own = (
        _Rule(name.lower(), tables[period][key], f"{table_name('actors', name)}.{period}")
        for name, tables in config.table("actors").items()
        if key in tables.get(period, {})
    )
    return [_Rule("*", None), *own]


def _rule_differences(key: str, old: list[_Rule], new: list[_Rule]) -> Iterator[Difference]:
    """Yield a difference for each pair of rules under which some name stood before and stands now.

    Patterns overlap, so a new one may raise the ceiling of names that another had lowered.
    """
    for (first, before), (second, after) in product(enumerate(old), enumerate(new)):
        later = {rule.pattern for rule in (*old[first + 1 :], *new[second + 1 :])}
        both = {before.pattern, after.pattern}
        if before.amount == after.amount or not (before.table or after.table) or both & later:
            continue
        try:
            is_possible = shortest_name(sorted(both), sorted(later)) is not None
        except TooIntricateError:  # A review had better see one row too many.
            is_possible = True
        if is_possible:
            is_removed = before.table and before.pattern not in (rule.pattern for rule in new[1:])
            table = before.table if is_removed or not after.table else after.table
            yield from _ceiling(PROJECT_FILE, table, key, before.amount, after.amount)


def _file_differences(old: Config, new: Config, change: str, now: datetime) -> Iterator[Difference]:
    """Compare what a change's own file comes to today, and once either version has expired."""
    file = f"{new.settings.policy_dir}/{policy_file_name(change)}"
    documents = [config.change_document(change).values for config in (old, new)]
    first, second = (values.get("expires") for values in documents)

    def on(day: date) -> Iterator[Difference]:
        for key in MEASURE_BY_KEY:
            if any(key in values.get("budget", {}) for values in documents):
                amounts = (_amount_on(day, config, change, key) for config in (old, new))
                yield from _ceiling(file, "budget", key, next(amounts), next(amounts))

    today = now.astimezone(new.settings.timezone).date()
    yield from on(today)
    ends = (day + timedelta(days=1) for day in (first, second) if day and today <= day < date.max)
    is_looser_later = any(each.looser for day in ends for each in on(day))
    if all(documents) and first != second:
        texts = str(first or _ABSENT), str(second or _ABSENT)
        yield Difference(file, "expires", *texts, "changed", is_looser_later)


def _amount_on(day: date, config: Config, change: str, key: str) -> int | None:
    document = config.change_document(change)
    in_force = document if day <= document.values.get("expires", day) else None
    amounts = [table[key] for _, table in file_layers(config, change, in_force) if key in table]
    return amounts[-1] if amounts else None


def _breaker_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Difference]:
    for key in ("max_repeats", "max_failures"):
        yield from _ceiling(PROJECT_FILE, "breaker", key, old.get(key), new.get(key))
    before, after = set(old.get("ignore", ())), set(new.get("ignore", ()))
    if before != after:
        texts = [", ".join(sorted(each)) or _ABSENT for each in (before, after)]
        looser = bool(old and after - before)
        yield Difference(PROJECT_FILE, "breaker.ignore", texts[0], texts[1], "changed", looser)


def _price_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Difference]:
    """Compare each model's rates. A move to or from the list price counts as looser."""
    for model in {**old, **new}:
        before, after = old.get(model), new.get(model)
        for kind in _RATES:
            first, second = _rate(before, kind), _rate(after, kind)
            if first != second and kind in {**(before or {}), **(after or {})}:
                texts = [
                    "list price" if each is None else format_usd(each) for each in (first, second)
                ]
                looser = first is None or second is None or second < first
                key = f"{table_name('prices', model)}.{kind}"
                yield Difference(PROJECT_FILE, key, texts[0], texts[1], "repriced", looser)


def _rate(rates: Mapping[str, int] | None, kind: str) -> int | None:
    if rates is None:
        return None
    return rates[kind] if kind in rates else _rate(rates, _RATES[kind])


def _setting_differences(old: Config, new: Config) -> Iterator[Difference]:
    for key, loosens in _LOOSENS.items():
        before, after = getattr(old.settings, key), getattr(new.settings, key)
        if str(before) != str(after):
            yield Difference(
                PROJECT_FILE,
                f"settings.{key}",
                _text(before),
                _text(after),
                "changed",
                loosens(after),
            )
    first, second = old.table("store"), new.table("store")
    if first.get("project") != second.get("project"):
        effect = "changed" if first and second else "added" if second else "removed"
        names = first.get("project", _ABSENT), second.get("project", _ABSENT)
        yield Difference(PROJECT_FILE, "store.project", *names, effect, bool(first))
    before, after = first.get("required", True), second.get("required", True)
    if first and second and before != after:
        yield Difference(
            PROJECT_FILE, "store.required", _text(before), _text(after), "changed", not after
        )


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
