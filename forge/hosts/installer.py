"""The interface through which Forge is installed into a host, removed, and diagnosed."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from forge import files
from forge.core.context import Context
from forge.core.errors import InputError
from forge.hosts.base import Host
from forge.project.git import find_worktree, git
from forge.project.roots import Project
from forge.project.user import state_folder


class Finding(NamedTuple):
    """One thing that the doctor has checked, with the fix if it is not in order."""

    level: Literal["ok", "warning", "failure"]
    text: str
    fix: str = ""


class FileEdit(NamedTuple):
    """A change to one file. It is planned first, so that `--dry-run` can show it."""

    path: Path
    #: With None, the file is deleted.
    content: str | None

    def apply(self) -> None:
        """Write or delete the file."""
        if self.content is None:
            self.path.unlink()
        else:
            files.replace_users_file(self.path, self.content)


class Memo(FileEdit):
    """A change to what Forge remembers about an installation. It is not shown to the person."""

    def apply(self) -> None:
        """Write or delete the memo, if that can be done. The hooks work without it."""
        with suppress(OSError):
            super().apply()


class Installer(ABC):
    """Connects one host to Forge, for one project or for all of a user's."""

    def __init__(self, host: Host, project: Project, context: Context) -> None:
        self.host, self.project, self.context = host, project, context
        self.paths = host.hook_files(project, context)

    @abstractmethod
    def plan_install(self, scope: str, policy_dir: str, *, strict: bool) -> list[FileEdit]:
        """Return the edits that are still needed to install the hooks in a scope."""

    @abstractmethod
    def plan_uninstall(self, scope: str, policy_dir: str) -> list[FileEdit]:
        """Return the edits that take Forge out of a scope, and keep everything else."""

    @abstractmethod
    def installed_scopes(self) -> list[str]:
        """Return the scopes in which the host has Forge's hooks."""

    @abstractmethod
    def next_steps(self, scope: str) -> Sequence[str]:
        """Return what the person must know or do after installing."""

    @abstractmethod
    def diagnose(self) -> Iterable[Finding]:
        """Check whether the host will load the hooks here, reach Forge and obey it."""

    def plan_install_with_status_line(
        self, scope: str, policy_dir: str, *, strict: bool
    ) -> list[FileEdit]:
        """Return the edits that install the hooks, and Forge's status line with them."""
        raise InputError(
            f"Forge can set a status line only in Claude Code, and not in {self.host.title}. "
            "Leave out --statusline"
        )

    def is_connected(self) -> bool:
        """Return whether the host has Forge's hooks in any file that concerns this project."""
        return bool(self.installed_scopes())

    def memo_path(self, scope: str, topic: str = "installed") -> Path:
        """Return the file that remembers something about a scope, out of reach of `git clean`."""
        path = self.paths[scope]
        worktree = None if path == self.paths.get("user") else find_worktree(path.parent)
        if worktree:
            folder, path = worktree.git_dir / "forge-budget-hooks", path.relative_to(worktree.top)
        else:
            folder = state_folder(self.context) / "installed-hooks"
        digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        return folder / f"{self.host.name}-{digest}.{topic}"

    def lost_scopes(self) -> list[str]:
        """Return the scopes whose hooks have gone, although nobody uninstalled them."""
        absent = [scope for scope in self.paths if scope not in self.installed_scopes()]
        return [scope for scope in absent if os.path.exists(self.memo_path(scope))]

    def chosen_scope(self, scope: str | None) -> str:
        """Return the scope that a person named, or else the host's default one."""
        if scope and scope not in self.paths:
            raise InputError(
                f"{self.host.title} has no {scope} settings. Give --scope {' or '.join(self.paths)}"
            )
        return scope or next(iter(self.paths))

    def keep_out_of_git(self, path: Path) -> None:
        """Have git ignore a personal file, because it names this machine's copy of Forge."""
        worktree, root = self.project.worktree, self.project.root
        if worktree and not git(self.context, root, "check-ignore", "--no-index", str(path)):
            exclude = worktree.common_dir / "info/exclude"
            exclude.parent.mkdir(exist_ok=True)
            with open(exclude, "ab") as file:
                file.write(os.fsencode(f"\n/{path.relative_to(worktree.top).as_posix()}\n"))
