"""What `hooks install` and `hooks uninstall` share."""

from collections.abc import Sequence

from forge.budget.workspace import Workspace
from forge.cli.arguments import Arguments, choice
from forge.cli.console import Console
from forge.core.text import printable
from forge.hosts import HOSTS, host_named
from forge.hosts.installer import FileEdit, Installer, Memo


def chosen_installer(arguments: Arguments, workspace: Workspace) -> tuple[Installer, str]:
    """Return the installer of the host that the arguments name, and the scope to work in."""
    host, scope = host_named(choice(arguments["host"], HOSTS, "HOST")), arguments["scope"]
    if scope is not None:
        scope = choice(scope, ("local", "project", "user"), "--scope")
    installer = host.installer(workspace.project, workspace.context)
    return installer, installer.chosen_scope(scope)


def carry_out(
    edits: Sequence[FileEdit], console: Console, *, dry_run: bool, unchanged: str
) -> None:
    """Apply the edits and list them. In a dry run, only show them."""
    for edit in [] if dry_run else edits:
        edit.apply()
    listed = [edit for edit in edits if not isinstance(edit, Memo)]
    for path, content in listed:
        if not dry_run:
            console.out(printable(f"{'Deleted' if content is None else 'Wrote'} {path}"))
        elif content is None:
            console.out(printable(f"Would delete {path}"))
        else:
            console.out(f"Would write {printable(str(path))}:\n{content.rstrip()}")
    if not listed:
        console.out(printable(unchanged))
