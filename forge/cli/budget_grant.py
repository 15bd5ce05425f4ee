"""Let a stopped agent go on by some amount, without editing a policy.

Usage:
  forge budget grant --reason TEXT [options]

It raises the ceilings that are crossed now for this change, its latest session and the periods.
Each new ceiling is the amount plus the greater of the old ceiling and the spend. A grant ends
with its scope, never passes [hard], and is undone by `forge budget void`.

Options:
  --usd AMOUNT      How many more dollars may be spent.
  --tokens N        How many more tokens.
  --tool-calls N    How many more tool calls.
  --reason TEXT     Why they are needed.
  --scope SCOPE     Raise only this, crossed or not: change, session, daily, monthly or rolling.
  --change NAME     The change. Default: FORGE_CHANGE, else the git branch.
  --session ID      The session. Default: the one that last spent on the change.
  --actor NAME      Top up this person's allowance.
  --global          Use your personal budget, and not this project's.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            Print one JSON object, with the new events under "grants".

Example:
  forge budget grant --usd 5 --reason "finish the migration"
"""

from forge.budget.check import try_check
from forge.budget.grants import SCOPE_NAMES, GrantRequest, grant
from forge.cli.arguments import Arguments, choice, flag
from forge.cli.common import chosen_budgets, request_to
from forge.cli.console import Console, Exit
from forge.cli.hints import latest_session
from forge.core import wording
from forge.core.errors import InputError, storage_faults
from forge.core.spend import MEASURES
from forge.core.text import printable


def run(arguments: Arguments, console: Console) -> int:
    """Raise the ceilings, and say whether anything else still stops the agent."""
    asked = _wish(arguments)
    budgets = chosen_budgets(arguments, console).without_unused_project()
    request = request_to(budgets, arguments, needs_change=asked.scope == "change")
    if not request.session:
        with storage_faults():
            request = request._replace(session=latest_session(budgets.main, request.change))
    grants = grant(budgets, request, asked)
    judgement = try_check(budgets, request).judgement
    console.note(*(f"still over budget: {each}" for each in judgement.having("exceeded")))
    console.note(*wording.remedies(judgement))
    if arguments["json"]:
        console.out_json({**judgement.as_json(), "grants": grants})
        return Exit.OK
    for event in grants:
        console.out(printable(f"Granted: {event['message']} (event {event['id']})"))
    return Exit.OK


def _wish(arguments: Arguments) -> GrantRequest:
    amounts = {
        measure: measure.parse(arguments[measure.name], flag(measure.name))
        for measure in MEASURES
        if arguments[measure.name] is not None
    }
    if not amounts or not all(amounts.values()):
        raise InputError("say how much to grant, with --usd, --tokens or --tool-calls above zero")
    for name in ("reason", "session", "actor"):
        if arguments[name] is not None and not arguments[name].strip():
            raise InputError(f"--{name} must not be empty")
    scope = (
        None if arguments["scope"] is None else choice(arguments["scope"], SCOPE_NAMES, "--scope")
    )
    return GrantRequest(
        amounts, arguments["reason"], scope, bool(arguments["session"]), bool(arguments["actor"])
    )
