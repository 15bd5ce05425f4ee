"""Asks git what has become of branches: which are finished, and which have been renamed."""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from forge.core import clock
from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.text import checksum, storable
from forge.project.git import Worktree, git

_RENAME = re.compile(r"(\d+) [-+]\d{4}\}?\tBranch: renamed refs/heads/(\S+) to refs/heads/(\S+)")
#: How a branch's reflog words a commit that was made on it, and a jump that leaves those behind.
_OWN_COMMIT = re.compile(r"(commit|cherry-pick|revert|am)\b|.*: Merge made by")
_JUMP = re.compile(r"(reset|branch): ")


class Rename(NamedTuple):
    """One `git branch -m`."""

    former: str
    #: The end of the second in which it happened.
    done_by: str
    #: An event id that is the same whenever this rename is read.
    id: str


class Branches(NamedTuple):
    """What one clone knows about the branches of its repository."""

    #: The branches that exist here or on a remote, also under the names that they used to have.
    existing: set[str]
    #: Those whose commits are all in the default branch, and that no worktree has checked out.
    merged: set[str]
    #: The branches that have ever been checked out here, as far as git remembers.
    once_checked_out: set[str]


def read_branches(worktree: Worktree, context: Context) -> Branches:
    """Return the state of every branch. If git cannot say, refuse, since all would seem gone."""
    default = worktree.default_branch(context)
    refs = _refs(worktree, context)
    targets = [ref for ref, (name, _) in refs.items() if name == default]
    if not targets:
        raise InputError(
            f"git knows no branch {default} here, so it cannot say what is merged. "
            "Fetch all branches first, with: git fetch origin '+refs/heads/*:refs/remotes/origin/*'"
        )
    unmerged = _refs(worktree, context, *(f"--no-merged={target}" for target in targets))
    trunk = set(git(context, worktree.top, "rev-list", "--first-parent", *targets).split())
    checkouts = [worktree, *worktree.others()]
    in_use = {default, *(each.branch(context) for each in checkouts)}
    for ref, (name, commit) in refs.items():
        local = f"refs/heads/{name}"
        if ref in unmerged:
            in_use.add(name)
        elif ref == local or local not in refs:
            # A branch with no commit of its own only looks merged.
            history = _history(worktree, ref, context) if ref == local else []
            is_from_remote = not history or history[-1].endswith(f"/{name}")
            if not (_has_own_commit(history) or (is_from_remote and commit not in trunk)):
                in_use.add(name)
    reflogs = "\n".join(git(context, each.top, "reflog", "--format=%gs") for each in checkouts)
    moves = re.findall(r"(?m)^checkout: moving from (\S+) to \S+$", reflogs)
    existing = {name for name, _ in refs.values()}
    former = {each.former for name in existing for each in renames_of(worktree, name, context)}
    return Branches(existing | former, existing - in_use, set(moves))


def renames_of(worktree: Worktree, branch: str, context: Context) -> list[Rename]:
    """Return the renames that led to a local branch's present name, oldest first."""
    log = ""
    if os.path.isdir(worktree.common_dir / "reftable"):  # Only git reads this format.
        arguments = "reflog", "--date=raw", "--format=%gd%x09%gs", f"refs/heads/{branch}", "--"
        log = "\n".join(reversed(git(context, worktree.top, *arguments).split("\n")))
    elif ".." not in branch:
        path = os.fsencode(worktree.common_dir) + f"/logs/refs/heads/{branch}".encode()
        with suppress(OSError), open(path, "rb") as file:
            log = file.read().decode(errors="surrogateescape")
    renames: list[Rename] = []
    for seconds, former, later in reversed(_RENAME.findall(log) if "renamed" in log else ()):
        if storable(later) != branch:  # The branch is a copy, and was given the other's log.
            break
        branch, done_by = storable(former), datetime.fromtimestamp(int(seconds) + 1, UTC)
        event_id = f"{int(seconds):012x}{checksum(f'{former} {later}')}"
        renames.insert(0, Rename(branch, clock.stamp(done_by), event_id))
    return renames


def _refs(worktree: Worktree, context: Context, *options: str) -> dict[str, tuple[str, str]]:
    """Return the name and the commit of each local and remote branch, by its full ref."""
    arguments = "for-each-ref", "--format=%(refname) %(objectname)", *options
    listing = git(context, worktree.top, *arguments, "refs/heads", "refs/remotes")
    rows = (line.split() for line in listing.splitlines())
    return {ref: (re.sub(r"^refs/(heads|remotes/[^/]+)/", "", ref), commit) for ref, commit in rows}


def _history(worktree: Worktree, ref: str, context: Context) -> list[str]:
    """Return what git remembers of a branch's moves, newest first."""
    return git(context, worktree.top, "reflog", "--format=%gs", ref, "--").splitlines()


def _has_own_commit(history: list[str]) -> bool:
    decisive = (line for line in history if _OWN_COMMIT.match(line) or _JUMP.match(line))
    return bool(_OWN_COMMIT.match(next(decisive, "")))
