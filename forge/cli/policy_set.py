"""Write a change's policy file. It takes effect at once, and the change's history stays.

Usage:
  forge policy set [--unset KEY]... [options]

Options:
  --change NAME       The change. Default: FORGE_CHANGE, else the git branch.
  --max-tokens N      The ceiling, or "unlimited".
  --max-usd AMOUNT    Likewise.
  --max-tool-calls N  Likewise.
  --reason TEXT       Why this change needs it.
  --expires DATE      The last day on which the file applies.
  --unset KEY         Remove max_tokens, max_usd, max_tool_calls, warn_at, reason or expires.
  --actor NAME        Who sets it. Default: FORGE_ACTOR, else you.
  --policy-ref REF    Read the policy from this git ref. Default: FORGE_POLICY_REF.

Example:
  forge policy set --change checkout --max-usd 60 --reason "payment migration"
"""

from contextlib import suppress
from datetime import date

from forge.budget import checking
from forge.budget.budgets import Request
from forge.budget.overrides import Edit, set_override
from forge.budget.reported import parse_overrides
from forge.cli.arguments import Arguments, choice, flag
from forge.cli.common import chosen_budgets
from forge.cli.console import Console, Exit
from forge.cli.hints import note_other_worktrees, note_stopped_session
from forge.core.errors import ForgeError, InputError
from forge.core.measures import MEASURE_BY_KEY
from forge.core.text import printable, storable
from forge.policy.layers import Policy
from forge.policy.values import format_ceiling, parse_date, table_name
from forge.project.changes import current_change

_KEYS = (*MEASURE_BY_KEY, "warn_at", "reason", "expires")


def run(arguments: Arguments, console: Console) -> int:
    """Write the change's file, and say if its agent is still held back."""
    budgets = chosen_budgets(arguments, console)
    workspace = budgets.main
    change = current_change(workspace.project, console.context, arguments["change"])
    edit = _edit(arguments)
    _refuse_relative(arguments, edit, workspace.policy(change))
    name = set_override(workspace, change, edit, arguments["actor"])
    changes = [f"{key} = {format_ceiling(key, amount)}" for key, amount in edit.ceilings.items()]
    changes += [f"{key} = {value}" for key, value in edit.header.items()]
    changes += [f"{key} unset" for key in edit.unset]
    console.out(printable(f"Wrote {name}: {', '.join(changes)}"))

    policy = workspace.policy(change)
    for key in edit.ceilings:
        winner = policy.history[key][-1]
        if winner.layer == "environment":
            console.note(f"{winner.source} is set, and wins over the file until it is unset")
    with suppress(ForgeError):  # The file is written, even if the budget cannot be checked.
        crossed = checking.check(budgets, Request(change)).having("exceeded")
        console.note(*[f"still over budget: {each}, from {each.limit.source}" for each in crossed])
        note_stopped_session(budgets, Request(change))
    note_other_worktrees(workspace, [change])
    if "*" in change:
        table = table_name("changes", change)
        console.note(f"this file is for one change; for a pattern, add [{table}] to forge.toml")
    return Exit.OK


def _refuse_relative(arguments: Arguments, edit: Edit, policy: Policy) -> None:
    """Refuse a value such as +5, which would set the ceiling to 5 instead of raising it."""
    for key, amount in edit.ceilings.items():
        if amount is not None and arguments[key].strip().lstrip("$").startswith("+"):
            current = policy.history[key][-1].amount if key in policy.history else None
            whole = f"{flag(key)} {format_ceiling(key, amount + (current or 0))}"
            raise InputError(
                f"{flag(key)} takes the new ceiling, and not an amount to add. "
                f"The ceiling is {format_ceiling(key, current)} now, so write {whole}"
            )


def _edit(arguments: Arguments) -> Edit:
    ceilings = {key: amount for key, (amount, _) in parse_overrides(arguments, flag).items()}
    header: dict[str, str | date] = {}
    if arguments["reason"] is not None:
        if not arguments["reason"].strip():
            raise InputError("--reason must not be empty; to remove one, give --unset reason")
        header["reason"] = printable(storable(arguments["reason"]))
    if arguments["expires"] is not None:
        header["expires"] = parse_date(arguments["expires"], "--expires")
    unset = [choice(key.replace("-", "_"), _KEYS, "--unset") for key in arguments["unset"]]
    if both := [key for key in unset if key in ceilings or key in header]:
        raise InputError(f"{flag(both[0])} and --unset {both[0]} contradict each other: give one")
    if not (ceilings or header or unset):
        raise InputError("there is nothing to set: give a --max-* flag, --expires or --unset")
    return Edit(ceilings, header, list(dict.fromkeys(unset)))
