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
from forge.cli import console
from forge.cli.arguments import Arguments
from forge.cli.common import open_policy
from forge.cli.console import Exit
from forge.cli.hints import note_stopped_sessions
from forge.core.errors import ForgeError
from forge.core.spend import Spend
from forge.core.text import shown
from forge.core.verdict import Judgement


def run(arguments: Arguments, notes: list[str]) -> int:
    workspace, policy = open_policy(arguments, notes)
    cleared = corrections.reset(workspace, policy.change, arguments["actor"], arguments["note"])
    judgement = Judgement(policy.change, Spend(), ())
    with suppress(ForgeError):  # the reset is done, with or without a verdict
        judgement = recording.check(workspace, policy).judgement
        note_stopped_sessions(workspace, policy.change)
    notes += policy.problems
    notes += [f"a reset does not refund {crossed}" for crossed in judgement.having("exceeded")]
    if cleared == Spend():
        notes.append(f"{shown(policy.change)} had nothing to clear; see: forge budget status")
    if arguments["json"]:
        console.out_json(judgement.as_json())
    else:
        before = "a damaged ledger" if cleared is None else cleared.summary()
        console.out(f"{judgement.ledger_line()}\nBudget: reset, from {before}")
    return Exit.OK
