"""Decides which project a call belongs to. Commands, the API and hooks all ask here."""

import os
from pathlib import Path
from typing import NamedTuple

from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.names import PROJECT_FILE
from forge.project.git import Worktree, find_worktree


class Project(NamedTuple):
    """A folder that has a budget, or could have one."""

    root: Path
    #: The same folder in the repository's main worktree. Outside git it is `root` itself.
    main_root: Path
    worktree: Worktree | None

    @property
    def state_dir(self) -> Path:
        """The `.forge/` folder, which all worktrees share."""
        return self.main_root / ".forge"

    @property
    def policy_roots(self) -> tuple[Path, ...]:
        """The folders in which a policy file is looked for, in order."""
        return (self.root,) if self.root == self.main_root else (self.root, self.main_root)

    def project_file(self) -> Path | None:
        """Return the forge.toml that is in force, if there is one."""
        paths = (root / PROJECT_FILE for root in self.policy_roots)
        return next(filter(os.path.lexists, paths), None)

    def other_checkouts(self, context: Context) -> dict[str, "Project"]:
        """Return this project in each other worktree, by the branch that is checked out there."""
        if not self.worktree:
            return {}
        inside = self.root.relative_to(self.worktree.top)
        checkouts = {}
        for other in self.worktree.others():
            if branch := other.branch(context):
                checkouts[branch] = Project(other.top / inside, self.main_root, other)
        return checkouts

    def uses_forge(self, context: Context) -> bool:
        """Return whether anyone has set Forge up here, with a policy or by recording spend."""
        at_home = _is_home(self.root, context)
        own_folder = self.state_dir / "timeline" if at_home else self.state_dir
        return own_folder.exists() or self.project_file() is not None


def find_project(
    context: Context, start: str | None = None, first_root: str | None = None
) -> Project:
    """Return the project that `FORGE_ROOT` names, or else the one around the current folder.

    A hook gives the folder where its session began as `start`. Once it knows the session's
    `first_root`, the session stays there wherever its agent goes.
    """
    if named := context.env.get("FORGE_ROOT"):
        return project_at(named, "FORGE_ROOT", context)
    if first_root and os.path.isdir(first_root):
        return _project(Path(first_root))
    return project_around(_resolved(start or ".", context), context)


def project_around(folder: Path, context: Context) -> Project:
    """Return the nearest project at or above a folder. With none, the folder is its own."""
    roots = (each for each in (folder, *folder.parents) if _marks_root(each, context))
    return _project(next(roots, folder))


def project_at(root: str | os.PathLike[str], given_as: str, context: Context) -> Project:
    """Return the project whose root the caller has named."""
    folder = _resolved(root, context)
    if not os.fspath(root) or not os.path.isdir(folder):
        raise InputError(f"{given_as} must be a folder that exists, and {os.fspath(root)} is not")
    return _project(folder)


def _resolved(path: str | os.PathLike[str], context: Context) -> Path:
    return Path(os.path.realpath(path if os.path.isabs(path) else context.cwd() / path))


def _project(root: Path) -> Project:
    worktree = find_worktree(root)
    main_root = worktree.main_top / root.relative_to(worktree.top) if worktree else root
    return Project(root, main_root, worktree)


def _marks_root(folder: Path, context: Context) -> bool:
    return (
        os.path.lexists(folder / PROJECT_FILE)
        or os.path.exists(folder / ".git")
        or (os.path.isdir(folder / ".forge") and not _is_home(folder, context))
    )


def _is_home(folder: Path, context: Context) -> bool:
    return str(folder) == os.path.realpath(context.home())
