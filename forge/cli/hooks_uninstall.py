"""Disconnect an agent host: take Forge's hooks and guards out of its settings.

Usage:
  forge hooks uninstall HOST [options]

HOST is claude, codex, gemini, opencode, pi or copilot.

Options:
  --scope SCOPE  local, project, user or managed. Default: local where the host has it,
                 else project.
  --dry-run      Print what would be written.

Example:
  forge hooks uninstall claude
"""

from forge.cli.arguments import Arguments
from forge.cli.common import open_budget_here
from forge.cli.console import Console, Exit
from forge.cli.hook_edits import carry_out, chosen_installer, show
from forge.hosts.install.setup import Choices


def run(arguments: Arguments, console: Console) -> int:
    """Remove the hooks from one scope, and name any other scope that still has them."""
    budget = open_budget_here(console)
    installer, scope = chosen_installer(arguments, budget)
    policy_dir = budget.config.settings.policy_dir.strip("/")
    edits = installer.plan_uninstall(Choices(scope, policy_dir))
    unchanged = f"Not installed in {installer.paths[scope]}"
    listed = carry_out(edits, installer, scope, dry_run=arguments["dry_run"])
    show(listed, console, dry_run=arguments["dry_run"], unchanged=unchanged)
    for other in installer.installed_scopes():
        if other != scope:
            path = installer.paths[other]
            console.note(f"hooks remain in {path}. Remove them with --scope {other}")
    return Exit.OK
