"""Undo one wrong record or grant by a new event. A record is refunded in every budget and scope.

Usage:
  forge budget void --event ID --reason TEXT [options]

Options:
  --event ID        The event's id, as `forge timeline` shows it.
  --reason TEXT     Why it was wrong.
  --actor NAME      Who voids it. Default: FORGE_ACTOR, else you.
  --global          Use your personal budget, and not this project's.
  --org             Use the organisation's budget, from any folder.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            Print the new event.

Example:
  forge budget void --event 3f9c2a7be01d44c58a10 --reason "typed 400 for 4.00"
"""

from forge.budget import corrections
from forge.cli.arguments import Arguments
from forge.cli.common import chosen_budgets
from forge.cli.console import Console, Exit
from forge.core import wording
from forge.core.errors import InputError
from forge.core.events import REVOKE, spend_of, totals_of
from forge.core.text import storable
from forge.core.verdict import Judgement


def run(arguments: Arguments, console: Console) -> int:
    """Void the event, and print what was refunded."""
    for name in ("event", "reason"):
        if not arguments[name].strip():
            raise InputError(f"--{name} must not be empty")
    event_id = storable(arguments["event"]).strip().lower()
    event = corrections.void(
        chosen_budgets(arguments, console), event_id, arguments["reason"], arguments["actor"]
    )
    if arguments["json"]:
        console.out_json(event)
    elif event["event"] == REVOKE:
        console.out(f"Budget: voided the grant {event_id}")
    else:
        ledger_line = wording.ledger_line(Judgement(event["change"], totals_of(event)))
        console.out(f"{ledger_line}\nBudget: voided {spend_of(event).negated().summary()}")
    return Exit.OK
