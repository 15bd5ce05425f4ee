"""Connect an agent host: add Forge's hooks and guards to its settings, and keep the rest.

Usage:
  forge hooks install HOST [options]

HOST is claude, codex, gemini, opencode, pi or copilot.

Options:
  --scope SCOPE  local (this project, only you), project (committed) or user (all your
                 projects). Default: local where the host has it, else project.
  --strict       Committed hooks stop a teammate who lacks Forge, instead of warning.
  --statusline   Also show the budget in Claude Code's status line, unless you have one.
  --dry-run      Print what would be written.

Example:
  forge hooks install claude
"""

from forge.cli.arguments import Arguments
from forge.cli.common import open_budget_here
from forge.cli.console import Console, Exit
from forge.cli.hook_edits import carry_out, chosen_installer
from forge.hosts.install.commands import PROGRAM
from forge.hosts.install.diagnosis import find_program
from forge.hosts.install.setup import Choices


def run(arguments: Arguments, console: Console) -> int:
    """Install the hooks, and say what the person must do next."""
    budget = open_budget_here(console)
    installer, scope = chosen_installer(arguments, budget)
    path, policy_dir = installer.paths[scope], budget.config.settings.policy_dir.strip("/")
    choices = Choices(scope, policy_dir, arguments["strict"], arguments["statusline"])
    edits = installer.plan_install(choices)
    carry_out(
        edits, console, dry_run=arguments["dry_run"], unchanged=f"Already installed in {path}"
    )
    if arguments["dry_run"]:
        return Exit.OK
    if scope == "local":
        installer.keep_out_of_git(path)
    if scope != "user":
        if not budget.config.has_settings:
            console.note("no ceiling is set yet. Write a forge.toml with: forge init")
        budget.folder.prepare()  # This makes it a Forge project, even with no forge.toml.
    if scope == "project" and not find_program(PROGRAM, console.context):
        console.note(f"{PROGRAM} is not on the PATH, where these hooks look for it")
    for step in installer.next_steps(scope):
        console.out(step)
    console.out("Check that enforcement is on with: forge doctor")
    return Exit.OK
