"""Decides which project a call belongs to. Commands, the API and hooks all ask here."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from forge.core.context import Context
from forge.core.errors import InputError, StoreError
from forge.core.names import PROJECT_FILE, path_of
from forge.project.backups import BackupPlace, find_backup, usual_backup
from forge.project.git import Worktree, find_worktree
from forge.project.supplied import SuppliedState, supplied_state
from forge.project.user import personal_policy_path

if TYPE_CHECKING:
    from forge.project.refs import RefFiles


class Project(NamedTuple):
    """A folder that has a budget, or could have one."""

    root: Path
    #: The same folder in the repository's main worktree. Outside git it is `root` itself.
    main_root: Path
    worktree: Worktree | None
    #: With `FORGE_POLICY_REF`, the policy files that are trusted instead of those in the work tree.
    trusted: "RefFiles | None" = None

    @property
    def inside(self) -> Path:
        """The path from the top of the worktree to the root."""
        return self.root.relative_to(self.worktree.top) if self.worktree else Path()

    @property
    def former_state_dir(self) -> Path | None:
        """Where version 0.1 kept the spend of a submodule's linked worktrees, and the like."""
        worktree = self.worktree
        if not worktree or worktree.common_dir.name == ".git":
            return None
        former = worktree.common_dir / self.inside / ".forge"
        return None if former == self.state_dir else former

    @property
    def state_dir(self) -> Path:
        """The `.forge/` folder, which all worktrees share."""
        return path_of(self.main_root, ".forge")

    @property
    def policy_roots(self) -> tuple[Path, ...]:
        """The folders in which a policy file is looked for, in order.

        Without the main worktree they are not known, so no budget of the project can be opened.
        """
        if problem := self.worktree and self.worktree.problem:
            raise StoreError(problem)
        return (self.root,) if self.root == self.main_root else (self.root, self.main_root)

    def backup(self, context: Context) -> BackupPlace | None:
        """Return the place inside git's own folder that keeps `.forge/` safe from a cleaning."""
        return self.worktree and find_backup(self.worktree, self.inside.as_posix(), context)

    def project_file(self) -> Path | None:
        """Return the forge.toml that is in force, if there is one."""
        paths = (path_of(root, PROJECT_FILE) for root in (self.root, self.main_root))
        return next(filter(os.path.lexists, paths), None)

    def other_checkouts(self, context: Context) -> dict[str, "Project"]:
        """Return this project in each other worktree, by the branch that is checked out there."""
        if not self.worktree:
            return {}
        checkouts = {}
        for other in self.worktree.others():
            if branch := other.branch(context):
                checkouts[branch] = self._replace(root=other.top / self.inside, worktree=other)
        return checkouts

    def uses_forge(self, context: Context) -> bool:
        """Return whether anyone has set Forge up here, with a policy or by recording spend."""
        if self.trusted or self.project_file() or self.has_spend(context):
            return True
        if problem := self.worktree and self.worktree.problem:
            # The repository may have a policy. A personal budget goes on, and passes on the note.
            context.note(problem)
            return not os.path.lexists(personal_policy_path(context))
        return _is_forges(self.state_dir, context) and not _is_home(self.root, context)

    def has_spend(self, context: Context) -> bool:
        """Return whether anything has been recorded here, even if a cleaning has removed it."""
        backup = self.backup(context)
        if backup and os.path.isdir(backup.path / "timeline"):
            return True
        return _holds_spend(supplied_state(self.state_dir, context))

    def outer_policy(self) -> Path | None:
        """Return the forge.toml of a project around this one, whose ceilings do not apply here."""
        folders = self.main_root.parents
        return next(filter(os.path.lexists, (folder / PROJECT_FILE for folder in folders)), None)


def find_project(context: Context, first_root: str | None = None) -> Project:
    """Return the project that `FORGE_ROOT` names, or else the one around the current folder.

    A hook gives its session's `first_root`, so that the session stays there wherever it goes.
    """
    if named := context.env.get("FORGE_ROOT"):
        return project_at(named, "FORGE_ROOT", context)
    if first_root and os.path.isdir(first_root):
        return with_trusted_policy(_project(path_of(first_root)), context)
    return project_around(Path(os.path.realpath(context.cwd())), context)


def project_around(folder: Path, context: Context) -> Project:
    """Return the nearest project at or above a folder. With none, the folder is its own."""
    worktree = find_worktree(folder)
    roots = (each for each in (folder, *folder.parents) if _marks_root(each, worktree, context))
    project = _project(next(roots, folder))
    if worktree and project.root == worktree.top and not project.project_file():
        outer = worktree.superproject()
        if outer and not project.has_spend(context):
            return project_around(worktree.main_top.parent, context)
    project = with_trusted_policy(project, context)
    return _trusted_root(folder, project) if project.trusted else project


def project_at(root: str | os.PathLike[str], given_as: str, context: Context) -> Project:
    """Return the project whose root the caller has named."""
    folder = Path(os.path.realpath(root if os.path.isabs(root) else context.cwd() / root))
    if not os.fspath(root) or not os.path.isdir(folder):
        raise InputError(f"{given_as} must be a folder that exists, and {os.fspath(root)} is not")
    return with_trusted_policy(_project(folder), context)


def with_trusted_policy(project: Project, context: Context) -> Project:
    """Return the project with the policy files of `FORGE_POLICY_REF`, if that is set."""
    ref = context.env.get("FORGE_POLICY_REF")
    if ref is None:
        return project._replace(trusted=None)
    from forge.project.refs import read_ref

    return project._replace(trusted=read_ref(project.worktree, ref.strip(), context))


def _trusted_root(folder: Path, project: Project) -> Project:
    """Go by where the ref has a forge.toml, so that a branch cannot move the root with one."""
    worktree, trusted = project.worktree, project.trusted
    if not worktree or not trusted:
        return project
    inside = folder.relative_to(worktree.top)
    for candidate in (inside, *inside.parents):
        if (candidate / PROJECT_FILE).as_posix() in trusted.contents:
            return _project(worktree.top / candidate)._replace(trusted=trusted)
    return project


def _project(root: Path) -> Project:
    worktree = find_worktree(root)
    if not worktree or worktree.main_top == worktree.top:
        return Project(root, root, worktree)
    return Project(root, worktree.main_top / root.relative_to(worktree.top), worktree)


def _marks_root(folder: Path, worktree: Worktree | None, context: Context) -> bool:
    if os.path.lexists(folder / PROJECT_FILE) or os.path.exists(folder / ".git"):
        return True
    if worktree and _has_backup(worktree, folder.relative_to(worktree.top).as_posix(), context):
        return True
    return _is_forges(folder / ".forge", context) and not _is_home(folder, context)


def _has_backup(worktree: Worktree, inside: str, context: Context) -> bool:
    usual = usual_backup(worktree, inside)
    return (
        os.path.isdir(usual / "timeline") and find_backup(worktree, inside, context).path == usual
    )


def _is_forges(state_dir: Path, context: Context) -> bool:
    """Return whether Forge made a `.forge/`. Other tools use that name, and a clone may too."""
    supplied = supplied_state(state_dir, context)
    try:
        if supplied.is_own(".") and (not os.listdir(state_dir) or _holds_spend(supplied)):
            return True
        ignore = state_dir / ".gitignore"
        return supplied.is_own(ignore.name) and b"/index.sqlite" in ignore.read_bytes()
    except PermissionError:  # An unreadable store must give a fault, and not be passed over.
        return True
    except OSError:
        return False


def _holds_spend(supplied: SuppliedState) -> bool:
    patterns = ("timeline/????-??.jsonl", "changes/*/budget.yaml", "outbox/*.json")
    return any(any(supplied.own_files(pattern)) for pattern in patterns)


def _is_home(folder: Path, context: Context) -> bool:
    return str(folder) == os.path.realpath(context.home())
