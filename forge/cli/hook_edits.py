"""What the commands that connect and disconnect hosts share."""

import os
from collections.abc import Sequence
from contextlib import suppress

from forge.budget.budgets import OpenBudget
from forge.cli.arguments import Arguments, choice
from forge.cli.console import Console
from forge.core.errors import InputError
from forge.core.text import printable
from forge.hosts import HOSTS, host_named
from forge.hosts.install.diagnosis import diagnose
from forge.hosts.install.installer import Installer
from forge.hosts.install.setup import MACHINE_SCOPES, FileEdit, Memo
from forge.project.supplied import refuse_to_write_through_link
from forge.project.user import keep_private


def chosen_installer(arguments: Arguments, budget: OpenBudget) -> tuple[Installer, str]:
    """Return the installer of the host that the arguments name, and the scope to work in."""
    host, scope = host_named(choice(arguments["host"], HOSTS, "HOST")), arguments["scope"]
    if scope is not None:
        scope = choice(scope, ("local", "project", *MACHINE_SCOPES), "--scope")
    installer = Installer(host, budget.project, budget.context)
    scope = installer.chosen_scope(scope)
    if scope not in MACHINE_SCOPES:
        refuse_to_write_through_link(installer.paths[scope], budget.context)
    return installer, scope


def carry_out(
    edits: Sequence[FileEdit], installer: Installer, scope: str, *, dry_run: bool
) -> list[FileEdit]:
    """Apply the edits of one scope, unless this is a dry run. Return those to show the person."""
    context, listed = installer.context, [edit for edit in edits if not isinstance(edit, Memo)]
    for path, _ in listed:
        root = installer.project.root
        if root != context.home() and path.is_relative_to(root):
            refuse_to_write_through_link(path, context)
    if dry_run:
        return listed
    if scope == "managed":
        _apply_for_everyone(edits)
        return listed
    with suppress(OSError):  # Only memos go there, and the hooks work without them.
        keep_private(context)
    for edit in edits:
        edit.apply()
    return listed


def _apply_for_everyone(edits: Sequence[FileEdit]) -> None:
    umask = os.umask(0o022)  # Every user's host must read these files, and none may write them.
    try:
        for edit in edits:
            edit.apply()
    except PermissionError as error:
        raise InputError(
            f"only an administrator can change {edits[0].path}. Run this again with sudo"
        ) from error
    finally:
        os.umask(umask)


def show(edits: Sequence[FileEdit], console: Console, *, dry_run: bool, unchanged: str) -> None:
    """List the edits. In a dry run, print their content too."""
    for path, content in edits:
        if not dry_run:
            console.out(printable(f"{'Deleted' if content is None else 'Wrote'} {path}"))
        elif content is None:
            console.out(printable(f"Would delete {path}"))
        else:
            console.out(f"Would write {printable(str(path))}:\n{content.rstrip()}")
    if not edits:
        console.out(printable(unchanged))


def report_connection(installer: Installer, scope: str, console: Console) -> None:
    """Make the doctor's checks of a host, and say that it is connected only if they pass."""
    title, path = installer.host.title, installer.paths[scope]
    faults = [finding for finding in diagnose(installer) if finding.level != "ok"]
    if any(fault.level == "failure" for fault in faults):
        console.out(printable(f"{title} will not be stopped yet, although {path} has the hooks."))
    else:
        console.out(printable(f"Connected {title}, in {path}"))
    for _, text, fix in faults:
        console.out(printable(f"  {text}"))
        console.out(printable(f"    fix: {fix}"))
    for step in installer.next_steps(scope):
        console.out(f"  {step}")
