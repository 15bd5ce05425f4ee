"""Write a commented policy with ceilings that suit a first user. It never overwrites one.

Usage:
  forge init [options]

Options:
  --global      Write your personal policy, which counts your agents in every folder, and
                connect each agent host that is on this machine. Repeat it to connect a new host.
  --no-hooks    With --global, connect no host.
  --statusline  With --global, show the budget in Claude Code's status line, unless you have one.

Example:
  forge init --global
"""

import os
import warnings
from contextlib import suppress
from pathlib import Path

from forge import files
from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit
from forge.cli.hook_edits import report_connection
from forge.core.context import Context
from forge.core.errors import InputError, describe
from forge.core.names import PROJECT_FILE
from forge.core.text import printable, storable
from forge.hosts import HOSTS, host_named
from forge.hosts.install.diagnosis import find_program
from forge.hosts.install.installer import Installer
from forge.hosts.install.setup import Choices
from forge.policy.config import Settings
from forge.policy.values import parse_zone
from forge.policy.writing import personal_starter_file, starter_file
from forge.project.changes import DEFAULT_CHANGE
from forge.project.roots import Project, find_project
from forge.project.user import keep_private, personal_policy_path


def run(arguments: Arguments, console: Console) -> int:
    """Write the first policy, and say what to do next."""
    if arguments["statusline"] and (arguments["no_hooks"] or not arguments["global"]):
        raise InputError("--statusline goes with the hooks. Run: forge init --global --statusline")
    if not arguments["global"]:
        if arguments["no_hooks"]:
            raise InputError("--no-hooks goes with --global. A plain forge init installs no hooks")
        return _init_project(console)
    path = personal_policy_path(console.context)
    if os.path.lexists(path):
        console.out(printable(f"{path} already exists, and was left as it is."))
    else:
        files.make_private(path.parent)
        _write_new(path, personal_starter_file(_local_zone(console.context)), console)
        console.out(
            "It stops your agents at $50 a session, $60 an hour and $100 a day. You can edit that."
        )
    with suppress(OSError):  # A folder that cannot be written gives its fault at the first record.
        keep_private(console.context)
    code = Exit.OK
    if not arguments["no_hooks"]:
        code = _connect_hosts(console, status_line=arguments["statusline"])
    console.out("To see what you have spent so far, run: forge budget import --global")
    return code


def _init_project(console: Console) -> int:
    project = find_project(console.context)
    if existing := project.project_file():
        raise InputError(
            f"{existing} already exists, and was left as it is. "
            "See what it sets with: forge policy show"
        )
    worktree = project.worktree
    default = worktree.default_branch(console.context) if worktree else DEFAULT_CHANGE
    _write_new(project.root / PROJECT_FILE, starter_file(storable(default)), console)
    if worktree:
        console.out(
            "Commit it, because a branch that lacks it has no ceiling. The default branch, "
            f"{printable(default)}, has no lifetime ceiling, but the others hold there."
        )
    console.out(
        "If your agent is not connected yet, run: forge hooks install claude (or another host)"
    )
    return Exit.OK


def _write_new(path: Path, text: str, console: Console) -> None:
    with open(path, "x", encoding="utf-8", opener=files.open_like_folder) as file:
        file.write(text)
    console.out(printable(f"Wrote {path}"))


def _connect_hosts(console: Console, *, status_line: bool) -> int:
    """Install user-scope hooks for each host that is here. One that fails holds up no other."""
    # These hooks are for every folder, so the settings of this one have no say in the checks.
    context = console.context._replace(folder=str(console.context.home()))
    code, connected = Exit.OK, False
    home = Project(context.home(), context.home(), None)
    for host in map(host_named, HOSTS):
        installer = Installer(host, home, context)
        path = installer.paths["user"]
        has_history = host.usage().usual_places(context)
        if not (find_program(host.name, context) or has_history or path.parent.exists()):
            continue
        key = installer.setup.editor.status_line_key
        choices = Choices("user", Settings().policy_dir, status_line=status_line and bool(key))
        try:
            for edit in installer.plan_install(choices):
                edit.apply()
        except (InputError, OSError) as error:
            console.note(f"error: {host.title} is not connected: {describe(error)}")
            code = Exit.BAD_INPUT
            continue
        connected = True
        report_connection(installer, "user", console)
        if key and key not in installer.read(path).settings:
            console.out(
                "  To see the budget in its status line, run: forge init --global --statusline"
            )
    if not connected and code == Exit.OK:
        console.note(
            "no agent host was found, so nothing is stopped yet. Install one, and run this again"
        )
    return code


def _local_zone(context: Context) -> str:
    """Return the name of this machine's time zone, so that a day ends at the user's midnight."""
    import tzlocal

    with (
        warnings.catch_warnings(action="ignore"),
        suppress(InputError, LookupError, OSError, ValueError),
    ):
        name = context.env.get("TZ") or tzlocal.get_localzone_name() or "UTC"
        return str(parse_zone(name.lstrip(":").rpartition("zoneinfo/")[2], "TZ"))
    return "UTC"
