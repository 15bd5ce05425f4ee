"""Resolves the layers of policy into one object that says which ceilings a change has."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime
from types import MappingProxyType
from typing import NamedTuple

from forge.core.amounts import NANOS_PER_USD
from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.plans import USED_UP, Plan
from forge.core.scopes import (
    ACTOR_SCOPES,
    CHANGE,
    SHARED_SCOPES,
    Bucket,
    Scope,
    model_scopes,
    plan_window,
    rolling,
)
from forge.core.spend import MEASURES, PERCENT
from forge.core.verdict import Layer, Limit
from forge.policy.config import Config
from forge.policy.patterns import matches
from forge.policy.schema import Document
from forge.policy.values import parse_ceiling, table_name

#: `run` lists here the ceilings that came from its flags, so that a refusal can name the flag.
RUN_FLAGS = "FORGE_RUN_FLAGS"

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
    #: The actor whose allowance is among the limits, if any is.
    actor: str | None = None


def resolve(
    config: Config, change: str, overrides: Overrides, context: Context, actor: str | None = None
) -> Policy:
    """Return the policy of a change, from the files, the environment and the caller's flags."""
    change_file = config.change_document(change)
    problems = [*config.document.problems, *change_file.problems]
    if not config.limits_changes:  # No project and no caller can change these ceilings.
        own = (*shared_limits(config), *(actor_limits(config, actor) if actor else ()))
        return Policy(
            change, config, _only_warn_at(config), own, change_file, None, tuple(problems), actor
        )
    expired = expiry(config, change_file, context.now())

    history: dict[str, list[Value]] = {}
    for source, table in file_layers(config, change, None if expired else change_file):
        for key, amount in table.items():
            history.setdefault(key, []).append(Value(amount, source, "file"))
    if config.trusted:
        _add_untrusted_file(config, change, change_file, history, context)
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
        *shared_limits(config),
        *(actor_limits(config, actor) if actor else ()),
    ]
    frozen = MappingProxyType({key: tuple(values) for key, values in history.items()})
    return Policy(
        change, config, frozen, tuple(limits), change_file, expired, tuple(problems), actor
    )


def shared_limits(config: Config) -> Iterator[Limit]:
    """Yield the ceilings that reach across changes, such as the daily ones."""
    for scope in SHARED_SCOPES:
        yield from _table_limits(config, scope, scope.table, config.table(scope.table))
    for window, table in config.table("rolling").items():
        yield from _table_limits(config, rolling(window), f'rolling."{window}"', table)
    for pattern, tables in config.table("models").items():
        for scope in model_scopes(pattern):
            name = f"{table_name('models', pattern)}.{scope.table}"
            yield from _table_limits(config, scope, name, tables.get(scope.table, {}))


def plan_limits(config: Config, plan: Plan) -> dict[Bucket, Limit]:
    """Return the ceiling on each window of a subscription. A window's own table wins."""
    limits, table = {}, config.table("plan")
    for window in plan.windows if config.judges_plans else ():
        own = table.get(window.name, {})
        name = f'plan."{window.name}"' if own else "plan"
        percent, scope = (own or table).get(PERCENT.key), plan_window(window.name)
        ceiling = {PERCENT.key: USED_UP if percent is None else percent}
        (limit,) = _table_limits(config, scope, name, ceiling)
        period = window.period(config.settings.timezone)
        bucket = Bucket(scope, plan.account, period, percent=window.percent)
        # A plan that is used up costs money from then on, which is always worth a warning.
        limits[bucket] = limit._replace(warn_at=limit.warn_at or NANOS_PER_USD)
    return limits


def actor_limits(config: Config, actor: str) -> list[Limit]:
    """Return one actor's allowances. For each key, the last pattern that matches wins."""
    winners = {}
    for pattern, tables in config.table("actors").items():
        if matches(actor.lower(), pattern.lower()):
            for scope in ACTOR_SCOPES:
                name = f"{table_name('actors', pattern)}.{scope.table}"
                for key, amount in tables.get(scope.table, {}).items():
                    winners[scope, key] = [*_table_limits(config, scope, name, {key: amount})]
    return [limit for limits in winners.values() for limit in limits]


def expiry(config: Config, change_file: Document, now: datetime) -> date | None:
    """Return the last day on which a change's file applied, if that day has passed."""
    last_day: date | None = change_file.values.get("expires")
    if last_day and last_day < now.astimezone(config.settings.timezone).date():
        return last_day
    return None


def _table_limits(
    config: Config, scope: Scope, name: str, table: Mapping[str, int | None]
) -> Iterator[Limit]:
    # A ceiling that all changes share warns at the same point for all of them.
    warn_at = config.table("budget").get("warn_at")
    for measure in scope.measures:
        amount = table.get(measure.key)
        if amount is not None:
            yield Limit(
                scope,
                measure,
                amount,
                config.source(name),
                warn_at=warn_at,
                budget=config.kind,
                paid_only=measure.is_money and config.judges_plans and not scope.bounds_work,
            )


def _only_warn_at(config: Config) -> dict[str, tuple[Value, ...]]:
    table, source = config.table("budget"), config.source("budget")
    return {key: (Value(amount, source, "file"),) for key, amount in table.items()}


def _add_untrusted_file(
    config: Config,
    change: str,
    trusted: Document,
    history: dict[str, list[Value]],
    context: Context,
) -> None:
    """Let the work tree's file lower a ceiling, or raise one that the ref caps with `[hard]`."""
    document = config.read_change_file(config.change_file(change))
    if document.content == trusted.content or expiry(config, document, context.now()):
        return
    if document.problems:  # With on_error = "allow", a problem here would switch the budget off.
        context.note(f"the work tree's file for this change is ignored: {document.problems[0]}")
        return
    for key, amount in document.values.get("budget", {}).items():
        current = history[key][-1].amount if key in history else None
        raises = key != "warn_at" and current is not None and (amount is None or amount > current)
        if raises and config.table("hard").get(key) is None:
            context.note(
                f"{document.name} cannot raise {key}, because {config.document.name} has no "
                f"{key} under [hard]. Merge the change to the policy first"
            )
        else:
            source = f"[budget] in {document.name}"
            history.setdefault(key, []).append(Value(amount, source, "file"))


def _change_limits(
    config: Config, winners: Mapping[str, Value], warn_at: int | None, *, file_expired: bool
) -> Iterator[Limit]:
    for measure in MEASURES:
        winner = winners.get(measure.key)
        if winner and winner.amount is not None:
            limit = Limit(CHANGE, measure, winner.amount, winner.source, winner.layer, warn_at)
            hard = config.table("hard").get(measure.key)
            yield limit._replace(hard=hard, file_expired=file_expired)


def file_layers(
    config: Config, change: str, change_file: Document | None
) -> Iterator[tuple[str, Mapping[str, int | None]]]:
    """Yield each table of the files that applies to a change, with its source. The last wins."""
    yield config.source("budget"), config.table("budget")
    for pattern, table in config.table("changes").items():
        if matches(change, pattern):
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
                is_runs = (
                    f"{measure.key}={context.env[name]}" in context.env.get(RUN_FLAGS, "").split()
                )
                yield measure.key, Value(amount, measure.flag if is_runs else name, "environment")
