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

from forge.cli.arguments import Arguments
from forge.cli.common import open_workspace
from forge.cli.console import Exit
from forge.cli.hook_edits import carry_out, note_customised, target_of
from forge.hosts.json_hooks import entries as installed
from forge.hosts.json_hooks import installing


def run(arguments: Arguments, notes: list[str]) -> int:
    workspace = open_workspace(notes)
    target = target_of(arguments, workspace)
    edits = installing.plan_uninstall(target)
    note_customised(target, notes)
    carry_out(edits, dry_run=arguments["dry_run"], unchanged=f"Not installed in {target.path}")
    for scope, path in installed.other_scopes(
        workspace.project.root, target.host, target.path
    ).items():
        notes.append(f"hooks remain in {path}; remove them with --scope {scope}")
    return Exit.OK
