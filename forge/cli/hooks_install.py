"""Connect an agent host: add Forge's hooks and guards to its settings, and keep the rest.

Usage:
  forge hooks install HOST [options]

HOST is claude, codex, gemini, opencode, pi or copilot.

Options:
  --scope SCOPE  local (this project, only you), project (committed), user (all your projects)
                 or managed (everyone on this machine). Default: local where the host has it,
                 else project, but nothing if your user hooks suffice.
  --strict       Committed hooks stop a teammate who lacks Forge, instead of warning.
  --statusline   Also show the budget in Claude Code's status line, unless you have one.
  --dry-run      Print what would be written.

Example:
  forge hooks install claude
"""

import os
from pathlib import Path

from forge.cli.arguments import Arguments
from forge.cli.common import open_budget_here
from forge.cli.console import Console, Exit
from forge.cli.hook_edits import carry_out, chosen_installer, report_connection, show
from forge.core.text import printable
from forge.hosts.install.commands import PROGRAM, programs_of
from forge.hosts.install.diagnosis import find_program
from forge.hosts.install.installer import Installer
from forge.hosts.install.settings import read_text
from forge.hosts.install.setup import MACHINE_SCOPES, Choices


def run(arguments: Arguments, console: Console) -> int:
    """Install the hooks, check them, and say what the person must do next."""
    budget, dry_run = open_budget_here(console), arguments["dry_run"]
    installer, scope = chosen_installer(arguments, budget)
    policy_dir = budget.config.settings.policy_dir.strip("/")
    choices = Choices(scope, policy_dir, arguments["strict"], arguments["statusline"])
    is_plain = not (arguments["scope"] or choices.strict or choices.status_line)
    if is_plain and (wider := _scope_that_suffices(installer, scope)):
        console.out(
            f"Your {wider} hooks suffice, because they load in every folder, so nothing was "
            "written. To share hooks with your team, add: --scope project"
        )
        scope = wider
    else:
        _install(installer, choices, console, dry_run=dry_run)
    if dry_run:
        return Exit.OK
    if choices.scope not in MACHINE_SCOPES:
        if not budget.config.has_settings:
            console.note("no ceiling is set yet. Write a forge.toml with: forge init")
        budget.folder.prepare()  # This makes it a Forge project, even with no forge.toml.
    if scope == "project" and not find_program(PROGRAM, console.context):
        console.note(f"{PROGRAM} is not on the PATH, where these hooks look for it")
    if scope == "managed":
        _note_private_programs(installer)
    # Under sudo, the checks would read root's settings, and not the person's.
    if scope != "managed" or "SUDO_USER" not in console.context.env:
        report_connection(installer, scope, console)
    console.out("Check that enforcement is on with: forge doctor")
    return Exit.OK


def _scope_that_suffices(installer: Installer, default: str) -> str | None:
    """Return a scope whose hooks load everywhere, unless the default one has hooks to renew."""
    installed = installer.installed_scopes()
    if default in installed or installer.remembers(default):
        return None
    return next((scope for scope in MACHINE_SCOPES if scope in installed), None)


def _install(installer: Installer, choices: Choices, console: Console, *, dry_run: bool) -> None:
    scope, path = choices.scope, installer.paths[choices.scope]
    edits = carry_out(installer.plan_install(choices), installer, scope, dry_run=dry_run)
    if dry_run and scope == "managed":  # A fleet tool takes the output as the file.
        console.note(printable(f"these settings belong in {path}"))
        console.out((dict(edits).get(path) or read_text(path).decode()).rstrip())
    else:
        show(edits, console, dry_run=dry_run, unchanged=f"Already installed in {path}")
    if scope == "local" and not dry_run:
        installer.keep_out_of_git(path)


def _note_private_programs(installer: Installer) -> None:
    for program in map(Path, programs_of(installer.read(installer.paths["managed"]).commands)):
        way = (program, *program.resolve().parents)
        if program.exists() and not all(os.stat(each).st_mode & 0o001 for each in way):
            installer.context.note(
                f"other users cannot run {program}, so these hooks would stop their agents. "
                f"Install Forge for everyone, as `pipx install --global {PROGRAM}` does, "
                "and run this again with that copy"
            )
