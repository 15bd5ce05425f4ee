"""Zero a change's ledger. Its history stays, as do session, daily and monthly totals.

Usage:
  forge budget reset [options]

Options:
  --change NAME     The change. Default: FORGE_CHANGE, else the git branch.
  --actor NAME      Who resets it. Default: FORGE_ACTOR, else you.
  --note TEXT       A remark for the timeline.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            Print one JSON object.

Example:
  forge budget reset --change checkout --note "second attempt"
"""

from contextlib import suppress

from forge.budget import corrections
from forge.budget.check import check
from forge.cli.arguments import Arguments
from forge.cli.common import open_request
from forge.cli.console import Console, Exit
from forge.cli.hints import note_stopped_session
from forge.core import wording
from forge.core.errors import ForgeError
from forge.core.spend import Spend
from forge.core.text import shown
from forge.core.verdict import Judgement


def run(arguments: Arguments, console: Console) -> int:
    """Reset the change, and say what still holds its agent back."""
    budgets, request = open_request(arguments, console)
    policy = request.policy(budgets.main)
    cleared = corrections.reset(budgets, policy.change, arguments["actor"], arguments["note"])
    judgement = Judgement(policy.change, Spend(), ())
    with suppress(ForgeError):  # The reset is done, even if the budget cannot be checked.
        judgement = check(budgets, request)
        note_stopped_session(budgets, request)
    console.note(*policy.problems)
    console.note(
        *[f"a reset does not refund {crossed}" for crossed in judgement.having("exceeded")]
    )
    if cleared == Spend():
        console.note(f"{shown(policy.change)} had nothing to clear; see: forge status")
    if arguments["json"]:
        console.out_json(judgement.as_json())
    else:
        before = "a damaged ledger" if cleared is None else cleared.summary()
        console.out(f"{wording.ledger_line(judgement)}\nBudget: reset, from {before}")
    return Exit.OK
