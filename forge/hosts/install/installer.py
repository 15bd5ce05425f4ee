"""Installs Forge into any host, and takes it out, as that host's `Setup` describes."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.text import checksum
from forge.hosts.base import Host
from forge.hosts.install.commands import PROGRAM, is_strict
from forge.hosts.install.settings import read_text
from forge.hosts.install.setup import (
    MACHINE_SCOPES,
    Choices,
    EmptyFolder,
    FileEdit,
    Installed,
    Memo,
    Setup,
    Site,
)
from forge.project.git import find_worktree, git
from forge.project.roots import Project, project_at
from forge.project.user import state_folder


class Installer(Site):
    """Connects one host to Forge, for one project or for all of a user's."""

    def __init__(self, host: Host, project: Project, context: Context) -> None:
        super().__init__(host, project, context)
        self.setup: Setup = import_module(f"forge.hosts.{host.name}.setup").SETUP

    def chosen_scope(self, scope: str | None) -> str:
        """Return the scope that a person named, or else the host's default one."""
        if scope and scope not in self.paths:
            scopes = " or ".join(self.paths)
            raise InputError(
                f"Forge has no {scope} scope for {self.host.title}. Give --scope {scopes}"
            )
        return scope or next(iter(self.paths))

    def plan_install(self, choices: Choices) -> list[FileEdit]:
        """Return the edits that are still needed to install the hooks in a scope."""
        editor, scope = self.setup.editor, choices.scope
        if choices.status_line and not editor.may_set_status_line(self, self.known_files()):
            choices = choices._replace(status_line=False)
        if scope != "project":
            choices = choices._replace(strict=False)
        elif not choices.strict and is_strict(
            self.read(self.paths[scope]).commands, self.host.name
        ):
            self.context.note("the hooks stay strict. To change that, uninstall them first")
            choices = choices._replace(strict=True)
        edits = editor.plan_install(self, choices)
        # The hooks work without these, so a home folder that cannot be written is no fault.
        if scope != "managed" and os.access(self.context.home(), os.W_OK):
            edits += self.outdated_shared_files()
        made = [folder for folder in _folders_of(edits) if not os.path.lexists(folder)]
        if made:
            names = dict.fromkeys([*self._made_folders(scope), *map(str, made)])
            edits.append(Memo(self.memo_path(scope, "made"), json.dumps(list(names))))
        if scope not in MACHINE_SCOPES:
            root = str(self.project.root)
            edits.append(Memo(_roots_folder(self.context) / checksum(root), json.dumps(root)))
        return [*edits, Memo(self.memo_path(scope), "")]

    def outdated_shared_files(self) -> list[FileEdit]:
        """Return an edit for each file that serves all scopes, and is missing or differs."""
        wanted = self.setup.shared_files(self.context).items()
        return [FileEdit(path, text) for path, text in wanted if read_text(path) != text.encode()]

    def plan_shared_removal(self) -> list[FileEdit]:
        """Return the edits that delete the files which serve all scopes, and their folders."""
        paths = self.setup.shared_files(self.context)
        edits = [FileEdit(path, None) for path in paths if os.path.lexists(path)]
        own = [folder for folder in _folders_of(edits) if PROGRAM in folder.parts[-2:]]
        return [*edits, *(EmptyFolder(folder, None) for folder in own)]

    def _is_last(self, scope: str) -> bool:
        """Return whether no other hooks that Forge has installed for this user are left."""
        roots = filter(os.path.isdir, remembered_roots(self.context))
        others = [
            Installer(self.host, project_at(x, "", self.context), self.context) for x in roots
        ]
        return not any(
            other.paths[each] != self.paths[scope] and each != "managed"
            for other in (self, *others)
            for each in other.installed_scopes()
        )

    def plan_uninstall(self, choices: Choices) -> list[FileEdit]:
        """Return the edits that take Forge out of a scope, and keep everything else."""
        edits = self.setup.editor.plan_uninstall(self, choices)
        if choices.scope != "managed" and self._is_last(choices.scope):
            edits += self.plan_shared_removal()
        memos = [
            Memo(self.memo_path(choices.scope, topic), None) for topic in ("installed", "made")
        ]
        made = self._made_folders(choices.scope)
        empty = [EmptyFolder(each, None) for each in _folders_of(edits) if str(each) in made]
        return [*edits, *memos, *empty]

    def read(self, path: Path) -> Installed:
        """Return what one of the host's files holds of Forge."""
        return self.setup.editor.read(self, path)

    def installed_scopes(self) -> list[str]:
        """Return the scopes whose file can be read and calls Forge."""
        return [scope for scope, path in self.paths.items() if self.read(path).commands]

    def lost_scopes(self) -> list[str]:
        """Return the scopes whose hooks have gone, although nobody uninstalled them."""
        installed = self.installed_scopes()
        absent = [scope for scope in self.paths if scope not in installed]
        return [scope for scope in absent if self.remembers(scope)]

    def is_connected(self) -> bool:
        """Return whether any file calls Forge, here or elsewhere in the repository."""
        return any(self.read(path).commands for path in self.known_files())

    def loaded_files(self) -> list[Path]:
        """Return the files that the host would load if it started in the caller's folder."""
        return [*self.setup.loaded_from(self.context.cwd()), *self.machine_files()]

    def machine_files(self) -> list[Path]:
        """Return the user's and the administrator's files, which load in every folder."""
        own = [self.paths[scope] for scope in MACHINE_SCOPES if scope in self.paths]
        return list(dict.fromkeys([*own, *self.setup.managed_files()]))

    def known_files(self) -> list[Path]:
        """Return every file whose hooks a person may expect to hold here, loaded or not."""
        project, paths = self.project, [*self.paths.values(), *self.loaded_files()]
        for root in (project.main_root, project.worktree.top) if project.worktree else ():
            there = project._replace(root=root, worktree=find_worktree(root))
            paths += self.host.hook_files(there, self.context).values()
        return list(dict.fromkeys(paths))

    def next_steps(self, scope: str) -> list[str]:
        """Return what the person must know or do after installing."""
        return [*self.setup.next_steps, *self.gaps(scope)]

    def gaps(self, scope: str) -> list[str]:
        """Return sentences that say what the hooks of a scope miss, and how to avoid that."""
        if self.paths[scope] in self.machine_files():
            return []
        misses = self.setup.misses(self.project, scope)
        sentences = [f"{self.host.title} does not load {scope} hooks {misses}."]
        if self.project.worktree:
            until = "" if scope == "local" else " until they are committed"
            sentences.append(f"git clean -fdx and git stash --all remove them{until}.")
        command = f"forge hooks install {self.host.name} --scope user"
        return [*sentences, f"For hooks that load in every folder and stay there, run: {command}"]

    def _made_folders(self, scope: str) -> list[str]:
        with suppress(OSError, ValueError, TypeError):
            return [str(name) for name in json.loads(read_text(self.memo_path(scope, "made")))]
        return []

    def keep_out_of_git(self, path: Path) -> None:
        """Have git ignore a personal file, because it names this machine's copy of Forge."""
        worktree, root = self.project.worktree, self.project.root
        if worktree and not git(self.context, root, "check-ignore", "--no-index", str(path)):
            exclude = worktree.common_dir / "info/exclude"
            exclude.parent.mkdir(exist_ok=True)
            with open(exclude, "ab") as file:
                file.write(os.fsencode(f"\n/{path.relative_to(worktree.top).as_posix()}\n"))


def remembered_roots(context: Context) -> list[str]:
    """Return the projects in which the user has installed hooks."""
    roots = []
    for memo in sorted(_roots_folder(context).glob("*")):
        with suppress(OSError, ValueError):
            roots.append(str(json.loads(read_text(memo))))
    return roots


def _roots_folder(context: Context) -> Path:
    return state_folder(context) / "installed-hooks/projects"


def _folders_of(edits: Sequence[FileEdit]) -> list[Path]:
    """Return every folder on the way to an edited file, each before the one that holds it."""
    shown = [edit.path for edit in edits if not isinstance(edit, Memo)]
    return sorted({folder for path in shown for folder in path.parents}, reverse=True)
