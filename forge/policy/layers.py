"""Resolves the layers of policy into one object that says which ceilings a change has."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime
from fnmatch import fnmatchcase
from types import MappingProxyType
from typing import NamedTuple

from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.measures import MEASURES
from forge.core.scopes import CHANGE, SHARED_SCOPES
from forge.core.verdict import Layer, Limit
from forge.policy.config import Config
from forge.policy.schema import Document, parse_ceiling, table_name

#: The ceilings that the caller gave. Each key has its amount, and what the caller calls it.
Overrides = Mapping[str, tuple[int | None, str]]


class Value(NamedTuple):
    """Holds what one layer says about one key. An amount of None lifts the ceiling."""

    amount: int | None
    source: str
    layer: Layer


class Policy(NamedTuple):
    """Holds every ceiling that applies to one change, and where each came from."""

    change: str
    config: Config
    #: For each `[budget]` key, this lists every layer that set it. The last one wins.
    history: Mapping[str, tuple[Value, ...]]
    limits: tuple[Limit, ...]
    change_file: Document
    #: The last day on which the change's file applied, if that day has passed.
    expired: date | None
    #: While there are any of these, the budget cannot be checked.
    problems: tuple[str, ...]


def resolve(config: Config, change: str, overrides: Overrides, context: Context) -> Policy:
    """Return the policy of a change, from the files, the environment and the caller's flags."""
    change_file = config.read_change_file(config.change_file(change))
    problems = [*config.document.problems, *change_file.problems]
    expired = expiry(config, change_file, context.now())

    history: dict[str, list[Value]] = {}
    for source, table in _file_layers(config, change, None if expired else change_file):
        for key, amount in table.items():
            history.setdefault(key, []).append(Value(amount, source, "file"))
    for key, value in _environment(context, problems):
        history.setdefault(key, []).append(value)
    for key, (amount, source) in overrides.items():
        history.setdefault(key, []).append(Value(amount, source, "flag"))
    for key, hard in config.table("hard").items():
        current = history[key][-1].amount if key in history else None
        if hard is not None and (current is None or current >= hard):
            history.setdefault(key, []).append(Value(hard, config.source("hard"), "hard"))

    winners = {key: values[-1] for key, values in history.items()}
    warn_at = winners["warn_at"].amount if "warn_at" in winners else None
    limits = [
        *_change_limits(config, winners, warn_at, file_expired=bool(expired)),
        *shared_limits(config, warn_at),
    ]
    frozen = MappingProxyType({key: tuple(values) for key, values in history.items()})
    return Policy(change, config, frozen, tuple(limits), change_file, expired, tuple(problems))


def shared_limits(config: Config, warn_at: int | None) -> Iterator[Limit]:
    """Yield the ceilings that reach across changes, such as the daily ones."""
    for scope in SHARED_SCOPES:
        for measure in MEASURES:
            amount = config.table(scope.table).get(measure.key)
            if amount is not None:
                yield Limit(scope, measure, amount, config.source(scope.table), "file", warn_at)


def expiry(config: Config, change_file: Document, now: datetime) -> date | None:
    """Return the last day on which a change's file applied, if that day has passed."""
    last_day: date | None = change_file.values.get("expires")
    if last_day and last_day < now.astimezone(config.settings.timezone).date():
        return last_day
    return None


def _change_limits(
    config: Config, winners: Mapping[str, Value], warn_at: int | None, *, file_expired: bool
) -> Iterator[Limit]:
    for measure in MEASURES:
        winner = winners.get(measure.key)
        if winner and winner.amount is not None:
            limit = Limit(CHANGE, measure, winner.amount, winner.source, winner.layer, warn_at)
            hard = config.table("hard").get(measure.key)
            yield limit._replace(hard=hard, file_expired=file_expired)


def _file_layers(
    config: Config, change: str, change_file: Document | None
) -> Iterator[tuple[str, Mapping[str, int | None]]]:
    yield config.source("budget"), config.table("budget")
    for pattern, table in config.table("changes").items():
        if pattern == change or fnmatchcase(change, pattern):
            yield config.source(table_name("changes", pattern)), table
    if change_file:
        yield f"[budget] in {change_file.name}", change_file.values.get("budget", {})


def _environment(context: Context, problems: list[str]) -> Iterator[tuple[str, Value]]:
    for measure in MEASURES:
        name = measure.variable
        if name in context.env:
            try:
                amount = parse_ceiling(measure, context.env[name], name)
            except InputError as error:
                problems.append(f"{error}. Correct or unset that variable")
            else:
                yield measure.key, Value(amount, name, "environment")
