"""Warns when a session is still over budget, or another worktree gives a change other ceilings."""

from collections.abc import Collection

from forge.budget.workspace import Workspace
from forge.core.measures import Measure
from forge.core.scopes import Scope
from forge.core.text import shown
from forge.policy.config import load_config
from forge.policy.layers import Policy, resolve
from forge.reports.status import recent_sessions


def note_stopped_sessions(workspace: Workspace, change: str) -> None:
    """Add a note for each recent session of a change that is still over budget."""
    for line in recent_sessions(workspace.store, workspace.config, workspace.context.now(), change):
        for each in line.standings:
            if each.status == "exceeded":
                workspace.context.note(
                    f"session {shown(line.name)} is still over budget: {each}. Start a new "
                    f"session, or raise {each.limit.measure.key} under {each.limit.source}"
                )


def note_other_worktrees(workspace: Workspace, changes: Collection[str]) -> None:
    """Add a note for each change that has other ceilings in the worktree that holds it.

    An agent obeys the policy files of the worktree that it works in.
    """
    for branch, other in workspace.project.other_checkouts(workspace.context).items():
        if branch in changes:
            there = resolve(load_config(other.policy_roots), branch, {}, workspace.context)
            if _amounts(there) != _amounts(workspace.policy(branch)):
                workspace.context.note(
                    f"{shown(branch)} is checked out in {other.root}, whose own policy files give "
                    "it other ceilings. To see or change those, run this there"
                )


def _amounts(policy: Policy) -> list[tuple[Scope, Measure, int]]:
    return [(limit.scope, limit.measure, limit.amount) for limit in policy.limits]
