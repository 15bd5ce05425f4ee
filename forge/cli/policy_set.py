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

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

from forge import files
from forge.budget.budgets import OpenBudget, Request
from forge.budget.check import check
from forge.budget.reported import parse_overrides
from forge.cli.arguments import Arguments, choice, flag
from forge.cli.common import chosen_budgets
from forge.cli.console import Console, Exit
from forge.cli.hints import note_other_worktrees, note_stopped_session
from forge.core import events
from forge.core.entries import labels
from forge.core.errors import ForgeError, InputError, StoreError
from forge.core.names import MAX_POLICY_BYTES
from forge.core.spend import MEASURE_BY_KEY
from forge.core.text import printable, storable
from forge.policy.config import Config, refuse
from forge.policy.layers import Policy, expiry
from forge.policy.schema import Document, parse_document
from forge.policy.values import format_ceiling, parse_date, table_name
from forge.policy.writing import edited_change_file
from forge.project.changes import current_change
from forge.project.supplied import refuse_to_write_through_link
from forge.timeline.publishing import Publisher

_KEYS = (*MEASURE_BY_KEY, "warn_at", "reason", "expires")


class Edit(NamedTuple):
    """What `policy set` is asked to change in a change's file."""

    ceilings: Mapping[str, int | None]
    #: `reason` and `expires`.
    header: Mapping[str, str | date]
    unset: list[str]


def run(arguments: Arguments, console: Console) -> int:
    """Write the change's file, and say if its agent is still held back."""
    budgets = chosen_budgets(arguments, console)
    budget = budgets.main
    change = current_change(budget.project, console.context, arguments["change"])
    edit = _edit(arguments)
    _refuse_relative(arguments, edit, budget.policy(change))
    name = _set_override(budget, change, edit, arguments["actor"])
    changes = [f"{key} = {format_ceiling(key, amount)}" for key, amount in edit.ceilings.items()]
    changes += [f"{key} = {value}" for key, value in edit.header.items()]
    changes += [f"{key} unset" for key in edit.unset]
    console.out(printable(f"Wrote {name}: {', '.join(changes)}"))

    budgets = chosen_budgets(arguments, console)  # A budget reads each file only once.
    policy = budgets.main.policy(change)
    for key in edit.ceilings:
        winner = policy.history[key][-1]
        if winner.layer == "environment":
            console.note(f"{winner.source} is set, and wins over the file until it is unset")
    with suppress(ForgeError):  # The file is written, even if the budget cannot be checked.
        crossed = check(budgets, Request(change)).having("exceeded")
        console.note(*[f"still over budget: {each}, from {each.limit.source}" for each in crossed])
        note_stopped_session(budgets, Request(change))
    note_other_worktrees(budgets.main, [change])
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


def _set_override(budget: OpenBudget, change: str, edit: Edit, actor: str | None) -> str:
    """Edit a change's policy file and log the edit. Return the name of the file."""
    config, path = budget.config, budget.config.change_file(change)
    refuse(config.document.problems or budget.store_problems)
    refuse_to_write_through_link(path, budget.context)
    _refuse_above_hard(config, edit)
    written = None
    try:
        with Publisher(budget.context) as publisher, budget.writing(publisher) as writer:
            # The file is edited under the lock, so that two edits at once both hold.
            before = config.read_change_file(path)
            refuse(() if before.parsed else before.problems)
            content = files.read_bytes(path, MAX_POLICY_BYTES)
            if not content and not edit.ceilings:
                raise InputError(f"there is no {before.name} yet: give a --max-* flag to start it")
            text = edited_change_file(content, *edit)
            after = parse_document(text.encode(), before.name, "change")
            _refuse_ineffective(config, after, writer.now)
            files.replace_users_file(path, text)
            written = before.name
            event = events.draft(events.POLICY_SET, change)
            writer.append([event | _event_fields(edit, written) | labels(actor=actor)])
    except StoreError as error:
        outcome = f"{written} was written, but not logged" if written else "nothing was changed"
        raise StoreError(f"{outcome}: {error}") from error
    return written


def _refuse_above_hard(config: Config, edit: Edit) -> None:
    for key, amount in edit.ceilings.items():
        hard = config.table("hard").get(key)
        if hard is not None and (amount is None or amount > hard):
            raise InputError(
                f"{key} = {format_ceiling(key, amount)} is above {format_ceiling(key, hard)}, the "
                f"ceiling under [hard] in {config.document.name}. Ask for less, or raise it there"
            )


def _refuse_ineffective(config: Config, edited: Document, now: datetime) -> None:
    refuse(edited.problems)
    if last_day := expiry(config, edited, now):
        raise InputError(
            f"{edited.name} would not apply, because it expires on {last_day}. "
            "Give a later --expires, or --unset expires"
        )


def _event_fields(edit: Edit, file_name: str) -> events.Event:
    fields: events.Event = {"file": file_name}
    for key, amount in edit.ceilings.items():
        if amount is not None:
            fields |= MEASURE_BY_KEY[key].json_fields(key, amount)
    lifted = [key for key, amount in edit.ceilings.items() if amount is None]
    return fields | labels(unlimited=" ".join(lifted), unset=" ".join(edit.unset), **edit.header)
