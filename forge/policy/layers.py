"""Resolves the layers into one immutable policy for a change."""

import os
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from fnmatch import fnmatchcase
from types import MappingProxyType
from typing import NamedTuple

from forge.core.amounts import MEASURES
from forge.core.errors import InputError
from forge.core.names import PROJECT_FILE
from forge.core.verdict import Limit
from forge.policy.config import Config
from forge.policy.schema import CEILING_KEYS, Document, parse_ceiling, table_name

SHARED_SCOPES = ("session", "daily", "monthly")

#: Ceilings that the caller gave, by key: the value and what the caller calls it.
Overrides = Mapping[str, tuple[int | None, str]]


class Value(NamedTuple):
    """What one layer says of one key. None lifts the ceiling."""

    amount: int | None
    source: str
    layer: str


class Policy(NamedTuple):
    change: str
    config: Config
    #: For each `[budget]` key, every layer that set it. The last one wins.
    history: Mapping[str, tuple[Value, ...]]
    limits: tuple[Limit, ...]
    change_file: Document
    #: The last day on which the change's file applied, if that has passed.
    expired: date | None
    #: With any of these, the policy gives no verdict.
    problems: tuple[str, ...]

    def requiring_project_file(self) -> "Policy":
        """For work that began under forge.toml, whose ceilings a checkout must not lift."""
        if self.config.has_settings or self.problems:
            return self
        gone = f"{self.config.roots[0] / PROJECT_FILE} has gone or been emptied in mid-session"
        return self._replace(problems=(f"{gone}. Restore it: a new session would have no ceiling",))


def resolve(config: Config, change: str, overrides: Overrides, now: datetime) -> Policy:
    change_file = config.read_change_file(config.change_file(change))
    problems = [*config.document.problems, *change_file.problems]
    expired = expiry(config, change_file, now)

    history: dict[str, list[Value]] = {}
    for source, table in _file_layers(config, change, None if expired else change_file):
        for key, amount in table.items():
            history.setdefault(key, []).append(Value(amount, source, "file"))
    for key, value in _environment(problems):
        history.setdefault(key, []).append(value)
    for key, (amount, source) in overrides.items():
        history.setdefault(key, []).append(Value(amount, source, "flag"))
    for key, hard in config.table("hard").items():
        current = history[key][-1].amount if key in history else None
        if hard is not None and (current is None or current >= hard):
            source = f"[hard] in {config.document.name}"
            history.setdefault(key, []).append(Value(hard, source, "hard"))

    warn_at = history["warn_at"][-1].amount if "warn_at" in history else None
    limits = []
    for measure, key in zip(MEASURES, CEILING_KEYS, strict=True):
        if key in history and (winner := history[key][-1]).amount is not None:
            limit = Limit("change", measure, winner.amount, *winner[1:], warn_at)
            hard = config.table("hard").get(key)
            limits.append(limit._replace(hard=hard, file_expired=bool(expired)))
    limits += shared_limits(config, warn_at)
    frozen = MappingProxyType({key: tuple(values) for key, values in history.items()})
    return Policy(change, config, frozen, tuple(limits), change_file, expired, tuple(problems))


def shared_limits(config: Config, warn_at: int | None) -> list[Limit]:
    return [
        Limit(scope, measure, amount, f"[{scope}] in {config.document.name}", "file", warn_at)
        for scope in SHARED_SCOPES
        if (table := config.table(scope))
        for measure in MEASURES
        if (amount := table.get(f"max_{measure}")) is not None
    ]


def expiry(config: Config, change_file: Document, now: datetime) -> date | None:
    """The last day of a change's file, if that has passed."""
    last_day: date | None = change_file.values.get("expires")
    if last_day and last_day < now.astimezone(config.settings.timezone).date():
        return last_day
    return None


def variable_for(key: str) -> str:
    return f"FORGE_{key.upper()}"


def _file_layers(
    config: Config, change: str, change_file: Document | None
) -> Iterator[tuple[str, Mapping[str, int | None]]]:
    name = config.document.name
    yield f"[budget] in {name}", config.table("budget")
    for pattern, table in config.table("changes").items():
        if pattern == change or fnmatchcase(change, pattern):
            yield f"[{table_name('changes', pattern)}] in {name}", table
    if change_file:
        yield f"[budget] in {change_file.name}", change_file.values.get("budget", {})


def _environment(problems: list[str]) -> Iterator[tuple[str, Value]]:
    for measure, key in zip(MEASURES, CEILING_KEYS, strict=True):
        name = variable_for(key)
        if (text := os.environ.get(name)) is not None:
            try:
                yield key, Value(parse_ceiling(measure, text, name), name, "environment")
            except InputError as error:
                problems.append(f"{error}. Correct or unset that variable")
