"""What `hooks install` and `hooks uninstall` share."""

from collections.abc import Sequence
from contextlib import suppress

from forge.budget.budgets import OpenBudget
from forge.cli.arguments import Arguments, choice
from forge.cli.console import Console
from forge.core.text import printable
from forge.hosts import HOSTS, host_named
from forge.hosts.install.installer import Installer
from forge.hosts.install.setup import FileEdit, Memo
from forge.project.roots import find_project
from forge.project.supplied import refuse_to_write_through_link
from forge.project.user import keep_private


def chosen_installer(arguments: Arguments, budget: OpenBudget) -> tuple[Installer, str]:
    """Return the installer of the host that the arguments name, and the scope to work in."""
    host, scope = host_named(choice(arguments["host"], HOSTS, "HOST")), arguments["scope"]
    if scope is not None:
        scope = choice(scope, ("local", "project", "user"), "--scope")
    installer = Installer(host, budget.project, budget.context)
    scope = installer.chosen_scope(scope)
    if scope != "user":
        refuse_to_write_through_link(installer.paths[scope], budget.context)
    return installer, scope


def carry_out(
    edits: Sequence[FileEdit], console: Console, *, dry_run: bool, unchanged: str
) -> None:
    """Apply the edits and list them. In a dry run, only show them."""
    listed = [edit for edit in edits if not isinstance(edit, Memo)]
    root = find_project(console.context).root
    for path, _ in listed:
        if root != console.context.home() and path.is_relative_to(root):
            refuse_to_write_through_link(path, console.context)
    if not dry_run:
        with suppress(OSError):  # Only memos go there, and the hooks work without them.
            keep_private(console.context)
        for edit in edits:
            edit.apply()
    for path, content in listed:
        if not dry_run:
            console.out(printable(f"{'Deleted' if content is None else 'Wrote'} {path}"))
        elif content is None:
            console.out(printable(f"Would delete {path}"))
        else:
            console.out(f"Would write {printable(str(path))}:\n{content.rstrip()}")
    if not listed:
        console.out(printable(unchanged))
