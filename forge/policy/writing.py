"""Writes policy as TOML: the starter file, a change's override and a resolved policy."""

import re
from collections.abc import Mapping, MutableMapping, Sequence
from datetime import date
from decimal import Decimal
from functools import reduce
from typing import Any

import tomli_w

from forge.core.amounts import format_usd
from forge.core.plans import USED_UP
from forge.core.scopes import SHARED_SCOPES
from forge.core.spend import PERCENT, USD
from forge.policy.config import Config
from forge.policy.layers import Policy
from forge.policy.values import UNLIMITED

_STARTER = """\
# Spend ceilings for AI coding agents. An agent stops when one is strictly crossed.
# Dollars are list prices. See what applies to a change with: forge policy show

[budget]                  # each change (a branch or a task), until it is reset
warn_at = 0.8             # warn from this share of any ceiling
# max_usd = 200           # this bounds the work, so it counts a subscription's usage too
# max_tool_calls = 500
# max_tokens = "200M"     # cache reads count, so long sessions use many millions

# The default branch never ends, so it has no lifetime ceiling.
{default_branch_table}
max_usd = "unlimited"

{ceilings}
# [hard]                  # each change, whatever an override or a flag says
# max_usd = 200

# [settings]
# timezone = "UTC"        # where days and months begin
"""


#: Both starters have the same ceilings, so that a project never stops sooner than its user would.
_CEILINGS = """\
[session]                 # one agent session
max_usd = 50

[rolling."1h"]            # the last hour, which catches a runaway early
max_usd = 60

[daily]                   # all agents together; [weekly] and [monthly] work likewise
max_usd = 100

[plan]                    # what a subscription covers is left out of those dollars
max_percent = 100         # stop at this much of its allowance; at 100 Forge only warns

# [subagent]              # each subagent
# max_usd = 3

# [models."claude-opus-*".daily]
# max_usd = 30

[breaker]                 # stops an agent that is stuck, until your next prompt
max_repeats = 20          # the same call with the same result, in a row
max_failures = 15         # failures of one command that show nothing new
ignore = ["sleep *"]      # commands that may repeat
"""

_PERSONAL_STARTER = """\
# Your personal ceilings. They count every agent that you start, in every folder.
# Dollars are list prices. See where you stand with: forge status

[budget]
warn_at = 0.8             # warn from this share of any ceiling

{ceilings}
# [alerts]                # where warnings and stops are posted, such as a Slack webhook
# to = ["https://hooks.example.com/..."]

[settings]
timezone = "{timezone}"   # where days and months begin
"""


def personal_starter_file(timezone: str) -> str:
    """Return the personal policy that `forge init --global` writes."""
    return _PERSONAL_STARTER.format(ceilings=_CEILINGS, timezone=timezone)


def ceiling_tables(config: Config) -> dict[tuple[str, ...], Mapping[str, int | None]]:
    """Return each table of ceilings besides `[budget]`, by the parts of its name."""
    tables: dict[tuple[str, ...], Mapping[str, int | None]] = {}
    for name in ("hard", *(scope.table for scope in SHARED_SCOPES)):
        tables[name,] = config.table(name)
    for window, table in config.table("rolling").items():
        tables["rolling", window] = table
    for parent in ("actors", "models"):
        for pattern, periods in config.table(parent).items():
            tables |= {(parent, pattern, name): table for name, table in periods.items()}
    if config.judges_plans:
        windows = dict(config.table("plan"))
        tables["plan",] = {PERCENT.key: windows.pop(PERCENT.key, USED_UP)}
        tables |= {("plan", window): table for window, table in windows.items()}
    return tables


def starter_file(default_branch: str) -> str:
    """Return the forge.toml that `forge init` writes."""
    table = tomli_w.dumps({"changes": {default_branch: {}}}).strip()
    return _STARTER.format(default_branch_table=table, ceilings=_CEILINGS)


def plain_value(key: str, amount: int | None) -> int | Decimal | str:
    """Return a value of `[budget]` as a person would write it."""
    if amount is None:
        return UNLIMITED
    if key == "warn_at":
        return Decimal(format_usd(amount)).normalize()
    return Decimal(format_usd(amount)) if key == USD.key else amount


def resolved_toml(policy: Policy) -> str:
    """Return a forge.toml that gives every change this policy."""
    config = policy.config
    budget = {key: values[-1].amount for key, values in policy.history.items()}
    document: dict[str, Any] = {}
    for names, table in {("budget",): budget, **ceiling_tables(config)}.items():
        for key, amount in table.items():
            holder = document
            for name in names:
                holder = holder.setdefault(name, {})
            holder[key] = plain_value(key, amount)
    if breaker := config.table("breaker"):
        document["breaker"] = {
            key: UNLIMITED if value is None else value for key, value in breaker.items()
        }
    document["settings"] = config.settings._asdict() | {"timezone": str(config.settings.timezone)}
    if prices := config.table("prices"):
        document["prices"] = {
            model: {kind: Decimal(format_usd(rate)) for kind, rate in rates.items()}
            for model, rates in prices.items()
        }
    if store := config.table("store"):
        document["store"] = store
    return tomli_w.dumps(document)


def edited_file(
    content: bytes | None,
    names: Sequence[str],
    ceilings: Mapping[str, int | None],
    header: Mapping[str, str | date],
    unset: list[str],
) -> str:
    """Return a policy file with these values set, given the parts of their table's name.

    Its comments, order and line endings are kept.
    """
    values = {key: plain_value(key, amount) for key, amount in ceilings.items()}
    if not content:
        nested = reduce(lambda inner, name: {name: inner}, reversed(names), dict[str, Any](values))
        return tomli_w.dumps({**header, **nested})
    import tomlkit

    text = content.decode("utf-8-sig")
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    for key, header_value in header.items():
        document[_as_typed(document, key)] = header_value
    table: Any = document
    for name in names:
        table = table.setdefault(_as_typed(table, name), tomlkit.table(name != names[-1]))
        if not isinstance(table, MutableMapping):
            return text  # for the caller's validation to refuse
    for key, value in values.items():
        # tomlkit takes no Decimal, and a float would not be exact.
        exact = tomlkit.value(f"{value:f}") if isinstance(value, Decimal) else value
        table[_as_typed(table, key)] = exact
    for key in unset:
        for holder in (document, table):
            holder.pop(_as_typed(holder, key), None)
    edited = tomlkit.dumps(document)
    return edited.replace("\n", "\r\n") if "\r\n" in text else edited


def _as_typed(table: MutableMapping[str, Any], key: str) -> str:
    return next((typed for typed in table if typed.strip().lower() == key), key)


def without_addresses(text: str) -> str:
    """Return a valid policy with its addresses blanked out, also any in a comment."""
    import tomlkit

    document = tomlkit.parse(text)
    for table in (document[name] for name in document if name.strip().lower() == "alerts"):
        assert isinstance(table, dict)
        for key, value in list(table.items()):
            table[key] = ["..."] * (len(value) if isinstance(value, list) else 1)
    return re.sub(r"(?<=://)[^\s\"']+", "...", tomlkit.dumps(document))
