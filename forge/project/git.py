"""Reads what Forge needs to know from git's own files, because starting git is slow."""

import os
from pathlib import Path
from typing import NamedTuple

from forge.core.context import Context


class Worktree(NamedTuple):
    """One checkout of a git repository."""

    top: Path
    git_dir: Path
    #: The git folder that all worktrees of the repository share.
    common_dir: Path

    @property
    def main_top(self) -> Path:
        """The top folder of the repository's main worktree."""
        if self.common_dir == self.git_dir:
            return self.top
        # A bare repository has no main worktree, so its own folder stands in.
        return self.common_dir.parent if self.common_dir.name == ".git" else self.common_dir

    def branch(self, context: Context) -> str | None:
        """Return the branch that is checked out or being rebased, or None if there is none."""
        head = _read(self.git_dir / "HEAD")
        if head == "ref: refs/heads/.invalid":  # This is the reftable format, which only git reads.
            head = "ref: " + git(context, self.top, "symbolic-ref", "--quiet", "HEAD")
        if head.startswith("ref: refs/heads/"):
            return head.removeprefix("ref: refs/heads/")
        for name in ("rebase-merge/head-name", "rebase-apply/head-name"):
            reference = _read(self.git_dir / name)
            if reference.startswith("refs/heads/"):
                return reference.removeprefix("refs/heads/")
        return None

    def others(self) -> list["Worktree"]:
        """Return the repository's other worktrees."""
        links = self.common_dir.glob("worktrees/*/gitdir")
        tops = [self.main_top, *((link.parent / _read(link)).parent for link in links)]
        found = (find_worktree(top) for top in tops if os.path.exists(top / ".git"))
        return [other for other in found if other and other.git_dir != self.git_dir]

    def default_branch(self, context: Context) -> str:
        """Return the branch into which other branches are usually merged."""
        remote = git(context, self.top, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD")
        if remote:
            return remote.removeprefix("refs/remotes/origin/")
        listing = git(context, self.top, "for-each-ref", "--format=%(refname:short)", "refs/heads")
        branches = listing.split()
        usual = [name for name in ("main", "master", "trunk", "develop") if name in branches]
        only_branch = self.branch(context) if len(branches) < 2 else None
        return usual[0] if usual else only_branch or "main"


def find_worktree(start: Path) -> Worktree | None:
    """Return the worktree that holds a folder, or None outside git."""
    for top in (start, *start.parents):
        marker = top / ".git"
        if os.path.isdir(marker):
            return Worktree(top, marker, marker)
        link = _read(marker)
        if link.startswith("gitdir: "):
            git_dir = Path(os.path.realpath(top / link.removeprefix("gitdir: ")))
            common_dir = Path(os.path.realpath(git_dir / _read(git_dir / "commondir")))
            return Worktree(top, git_dir, common_dir)
    return None


def git(context: Context, folder: Path, *arguments: str) -> str:
    """Return what git prints, or nothing if it fails or is not installed."""
    import subprocess

    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=context.env, capture_output=True, timeout=3
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(done.stdout).strip() if done.returncode == 0 else ""


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="surrogateescape").strip()
    except (FileNotFoundError, NotADirectoryError):
        return ""
