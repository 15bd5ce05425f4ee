"""Judge a change without writing anything. Exits 1 if a ceiling is strictly crossed.

Usage:
  forge budget check [options]

Options:
  --change NAME       The change. Default: FORGE_CHANGE, else the git branch.
  --session ID        Also judge this agent session against [session].
  --max-tokens N      A ceiling for this call only.
  --max-usd AMOUNT    Likewise.
  --max-tool-calls N  Likewise.
  --json              Print one JSON object.

Example:
  forge budget check --change checkout --max-usd 5
"""

from forge.budget import recording
from forge.cli.arguments import Arguments
from forge.cli.common import open_policy, session_of
from forge.cli.console import Console


def run(arguments: Arguments, console: Console) -> int:
    """Judge the change, and print the verdict."""
    workspace, policy = open_policy(arguments, console)
    outcome = recording.check(workspace, policy, session_of(arguments))
    return console.verdict(outcome.judgement, as_json=arguments["json"])
