"""Warns when a session is still over budget, or another worktree gives a change other ceilings."""

from collections.abc import Collection
from contextlib import suppress

from forge.budget import checking
from forge.budget.budgets import Budgets, Request
from forge.budget.workspace import Workspace, project_config
from forge.core import wording
from forge.core.errors import ForgeError
from forge.core.measures import Measure
from forge.core.scopes import SESSION, Scope
from forge.core.text import shown
from forge.policy.layers import Policy, resolve


def note_stopped_session(budgets: Budgets, request: Request) -> None:
    """Add a note if the change's latest session is over its own ceiling."""
    if not any(workspace.config.table(SESSION.table) for workspace in budgets.all):
        return
    with suppress(ForgeError, OSError):  # This is only a hint beside a result that stands.
        session = latest_session(budgets.main, request.change)
        if not session:
            return
        judgement = checking.check(budgets, request._replace(session=session))
        stopped = tuple(
            each for each in judgement.having("exceeded") if each.limit.scope is SESSION
        )
        for each in stopped:
            budgets.context.note(
                f"session {shown(session)} is still over budget: {each}. Start a new "
                f"session, or raise {each.limit.measure.key} under {each.limit.source}"
            )
        for remedy in wording.remedies(judgement._replace(standings=stopped)):
            budgets.context.note(remedy)


def latest_session(workspace: Workspace, change: str) -> str | None:
    """Return the session that last spent on a change. The personal budget spans all changes."""
    return workspace.store.latest_session(None if workspace.config.personal else change)


def note_other_worktrees(workspace: Workspace, changes: Collection[str]) -> None:
    """Add a note for each change that has other ceilings in the worktree that holds it.

    An agent obeys the policy files of the worktree that it works in.
    """
    for branch, other in workspace.project.other_checkouts(workspace.context).items():
        if branch in changes:
            there = resolve(project_config(other, workspace.context), branch, {}, workspace.context)
            if _amounts(there) != _amounts(workspace.policy(branch)):
                workspace.context.note(
                    f"{shown(branch)} is checked out in {other.root}, whose own policy files give "
                    "it other ceilings. To see or change those, run this there"
                )


def _amounts(policy: Policy) -> list[tuple[Scope, Measure, int]]:
    return [(limit.scope, limit.measure, limit.amount) for limit in policy.limits]
