"""Take Forge's hooks out of every host, scope and project that it remembers, and stop the worker.

Usage:
  forge uninstall [options]

Run this before you remove the forge-budget package. Your policies and spend are kept.

Options:
  --purge    Also delete your personal policy and spend, and each project's spend and policy.
             Files that git tracks, and a team's database, are kept.
  --dry-run  List what would be done.

Example:
  forge uninstall --dry-run
"""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from forge.budget.opening import project_config
from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit
from forge.cli.hook_edits import carry_out
from forge.core.context import Context
from forge.core.errors import ForgeError, describe
from forge.core.names import OWN_FILES
from forge.core.text import counted, printable
from forge.hosts import HOSTS, host_named
from forge.hosts.install.installer import Installer, remembered_roots
from forge.hosts.install.setup import MACHINE_SCOPES, Choices, FileEdit
from forge.policy.config import Settings
from forge.project.roots import Project, find_project, project_at
from forge.project.supplied import is_tracked, refuse_to_write_through_link, supplied_state
from forge.project.user import personal_policy_path, state_folder
from forge.worker import control

#: How each action is told when it is done, and in a dry run.
_DELETE = ("Deleted", "Would delete")
_EDIT = ("Took Forge out of", "Would take Forge out of")
_STOP = ("Stopped", "Would stop")


def run(arguments: Arguments, console: Console) -> int:
    """Remove the hooks, the worker and perhaps the data. One file that fails holds up no other."""
    env = {name: text for name, text in console.context.env.items() if name != "FORGE_POLICY_REF"}
    context, dry_run = console.context._replace(env=env), arguments["dry_run"]
    projects, code = _known_projects(context), Exit.OK
    listed: set[Path] = set()
    for installer, scope in _places(projects, context):
        try:
            for path, content in _disconnect(installer, scope, dry_run=dry_run):
                listed.add(path)
                action = _DELETE if content is None else _EDIT
                console.out(printable(f"{action[dry_run]} {path}"))
        except (ForgeError, OSError) as error:
            console.note(f"error: hooks remain in {installer.paths[scope]}: {describe(error)}")
            code = Exit.BAD_INPUT
    for path in _remove_shared_files(projects[0], context, dry_run=dry_run) - listed:
        console.out(printable(f"{_DELETE[dry_run]} {path}"))
    if workers := len(control.running() if dry_run else control.stop()):
        console.out(f"{_STOP[dry_run]} {counted(workers, 'worker')}")
    if code != Exit.OK:  # Hooks that remain still need their policy, and Forge its memory of them.
        return code
    for path in _data(projects, context) if arguments["purge"] else ():
        if not dry_run:
            _delete(path)
        console.out(printable(f"{_DELETE[dry_run]} {path}"))
    if dry_run:
        console.out("Nothing was changed.")
        return code
    if not arguments["purge"]:
        console.out("Your policies and spend are kept. To delete them too, add: --purge")
    console.out("Restart any running agent. You can now remove the forge-budget package.")
    return code


def _known_projects(context: Context) -> list[Project]:
    """Return this project, those that were given hooks, and those of recent sessions."""
    roots = [str(find_project(context).root), *remembered_roots(context)]
    for state in (state_folder(context) / "sessions").glob("*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            session = json.loads(state.read_bytes())
            roots += [str(session["root"])] if session["in_project"] else []
    return [project_at(root, "", context) for root in dict.fromkeys(roots) if os.path.isdir(root)]


def _places(projects: Sequence[Project], context: Context) -> list[tuple[Installer, str]]:
    """Return each scope of each host and project, but a file that several share only once."""
    places: dict[Path, tuple[Installer, str]] = {}
    for name in HOSTS:
        for project in projects:
            installer = Installer(host_named(name), project, context)
            for scope, path in reversed(installer.paths.items()):
                places.setdefault(path, (installer, scope))
    return list(places.values())


def _disconnect(installer: Installer, scope: str, *, dry_run: bool) -> list[FileEdit]:
    path, context = installer.paths[scope], installer.context
    if not installer.remembers(scope):
        installed = installer.read(path)
        if not (installed.commands or any(each.level == "failure" for each in installed.faults)):
            return []
        if scope not in MACHINE_SCOPES and is_tracked(path, context):
            command = f"forge hooks uninstall {installer.host.name} --scope {scope}"
            context.note(
                f"the hooks in {path} came with the repository, so they are kept. "
                f"To remove them for everyone, run there: {command}"
            )
            return []
    settings = Settings()
    if scope not in MACHINE_SCOPES:
        refuse_to_write_through_link(path, context)
        settings = project_config(installer.project, context).settings
    edits = installer.plan_uninstall(Choices(scope, settings.policy_dir.strip("/")))
    return carry_out(edits, installer, scope, dry_run=dry_run)


def _remove_shared_files(project: Project, context: Context, *, dry_run: bool) -> set[Path]:
    """Hooks that came with a repository, or with one that has gone, would leave these behind."""
    removed = set()
    for name in HOSTS:
        installer = Installer(host_named(name), project, context)
        edits = carry_out(installer.plan_shared_removal(), installer, "user", dry_run=dry_run)
        removed |= {edit.path for edit in edits}
    return removed


def _data(projects: Sequence[Project], context: Context) -> list[Path]:
    """Return the files and folders that `--purge` deletes."""
    paths = [path for project in projects for path in _project_data(project, context)]
    paths += [personal_policy_path(context).parent, state_folder(context)]
    return list(filter(os.path.lexists, dict.fromkeys(paths)))


def _project_data(project: Project, context: Context) -> Iterator[Path]:
    """Yield a project's spend and policy, but nothing that came with it or is another tool's."""
    if project.worktree and project.worktree.problem:
        return
    state = supplied_state(project.state_dir, context)
    if project.uses_forge(context):
        for pattern in OWN_FILES:
            found = state.own_files(f"{pattern.strip('/')}{'/*' if pattern[-1] == '/' else ''}")
            yield from sorted(found)
    config, policy = project_config(project, context), project.project_file()
    if policy and config.has_settings:
        changes = [each for each in config.change_files() if config.read_change_file(each).values]
        for path in (policy, *changes):
            if path.resolve() == path and path.is_file() and not is_tracked(path, context):
                yield path
    if project.worktree and (backup := project.backup(context)):
        yield backup.path
        if set(project.worktree.forge_dir.glob("store*")) <= {backup.path}:  # It has no neighbour.
            yield project.worktree.forge_dir
            yield from project.worktree.git_dir.glob("forge-budget-*")


def _delete(path: Path) -> None:
    """Delete a file or a folder, and the folders of a `.forge/` that this leaves empty."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    with suppress(OSError):
        for folder in path.parents:
            if ".forge" not in folder.parts[-3:]:
                break
            folder.rmdir()
