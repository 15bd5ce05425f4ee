"""Run an agent under the budget. It is ended when a ceiling is crossed, and this exits 1.

Usage:
  forge budget run [options] -- COMMAND...

What the change has spent before counts too, and it refuses to start when already over: for a
fresh allowance, name a new --change. Exit 4 means that the command failed within budget.
It exits 3 if an agent host's hooks would not load, or if the host spends while they are silent.
If Ctrl-C or a signal to Forge ends the command, Forge then ends by the same signal.
Forge writes only to stderr, so stdout stays the command's own.

Options:
  --change NAME       The change. Default: FORGE_CHANGE, else the git branch, else "default".
  --max-tokens N      A ceiling on the change's total, handed to the run's hooks.
  --max-usd AMOUNT    Likewise.
  --max-tool-calls N  Likewise.
  --wait              If a window, a day or a plan is used up, wait until it has room.
  --max-plan-percent N
                      Stop past this percent of a subscription's allowance. +10 means ten points
                      above where the run began.
  --policy-ref REF    Read the policy from this git ref, here and in the run's hooks.
                      Default: FORGE_POLICY_REF.

Example:
  forge budget run --max-usd 5 -- codex exec "fix the failing test"
"""

import signal

from forge.cli.arguments import Arguments
from forge.cli.common import chosen_budgets, request_to
from forge.cli.console import Console, Exit
from forge.core import wording
from forge.core.amounts import parse_percent
from forge.hooks import plans
from forge.policy.config import refuse
from forge.run.child import Interruption, die_by
from forge.run.supervisor import Run


def run(arguments: Arguments, console: Console) -> int:
    """Run the command under the budget, and turn the way that it ended into an exit code."""
    try:
        return _run(arguments, console)
    except KeyboardInterrupt:
        return _end_by(signal.SIGINT, console)


def _run(arguments: Arguments, console: Console) -> int:
    if (percent := arguments["max_plan_percent"]) is not None:
        parse_percent(percent, plans.FLAG)
        env = {**console.context.env, plans.VARIABLE: percent}
        console.context = console.context._replace(env=env)
    budgets = chosen_budgets(arguments, console)
    request = request_to(budgets, arguments, needs_change=False)
    refuse(request.policy(budgets.main).problems)
    project, context = budgets.main.project, console.context
    job = Run(project, request.change, request.overrides, context, console.tell)
    judgement, status = job.run(arguments["command"], wait=arguments["wait"])
    console.err(wording.ledger_line(judgement))
    console.err(wording.verdict_line(judgement))
    console.note(*wording.advice(judgement))
    if status is None:
        console.note("the command was not started")
    if isinstance(status, Interruption):
        console.note(f"the command was interrupted by {signal.Signals(status.number).name}")
        return _end_by(status.number, console, whole_job=status.is_from_terminal)
    if judgement.status == "exceeded":
        return Exit.EXCEEDED
    if status:
        ending = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
        console.note(f"the command {ending}")
        return Exit.COMMAND_FAILED
    return Exit.OK


def _end_by(number: int, console: Console, *, whole_job: bool = False) -> int:
    # Notes are otherwise printed at an ordinary exit, which will not come.
    for note in console.context.notes:
        console.tell(note)
    console.context = console.context.with_own_notes()
    return die_by(number, whole_job=whole_job)
