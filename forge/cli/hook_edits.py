"""What `hooks install` and `hooks uninstall` share."""

from collections.abc import Sequence

from forge.budget.workspace import Workspace
from forge.cli import console
from forge.cli.arguments import Arguments, choice
from forge.core.text import printable
from forge.hosts import HOSTS
from forge.hosts.json_hooks import entries as installed
from forge.hosts.json_hooks import installing
from forge.hosts.json_hooks.installing import FileEdit, Target
from forge.hosts.json_hooks.settings import read_settings


def target_of(arguments: Arguments, workspace: Workspace) -> Target:
    host, scope = choice(arguments["host"], HOSTS, "HOST"), arguments["scope"]
    if scope is not None:
        scope = choice(scope, ("local", "project", "user"), "--scope")
    policy_dir = workspace.config.settings.policy_dir
    return installing.find_target(workspace.project, host, scope, policy_dir)


def note_customised(target: Target, notes: list[str]) -> None:
    if events := installed.customised_events(read_settings(target.path), target.host):
        notes.append(f"your own command calls Forge at {', '.join(events)}, and is left as it is")


def carry_out(edits: Sequence[FileEdit], *, dry_run: bool, unchanged: str) -> None:
    if not dry_run:
        installing.apply(edits)
    for path, content in edits:
        if not dry_run:
            console.out(printable(f"{'Deleted' if content is None else 'Wrote'} {path}"))
        elif content is None:
            console.out(printable(f"Would delete {path}"))
        else:
            console.out(f"Would write {printable(str(path))}:\n{content.rstrip()}")
    if not edits:
        console.out(printable(unchanged))
