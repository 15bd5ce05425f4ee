"""Tells a person who is steering a change what else bears on its agent."""

from collections.abc import Collection

from forge.budget.workspace import Workspace
from forge.core import clock
from forge.core.text import shown
from forge.policy.config import load_config
from forge.policy.layers import Policy, resolve
from forge.reports.status import recent_sessions


def note_stopped_sessions(workspace: Workspace, change: str) -> None:
    for line in recent_sessions(workspace.store, workspace.config, clock.now(), change):
        for each in line.standings:
            if each.status == "exceeded":
                workspace.note(
                    f"session {shown(line.name)} is still over budget: {each}. Start a new "
                    f"session, or raise {each.limit.key} under {each.limit.source}"
                )


def note_other_worktrees(workspace: Workspace, changes: Collection[str]) -> None:
    """A branch's agent obeys the policy files of the worktree that it works in."""
    for branch, other in workspace.project.other_checkouts().items():
        if branch in changes:
            there = resolve(load_config(other.policy_roots), branch, {}, clock.now())
            if _amounts(there) != _amounts(workspace.policy(branch)):
                workspace.note(
                    f"{shown(branch)} is checked out in {other.root}, whose own policy files give "
                    "it other ceilings. To see or change those, run this there"
                )


def _amounts(policy: Policy) -> list[tuple[str, str, int]]:
    return [limit[:3] for limit in policy.limits]
