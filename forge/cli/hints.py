"""Warns when a session is still over budget, or another worktree gives a change other ceilings."""

from collections.abc import Collection
from contextlib import suppress

from forge.budget.budgets import Budgets, OpenBudget, Request
from forge.budget.check import check
from forge.budget.opening import project_config
from forge.core import wording
from forge.core.errors import ForgeError
from forge.core.scopes import SESSION, Scope
from forge.core.spend import Measure
from forge.core.text import shown
from forge.policy.layers import Policy, resolve


def note_stopped_session(budgets: Budgets, request: Request) -> None:
    """Add a note if the change's latest session is over its own ceiling."""
    if not any(budget.config.table(SESSION.table) for budget in budgets.all):
        return
    with suppress(ForgeError, OSError):  # This is only a hint beside a result that stands.
        session = latest_session(budgets.main, request.change)
        if not session:
            return
        judgement = check(budgets, request._replace(session=session))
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


def latest_session(budget: OpenBudget, change: str) -> str | None:
    """Return the session that last spent on a change. The personal budget spans all changes."""
    return budget.store.latest_session(None if budget.config.spans_projects else change)


def note_other_worktrees(budget: OpenBudget, changes: Collection[str]) -> None:
    """Add a note for each change that has other ceilings in the worktree that holds it.

    An agent obeys the policy files of the worktree that it works in.
    """
    for branch, other in budget.project.other_checkouts(budget.context).items():
        if branch in changes:
            there = resolve(project_config(other, budget.context), branch, {}, budget.context)
            if _amounts(there) != _amounts(budget.policy(branch)):
                budget.context.note(
                    f"{shown(branch)} is checked out in {other.root}, whose own policy files give "
                    "it other ceilings. To see or change those, run this there"
                )


def _amounts(policy: Policy) -> list[tuple[Scope, Measure, int]]:
    return [(limit.scope, limit.measure, limit.amount) for limit in policy.limits]
