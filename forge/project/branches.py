"""Asks git which branches are finished, so that their changes can be closed."""

import re
from typing import NamedTuple

from forge.core.context import Context
from forge.core.errors import InputError
from forge.project.git import Worktree, git


class Branches(NamedTuple):
    """What one clone knows about the branches of its repository."""

    #: The branches that exist here or on a remote.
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
        if ref in unmerged or (commit in trunk and _is_unstarted(worktree, ref, context)):
            in_use.add(name)
    reflogs = "\n".join(git(context, each.top, "reflog", "--format=%gs") for each in checkouts)
    moves = re.findall(r"(?m)^checkout: moving from (\S+) to \S+$", reflogs)
    existing = {name for name, _ in refs.values()}
    return Branches(existing, existing - in_use, set(moves))


def _refs(worktree: Worktree, context: Context, *options: str) -> dict[str, tuple[str, str]]:
    """Return the name and the commit of each local and remote branch, by its full ref."""
    arguments = "for-each-ref", "--format=%(refname) %(objectname)", *options
    listing = git(context, worktree.top, *arguments, "refs/heads", "refs/remotes")
    rows = (line.split() for line in listing.splitlines())
    return {ref: (re.sub(r"^refs/(heads|remotes/[^/]+)/", "", ref), commit) for ref, commit in rows}


def _is_unstarted(worktree: Worktree, ref: str, context: Context) -> bool:
    """Return whether a local branch has had no commit yet. It only looks merged then."""
    if not ref.startswith("refs/heads/"):
        return False
    return len(git(context, worktree.top, "reflog", "--format=%h", ref, "--").split()) < 2
