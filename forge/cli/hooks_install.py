"""Connect an agent host: add Forge's hooks and guards to its settings, and keep the rest.

Usage:
  forge hooks install HOST [options]

HOST is claude, codex or gemini.

Options:
  --scope SCOPE  local (this project, only you), project (committed) or user (all your
                 projects). Default: local where the host has it, else project.
  --strict       Committed hooks stop a teammate who lacks Forge, instead of warning.
  --dry-run      Print what would be written.

Example:
  forge hooks install claude
"""

import shutil

from forge.cli import console
from forge.cli.arguments import Arguments
from forge.cli.common import open_workspace
from forge.cli.console import Exit
from forge.cli.hook_edits import carry_out, note_customised, target_of
from forge.hosts import setup_of
from forge.hosts.json_hooks import entries as installed
from forge.hosts.json_hooks import installing
from forge.hosts.json_hooks.commands import PROGRAM


def run(arguments: Arguments, notes: list[str]) -> int:
    workspace = open_workspace(notes)
    target = target_of(arguments, workspace)
    edits = installing.plan_install(target, notes, strict=arguments["strict"])
    note_customised(target, notes)
    if not setup_of(target.host).identifies_calls:
        for scope in installed.other_scopes(workspace.project.root, target.host, target.path):
            undo = f"forge hooks uninstall {target.host} --scope {scope}"
            notes.append(f"with hooks in two scopes, each tool call counts twice. Run: {undo}")
    carry_out(edits, dry_run=arguments["dry_run"], unchanged=f"Already installed in {target.path}")
    if arguments["dry_run"]:
        return Exit.OK
    if target.scope == "local":
        installing.keep_out_of_git(workspace.project, target.path)
    if target.scope != "user":
        if not workspace.config.has_settings:
            notes.append("no ceiling is set yet; write a forge.toml with: forge init")
        workspace.folder.prepare()  # which makes this a Forge project, even with no forge.toml
    if target.scope == "project" and not shutil.which(PROGRAM):
        notes.append(f"{PROGRAM} is not on the PATH, where these hooks look for it")
    for step in setup_of(target.host).next_steps(target.scope):
        console.out(step)
    console.out("Check that enforcement is on with: forge doctor")
    return Exit.OK
