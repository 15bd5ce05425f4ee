"""Zero a change's ledger. Its history stays, as do session, daily and monthly totals.

Usage:
  forge budget reset [options]

Options:
  --change NAME  The change. Default: FORGE_CHANGE, else the git branch.
  --actor NAME   Who resets it. Default: the OS user.
  --note TEXT    A remark for the timeline.
  --json         Print one JSON object.

Example:
  forge budget reset --change checkout --note "second attempt"
"""

from contextlib import suppress

from forge.budget import corrections, recording
from forge.cli.arguments import Arguments
from forge.cli.common import open_policy
from forge.cli.console import Console, Exit
from forge.cli.hints import note_stopped_sessions
from forge.core import wording
from forge.core.errors import ForgeError
from forge.core.spend import Spend
from forge.core.text import shown
from forge.core.verdict import Judgement


def run(arguments: Arguments, console: Console) -> int:
    """Reset the change, and say what still holds its agent back."""
    workspace, policy = open_policy(arguments, console)
    cleared = corrections.reset(workspace, policy.change, arguments["actor"], arguments["note"])
    judgement = Judgement(policy.change, Spend(), ())
    with suppress(ForgeError):  # The reset is done, even if the budget cannot be checked.
        judgement = recording.check(workspace, policy).judgement
        note_stopped_sessions(workspace, policy.change)
    console.note(*policy.problems)
    console.note(
        *[f"a reset does not refund {crossed}" for crossed in judgement.having("exceeded")]
    )
    if cleared == Spend():
        console.note(f"{shown(policy.change)} had nothing to clear; see: forge budget status")
    if arguments["json"]:
        console.out_json(judgement.as_json())
    else:
        before = "a damaged ledger" if cleared is None else cleared.summary()
        console.out(f"{wording.ledger_line(judgement)}\nBudget: reset, from {before}")
    return Exit.OK
