"""Show a change's policy: each value, its source and what it overrode.

Usage:
  forge policy show [options]

Options:
  --change NAME       The change. Default: FORGE_CHANGE, else the git branch.
  --max-tokens N      See the policy with this flag given.
  --max-usd AMOUNT    Likewise.
  --max-tool-calls N  Likewise.
  --toml              Print the resolved policy as a forge.toml.
  --global            Use your personal budget, and not this project's.
  --policy-ref REF    Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json              Print one JSON object.

Example:
  forge policy show --change checkout
"""

from functools import reduce
from typing import Any

from forge.cli.arguments import Arguments
from forge.cli.common import open_request
from forge.cli.console import Console, Exit
from forge.core.amounts import usd_number
from forge.core.errors import InputError
from forge.core.spend import MEASURE_BY_KEY
from forge.core.text import printable
from forge.core.wording import POLICY_NAMES
from forge.policy.config import refuse
from forge.policy.layers import Policy, Value
from forge.policy.values import table_name
from forge.policy.writing import ceiling_tables, plain_value, resolved_toml
from forge.reports.tables import text_table

_NOT_SET = Value(None, "not set", "file")


def run(arguments: Arguments, console: Console) -> int:
    """Print the change's policy in the chosen format."""
    if arguments["json"] and arguments["toml"]:
        raise InputError("--json and --toml exclude each other: give one")
    budgets, request = open_request(arguments, console)
    budget = budgets.main
    policy = request.policy(budget)
    others = [request.policy(each) for each in budgets.all[1:]]
    for each in others:
        refuse(each.problems)
    outer = None if budget.config.spans_projects else budget.project.outer_policy()
    if outer:
        console.note(f"{budget.project.root} is a project of its own, so {outer} does not apply")
    refuse([problem for problem in policy.problems if problem not in budget.store_problems])
    refuse(policy.config.document.problems)
    console.note(*budget.store_problems)
    if arguments["toml"]:
        console.use_utf8()
        console.out(resolved_toml(policy).rstrip())
    elif arguments["json"]:
        more = {each.config.kind: _as_json(each) for each in others}
        console.out_json(_as_json(policy) | more)
    else:
        console.out("\n\n".join(map(_as_text, (policy, *others))))
    return Exit.OK


def _tables(policy: Policy) -> dict[str, dict[str, tuple[Value, ...]]]:
    """Return, for each table and key, the winning value and then those that it overrode."""
    config = policy.config
    budget = dict.fromkeys(MEASURE_BY_KEY if config.limits_changes else (), (_NOT_SET,)) | dict(
        policy.history
    )
    tables = {"budget": {key: values[::-1] for key, values in budget.items()}}
    thresholds = {key: value for key, value in config.table("breaker").items() if key != "ignore"}
    for names, table in {**ceiling_tables(config), ("breaker",): thresholds}.items():
        source = config.source(reduce(table_name, names))
        tables[".".join(names)] = {k: (Value(v, source, "file"),) for k, v in table.items()}
    return tables


def _settings(policy: Policy) -> dict[str, dict[str, Any]]:
    config = policy.config
    values = config.settings._asdict() | {"timezone": str(config.settings.timezone)}
    source = config.source("settings")
    return {
        key: {"value": value, "source": source if key in config.table("settings") else "default"}
        for key, value in values.items()
    }


def _header(policy: Policy) -> dict[str, str]:
    values = {} if policy.expired else policy.change_file.values
    return {key: str(values[key]) for key in ("reason", "expires") if key in values}


def _as_text(policy: Policy) -> str:
    rows = [
        (
            key if table == "budget" else f"{table}.{key}",
            str(plain_value(key, winner.amount)),
            winner.source,
            "; ".join(f"{plain_value(key, lost.amount)} from {lost.source}" for lost in overrode),
        )
        for table, keys in _tables(policy).items()
        for key, (winner, *overrode) in keys.items()
    ]
    if ignored := policy.config.table("breaker").get("ignore"):
        rows.append(("breaker.ignore", ", ".join(ignored), policy.config.source("breaker"), ""))
    rows += [(key, text, policy.change_file.name, "") for key, text in _header(policy).items()]
    for key, setting in _settings(policy).items():
        value = setting["value"]
        rows.append(
            (key, str(value).lower() if value in (True, False) else value, setting["source"], "")
        )
    table = text_table(("key", "value", "source", "overrode"), rows)
    title = (
        POLICY_NAMES[policy.config.kind].capitalize()
        if policy.config.spans_projects
        else f"Policy for {policy.change}"
    )
    return f"{printable(title)}\n\n{table}"


def _as_json(policy: Policy) -> dict[str, Any]:
    def described(key: str, value: Value) -> dict[str, Any]:
        amount = value.amount
        scaled = amount is not None and key in ("max_usd", "warn_at")
        fields = {"value": usd_number(amount or 0) if scaled else amount, "source": value.source}
        return fields | ({"value_nanos": amount} if key == "max_usd" else {})

    tables = {
        table: {
            key: described(key, winner) | {"overrode": [described(key, v) for v in overrode]}
            for key, (winner, *overrode) in keys.items()
        }
        for table, keys in _tables(policy).items()
    }
    config = policy.config
    if ignored := config.table("breaker").get("ignore"):
        tables["breaker"]["ignore"] = {"value": ignored, "source": config.source("breaker")}
    # The tables whose names users choose are nested, as they are in TOML.
    nested: dict[str, Any] = {"rolling": {}, "actors": {}, "models": {}}
    nested["plan"] = tables.pop("plan", {})
    for kind, *names in [names for names in ceiling_tables(config) if names[1:]]:
        holder = nested[kind].setdefault(names[0], {}) if names[1:] else nested[kind]
        holder[names[-1]] = tables.pop(".".join([kind, *names]))
    tables |= nested
    return {"change": policy.change, **tables, "settings": _settings(policy), **_header(policy)}
