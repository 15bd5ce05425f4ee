"""End a change. It leaves `status`, stays in reports, and its name starts again from zero.

Usage:
  forge budget close [options]

Options:
  --change NAME     The change. Default: FORGE_CHANGE, else the git branch.
  --merged          Close every change whose branch is merged or deleted. A name that was never
                    a branch is left alone.
  --dry-run         List what would be closed.
  --actor NAME      Who closes it. Default: FORGE_ACTOR, else you.
  --note TEXT       A remark for the timeline.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            Print an array of the changes.

Example:
  forge budget close --merged --dry-run
"""

import os

from forge.budget import corrections
from forge.budget.corrections import finished_changes
from forge.cli.arguments import Arguments
from forge.cli.common import chosen_budgets, request_to
from forge.cli.console import Console, Exit
from forge.core.errors import InputError, storage_faults
from forge.core.events import CLOSED
from forge.core.spend import Ledger, Spend
from forge.core.text import printable, shown


def run(arguments: Arguments, console: Console) -> int:
    """Close the changes, or only list them, with what each had spent."""
    if arguments["merged"] and arguments["change"] is not None:
        raise InputError("--merged and --change exclude each other. Give one")
    budgets = chosen_budgets(arguments, console)
    request = request_to(budgets, arguments, needs_change=not arguments["merged"])
    budget = budgets.main
    reasons = finished_changes(budget) if arguments["merged"] else {request.change: "named"}
    with storage_faults():
        ledgers, damaged = budget.configured_store().ledgers()
    rows = []
    for change, reason in reasons.items():
        if change not in ledgers and change not in damaged and not budget.undelivered():
            raise InputError(
                f"{shown(change)} has spent nothing. See the changes with: forge status"
            )
        ledger = ledgers.get(change, Ledger())
        if ledger.status == CLOSED:
            console.note(f"{shown(change)} is already closed")
            continue
        spend = ledger.spend
        if not arguments["dry_run"]:
            spend = (
                corrections.reset(budgets, change, request.actor, arguments["note"], close=True)
                or Spend()
            )
        rows.append({"change": change, "reason": reason, **spend.as_json()})
        if not arguments["json"]:
            verb = "Would close" if arguments["dry_run"] else "Closed"
            why = "" if reason == "named" else f" (its branch is {reason})"
            console.out(printable(f"{verb} {change}{why}: {spend.summary()}"))
        path = budget.config.change_file(change)
        if os.path.exists(path):
            console.note(f"{path} would also apply to a new change of that name. You may delete it")
    if arguments["json"]:
        console.out_json(rows)
    elif not reasons:
        console.out("No open change has a branch that is merged or deleted.")
    return Exit.OK
