"""Finds the project's root and the current change. Git's files are read, since git is slow."""

import os
from pathlib import Path
from typing import NamedTuple

from forge.core.entries import checked_change
from forge.core.errors import InputError
from forge.core.names import PROJECT_FILE
from forge.files import within

_CI_BRANCH_VARIABLES = (
    "GITHUB_HEAD_REF",
    "GITHUB_REF_NAME",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",
    "CI_COMMIT_REF_NAME",
    "BUILDKITE_BRANCH",
    "CIRCLE_BRANCH",
    "BITBUCKET_BRANCH",
    "SYSTEM_PULLREQUEST_SOURCEBRANCH",
    "BUILD_SOURCEBRANCH",
    "CHANGE_BRANCH",
    "BRANCH_NAME",
    "TRAVIS_PULL_REQUEST_BRANCH",
    "TRAVIS_BRANCH",
)


class Worktree(NamedTuple):
    top: Path
    git_dir: Path
    #: The git folder that all worktrees of the repository share.
    common_dir: Path

    @property
    def main_top(self) -> Path:
        if self.common_dir == self.git_dir:
            return self.top
        # A bare repository has no main worktree, so its own folder stands in.
        return self.common_dir.parent if self.common_dir.name == ".git" else self.common_dir

    def branch(self) -> str | None:
        """The branch checked out, being rebased or named by CI; None if there is none."""
        head = _read(self.git_dir / "HEAD")
        if head == "ref: refs/heads/.invalid":  # the reftable format, which only git can read
            head = "ref: " + git(self.top, "symbolic-ref", "--quiet", "HEAD")
        for reference in (
            head.partition("ref: ")[2],
            _read(self.git_dir / "rebase-merge/head-name"),
            _read(self.git_dir / "rebase-apply/head-name"),
        ):
            if reference.startswith("refs/heads/"):
                return reference.removeprefix("refs/heads/")
        named = next(filter(None, map(os.environ.get, _CI_BRANCH_VARIABLES)), None)
        return named and named.removeprefix("refs/heads/")

    def others(self) -> list["Worktree"]:
        """The repository's other worktrees."""
        links = self.common_dir.glob("worktrees/*/gitdir")
        tops = [self.main_top, *((link.parent / _read(link)).parent for link in links)]
        found = (_find_worktree(top) for top in tops if os.path.exists(top / ".git"))
        return [other for other in found if other and other.git_dir != self.git_dir]

    def default_branch(self) -> str:
        remote = git(self.top, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
        if remote:
            return remote.removeprefix("refs/remotes/origin/")
        branches = git(self.top, "for-each-ref", "--format=%(refname:short)", "refs/heads").split()
        usual = [name for name in ("main", "master", "trunk", "develop") if name in branches]
        only_branch = None if branches[1:] else self.branch()
        return usual[0] if usual else only_branch or "main"


class Project(NamedTuple):
    root: Path
    #: The same folder in the main worktree; `root` itself anywhere else.
    main_root: Path
    worktree: Worktree | None

    @property
    def state_dir(self) -> Path:
        return within(self.main_root, ".forge")

    @property
    def policy_roots(self) -> tuple[Path, ...]:
        return (self.root,) if self.root == self.main_root else (self.root, self.main_root)

    def project_file(self) -> Path | None:
        """The forge.toml in force, if there is one."""
        return next(filter(os.path.lexists, (r / PROJECT_FILE for r in self.policy_roots)), None)

    def other_checkouts(self) -> dict[str, "Project"]:
        """This project in each other worktree, by the branch that is checked out there."""
        if not self.worktree:
            return {}
        inside = self.root.relative_to(self.worktree.top)
        return {
            branch: Project(other.top / inside, self.main_root, other)
            for other in self.worktree.others()
            if (branch := other.branch())
        }

    def uses_forge(self) -> bool:
        own_folder = self.state_dir / "timeline" if _is_home(self.root) else self.state_dir
        return own_folder.exists() or self.project_file() is not None


def find_project(start: Path | None = None) -> Project:
    if named := os.environ.get("FORGE_ROOT"):
        return project_at(named, "FORGE_ROOT")
    try:
        start = Path(os.path.realpath(start or os.getcwd()))
    except FileNotFoundError:
        raise InputError("the current folder has been deleted: change to one that exists") from None
    return project_around(start)


def project_around(folder: Path) -> Project:
    return _project(next(filter(_marks_root, (folder, *folder.parents)), folder))


def project_at(root: str | os.PathLike[str], given_as: str) -> Project:
    if not os.path.isdir(root):
        raise InputError(f"{given_as} must be a folder that exists, and {os.fspath(root)} is not")
    return _project(Path(os.path.realpath(root)))


def current_change(project: Project, given: str | None, given_as: str = "--change") -> str:
    if given is not None:
        return checked_change(given, given_as)
    if named := change_from_environment():
        return named
    worktree = project.worktree
    if os.environ.get("FORGE_ROOT"):  # which may point away from the repository being worked on
        worktree = _find_worktree(Path.cwd()) or worktree
    if not worktree:
        raise InputError(
            f"there is no git branch here to name the change: give {given_as} or set FORGE_CHANGE"
        )
    return checked_change(worktree.branch() or "detached", "the branch name")


def change_from_environment() -> str | None:
    named = os.environ.get("FORGE_CHANGE")
    return checked_change(named, "FORGE_CHANGE") if named else None


def git(folder: Path, *arguments: str) -> str:
    """What git prints; empty if it fails or is missing."""
    import subprocess

    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, timeout=3)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout).strip() if done.returncode == 0 else ""


def _project(root: Path) -> Project:
    worktree = _find_worktree(root)
    main_root = worktree.main_top / root.relative_to(worktree.top) if worktree else root
    return Project(root, main_root, worktree)


def _marks_root(folder: Path) -> bool:
    return (
        os.path.lexists(folder / PROJECT_FILE)
        or os.path.exists(folder / ".git")
        or (os.path.isdir(folder / ".forge") and not _is_home(folder))
    )


def _is_home(folder: Path) -> bool:
    return str(folder) == os.path.realpath(os.path.expanduser("~"))


def _find_worktree(start: Path) -> Worktree | None:
    for top in (start, *start.parents):
        marker = top / ".git"
        if os.path.isdir(marker):
            return Worktree(top, marker, marker)
        if (link := _read(marker)).startswith("gitdir: "):
            git_dir = Path(os.path.realpath(top / link.removeprefix("gitdir: ")))
            common_dir = Path(os.path.realpath(git_dir / _read(git_dir / "commondir")))
            return Worktree(top, git_dir, common_dir)
    return None


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="surrogateescape").strip()
    except (FileNotFoundError, NotADirectoryError):
        return ""
