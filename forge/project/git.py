"""Reads what Forge needs to know from git's own files, because starting git is slow."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from forge import files
from forge.core import system
from forge.core.context import Context
from forge.core.errors import StoreError
from forge.core.names import path_of
from forge.core.text import shell_word

if TYPE_CHECKING:
    from subprocess import CompletedProcess

_GIT_SECONDS = 8
#: A hook that is short of time still gives git this long.
_LEAST_GIT_SECONDS = 0.3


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
        if self.common_dir.name == ".git":
            return self.common_dir.parent
        # A submodule's config names its main worktree. With `--separate-git-dir`, Forge notes it.
        named = re.search(
            r'(?m)^\s*worktree\s*=\s*"?(.+?)"?\s*$', _read(self.common_dir / "config")
        )
        relative = named[1] if named else _read(path_of(self.forge_dir, "main-worktree"))
        top = Path(os.path.realpath(self.common_dir / relative))
        # A bare repository has no main worktree, so its own folder stands in.
        return top if os.path.isfile(top / ".git") else self.common_dir

    @property
    def problem(self) -> str | None:
        """What to tell the person if the repository is no longer where this worktree says."""
        if os.path.isdir(self.git_dir):
            return None
        return (
            f"{self.top / '.git'} leads to no git repository, so the budget of this worktree "
            "cannot be found. If the repository has been moved, go to its new place and run: "
            f"git worktree repair {shell_word(str(self.top))}"
        )

    @property
    def forge_dir(self) -> Path:
        """The folder inside git's own in which Forge keeps what must survive a cleaning."""
        return path_of(self.common_dir, "forge-budget")

    def note_if_main(self) -> None:
        """Leave a note of this worktree's place, if it is a main one that git cannot find again."""
        note = path_of(self.forge_dir, "main-worktree")
        is_separate = self.git_dir == self.common_dir != path_of(self.top, ".git")
        if is_separate and _read(note) != str(self.top):
            with suppress(OSError):
                files.replace(note, os.fsencode(self.top), sync=False)

    def superproject(self) -> "Worktree | None":
        """Return the worktree of which this repository is a submodule, if it is one."""
        top = self.main_top
        outer = find_worktree(top.parent) if top != top.parent else None
        if not outer:
            return None
        modules = outer.top / ".gitmodules"  # The repository supplies it, so it may be anything.
        text = _read(modules) if modules.is_file() and not modules.is_symlink() else ""
        paths = [each.strip().strip('"') for each in re.findall(r"(?m)^[ \t]*path *=(.*)", text)]
        return outer if top.relative_to(outer.top).as_posix() in paths else None

    def position(self) -> str:
        """Return a text that changes whenever git checks out, merges, resets or stashes here."""
        logs = (path_of(self.git_dir, "logs/HEAD"), path_of(self.common_dir, "logs/refs/stash"))
        reftable = _read(path_of(self.git_dir, "reftable/tables.list"))
        return (
            f"{_read(path_of(self.git_dir, 'HEAD'))} {[*map(files.file_version, logs)]} {reftable}"
        )

    def branch(self, context: Context) -> str | None:
        """Return the branch that is checked out, or being rebased or bisected, if there is one."""
        head = _read(path_of(self.git_dir, "HEAD"))
        if head == "ref: refs/heads/.invalid":  # This is the reftable format, which only git reads.
            head = "ref: " + git(context, self.top, "symbolic-ref", "--quiet", "HEAD")
        if head.startswith("ref: refs/heads/"):
            return head.removeprefix("ref: refs/heads/")
        for name in ("rebase-merge/head-name", "rebase-apply/head-name"):
            reference = _read(self.git_dir / name)
            if reference.startswith("refs/heads/"):
                return reference.removeprefix("refs/heads/")
        bisected = _read(self.git_dir / "BISECT_START")
        return bisected if bisected and not re.fullmatch("[0-9a-f]{40,}", bisected) else None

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
    for top, marker in _git_markers(start):
        if not os.access(marker, os.F_OK):
            continue
        if os.path.isdir(marker):
            return Worktree(top, marker, marker)
        link = _read(marker)
        if link.startswith("gitdir: "):
            git_dir = Path(os.path.realpath(top / link.removeprefix("gitdir: ")))
            common_dir = _common_dir(git_dir)
            if os.path.isfile(f"{common_dir}/HEAD") and os.path.isdir(f"{common_dir}/objects"):
                return Worktree(top, git_dir, common_dir)
            # The file itself stands in for git's folder, because nothing can be made inside it.
            return Worktree(top, marker, marker)
    return None


@lru_cache(maxsize=64)
def _git_markers(start: Path) -> list[tuple[Path, Path]]:
    return [(top, top / ".git") for top in (start, *start.parents)]


def _common_dir(git_dir: Path) -> Path:
    named = _read(git_dir / "commondir")
    if named in ("", "../.."):  # These are what git writes, and they need no look at the disk.
        return git_dir.parent.parent if named else git_dir
    return Path(os.path.realpath(git_dir / named))


def git(context: Context, folder: Path, *arguments: str) -> str:
    """Return what git prints, or nothing if it fails or is not installed."""
    return os.fsdecode(git_bytes(context, folder, *arguments) or b"").strip()


def git_bytes(context: Context, folder: Path, *arguments: str, given: bytes = b"") -> bytes | None:
    """Run git with `given` as its input. Return its output, or None if it fails."""
    done = _run_git(context, folder, arguments, given)
    return done.stdout if done and done.returncode == 0 else None


def git_refusal(context: Context, folder: Path) -> str | None:
    """Return git's own words, on one line, if it refuses to read the repository at a folder."""
    done = _run_git(context, folder, ("rev-parse", "--git-dir"), b"")
    if not (done and done.returncode):
        return None
    return " ".join(os.fsdecode(done.stderr).removeprefix("fatal: ").split())


def _run_git(
    context: Context, folder: Path, arguments: tuple[str, ...], given: bytes
) -> "CompletedProcess[bytes] | None":
    import subprocess

    try:
        return subprocess.run(
            [system.to_start("git", context.env), *arguments],
            cwd=folder,
            env=context.env,
            input=given,
            capture_output=True,
            timeout=max(_LEAST_GIT_SECONDS, context.seconds_left(_GIT_SECONDS)),
        )
    except OSError:
        return None
    except subprocess.TimeoutExpired:  # Going on without its answer could bill the wrong change.
        raise StoreError(f"git did not answer in time in {folder}. Try again") from None


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="surrogateescape").strip()
    except (FileNotFoundError, NotADirectoryError):
        return ""
