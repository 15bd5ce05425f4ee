"""Finds a repository's main checkout as hosts do, which is not always as Forge does."""

from pathlib import Path

from forge.project.git import Worktree, find_worktree


def main_checkout(worktree: Worktree) -> Path:
    """Return the checkout that holds the shared git folder, or else this worktree's own top."""
    holder = find_worktree(worktree.common_dir.parent)
    if holder and holder.git_dir == worktree.common_dir and holder.top == holder.git_dir.parent:
        return holder.top
    return worktree.top
