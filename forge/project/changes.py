"""Decides which change a call belongs to. Commands, the API and hooks all ask here."""

import os
from pathlib import Path

from forge.core.context import Context
from forge.core.entries import checked_change
from forge.core.errors import InputError
from forge.project.git import find_worktree
from forge.project.roots import Project

#: The change that hooks bill outside git, because a hook must never fail for lack of a name.
DEFAULT_CHANGE = "default"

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


def current_change(
    project: Project, context: Context, given: str | None, given_as: str = "--change"
) -> str:
    """Return the change that a command names, or else the one that it is run in."""
    if given is not None:
        return checked_change(given, given_as)
    change = find_change(project, context)
    if change is None:
        raise InputError(
            f"no git branch names the change here, so give {given_as} or set FORGE_CHANGE"
        )
    return change


def find_change(project: Project, context: Context, last_change: str | None = None) -> str | None:
    """Return the change that the environment or git names, or None outside git.

    `last_change` is the one that a session was on before. It stands in on a detached HEAD.
    """
    if named := context.env.get("FORGE_CHANGE"):
        return checked_change(named, "FORGE_CHANGE")
    worktree = project.worktree
    if context.env.get("FORGE_ROOT"):  # It may point away from the repository being worked on.
        here = find_worktree(Path(context.folder)) if context.folder else None
        if here and not (worktree and here.superproject() == worktree):
            worktree = here
        if not worktree:
            return last_change
    if not worktree:
        return None
    branch = worktree.branch(context) or _ci_branch(context) or last_change or "detached"
    return checked_change(branch, "the branch name")


def is_branch(project: Project, change: str, context: Context) -> bool:
    """Return whether a change is named after a branch of the project's repository."""
    worktree = project.worktree
    if not worktree:
        return False
    if change in (worktree.branch(context), _ci_branch(context)):
        return True
    return ".." not in change and os.path.isfile(f"{worktree.common_dir}/refs/heads/{change}")


def _ci_branch(context: Context) -> str:
    named = next(filter(None, map(context.env.get, _CI_BRANCH_VARIABLES)), "")
    return named.removeprefix("refs/heads/")
