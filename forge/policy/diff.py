"""Compares two policies, and says which of the differences loosen the budget."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from typing import Any, NamedTuple

from forge.core.amounts import format_usd
from forge.core.context import Context
from forge.core.measures import MEASURES
from forge.core.names import PROJECT_FILE, policy_file_name
from forge.core.scopes import ACTOR_SCOPES
from forge.policy.config import Config
from forge.policy.layers import Policy, Value, actor_limits, resolve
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


def differences(
    old: Config, new: Config, changes: Iterable[str], context: Context
) -> list[Difference]:
    """Return all that differs, with the loosening first. `changes` have files of their own."""
    found = []
    if old.has_settings and not new.has_settings:
        found.append(Difference(PROJECT_FILE, "(the file)", "present", "missing", "removed", True))
    found += _table_differences(old, new)
    found += _override_differences(old, new, changes, context._replace(env={}))
    found += _actor_differences(old, new)
    found += _breaker_differences(old.table("breaker"), new.table("breaker"))
    found += _price_differences(old.table("prices"), new.table("prices"))
    found += _setting_differences(old, new)
    return sorted(found, key=lambda difference: not difference.looser)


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
    return format_ceiling(key, amount) if any(key == each.key for each in MEASURES) else str(amount)


def _table_differences(old: Config, new: Config) -> Iterator[Difference]:
    before, after = (
        {("budget",): each.table("budget"), **ceiling_tables(each)} for each in (old, new)
    )
    for names in {**before, **after}:
        for measure in MEASURES if names[0] != "actors" else ():
            amounts = (tables.get(names, {}).get(measure.key) for tables in (before, after))
            yield from _ceiling(
                PROJECT_FILE, ".".join(names), measure.key, next(amounts), next(amounts)
            )


def _override_differences(
    old: Config, new: Config, changes: Iterable[str], context: Context
) -> Iterator[Difference]:
    """Compare what each pattern and change's file comes to, since both inherit and override."""
    patterns = {**old.table("changes"), **new.table("changes")}
    places = {pattern: (PROJECT_FILE, table_name("changes", pattern)) for pattern in patterns}
    for change in changes:
        places[change] = f"{new.settings.policy_dir}/{policy_file_name(change)}", "budget"
    for change, (file, table) in places.items():
        before, after = (resolve(config, change, {}, context) for config in (old, new))
        for key in (measure.key for measure in MEASURES):
            one, other = _override(before, key), _override(after, key)
            if one or other:
                first = one.amount if one else old.table("budget").get(key)
                second = other.amount if other else new.table("budget").get(key)
                yield from _ceiling(file, table, key, first, second)
        yield from _expiry_difference(file, before, after)


def _override(policy: Policy, key: str) -> Value | None:
    default = policy.config.source("budget")
    values = [each for each in policy.history.get(key, ()) if each.layer == "file"]
    return values[-1] if values and values[-1].source != default else None


def _expiry_difference(file: str, before: Policy, after: Policy) -> Iterator[Difference]:
    files = before.change_file.values, after.change_file.values
    first, second = (values.get("expires") for values in files)
    if all(files) and first != second:
        is_longer = (second or date.max) > (first or date.max)
        # A file that only raises ceilings is looser for longer, and one that lowers them is not.
        yield Difference(
            file,
            "expires",
            str(first or _ABSENT),
            str(second or _ABSENT),
            "changed",
            is_longer != _only_lowers(after),
        )


def _only_lowers(policy: Policy) -> bool:
    defaults, own = policy.config.table("budget"), policy.change_file.values.get("budget", {})
    return all(
        defaults.get(key) is None or (amount is not None and amount <= defaults[key])
        for key, amount in own.items()
    )


def _actor_differences(old: Config, new: Config) -> Iterator[Difference]:
    for pattern in {**old.table("actors"), **new.table("actors")}:
        before, after = (
            {(limit.scope, limit.measure): limit.amount for limit in actor_limits(config, pattern)}
            for config in (old, new)
        )
        for scope in ACTOR_SCOPES:
            table = f"{table_name('actors', pattern)}.{scope.table}"
            for measure in MEASURES:
                amounts = before.get((scope, measure)), after.get((scope, measure))
                yield from _ceiling(PROJECT_FILE, table, measure.key, *amounts)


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
