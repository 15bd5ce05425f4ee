"""Judge a change without writing anything. Exits 1 if a ceiling is strictly crossed.

Usage:
  forge budget check [options]

Options:
  --change NAME       The change. Default: FORGE_CHANGE, else the git branch.
  --session ID        Also judge this agent session against [session].
  --model NAME        Also judge this model against [models].
  --max-tokens N      A ceiling for this call only.
  --max-usd AMOUNT    Likewise.
  --max-tool-calls N  Likewise.
  --actor NAME        Whose allowance to judge. Default: FORGE_ACTOR, else you.
  --global            Use your personal budget, and not this project's.
  --policy-ref REF    Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json              Print one JSON object.

Example:
  forge budget check --change checkout --max-usd 5
"""

from forge.budget.check import check
from forge.cli.arguments import Arguments
from forge.cli.common import open_request
from forge.cli.console import Console
from forge.cli.hints import note_stopped_session


def run(arguments: Arguments, console: Console) -> int:
    """Judge the change, and print the verdict."""
    budgets, request = open_request(arguments, console)
    judgement = check(budgets, request)
    if not request.session and judgement.status != "exceeded":
        note_stopped_session(budgets, request)
    return console.verdict(judgement, as_json=arguments["json"])
