"""Disconnect an agent host: take Forge's hooks and guards out of its settings.

Usage:
  forge hooks uninstall HOST [options]

HOST is claude, codex or gemini.

Options:
  --scope SCOPE  local, project or user. Default: local where the host has it, else project.
  --dry-run      Print what would be written.

Example:
  forge hooks uninstall claude
"""

from contextlib import suppress

from forge.agents import installing
from forge.cli.arguments import Arguments
from forge.cli.common import open_workspace
from forge.cli.console import Exit
from forge.cli.hook_edits import carry_out, target_of
from forge.core.errors import InputError
from forge.hosts import setup_of


def run(arguments: Arguments, notes: list[str]) -> int:
    workspace = open_workspace(notes)
    target = target_of(arguments, workspace)
    edits = installing.plan_uninstall(target)
    carry_out(edits, dry_run=arguments["dry_run"], unchanged=f"Not installed in {target.path}")
    for scope, path in setup_of(target.host).files(workspace.project.root).items():
        with suppress(InputError, OSError):  # another scope's broken file is not in the way
            if path != target.path and installing.plan_uninstall(target._replace(path=path)):
                notes.append(f"hooks remain in {path}; remove them with --scope {scope}")
    return Exit.OK
