"""Binds the budget's operations to one caller's project, change, ceilings and labels."""

from collections.abc import Mapping
from typing import NamedTuple

from forge.api.verdicts import Remaining, Verdict, remaining_of, verdict_of
from forge.budget import checking, recording, reserving
from forge.budget.budgets import Budgets, Request, open_budgets
from forge.budget.reserving import Held
from forge.core.context import Context
from forge.core.entries import Entry
from forge.policy.layers import Overrides
from forge.project.roots import Project, with_trusted_policy


class Account(NamedTuple):
    """Says whose budget a call uses. Its methods block on locks and disks."""

    project: Project
    change: str
    overrides: Overrides
    labels: dict[str, str]

    def open(self) -> Budgets:
        """Read the policy afresh, and return the budgets that apply."""
        context = Context.of_process()
        return open_budgets(with_trusted_policy(self.project, context), context)

    def request(self, labels: Mapping[str, str] | None = None) -> Request:
        """Return the request for this caller, or for the session and actor that `labels` name."""
        names = {**self.labels, **(labels or {})}
        return Request(self.change, self.overrides, names.get("session"), names.get("actor"))

    def check(self) -> Verdict:
        """Return where the budgets stand."""
        budgets = self.open()
        return verdict_of(checking.check(budgets, self.request()), budgets.context)

    def remaining(self) -> Remaining:
        """Return the room that the spend and the holds leave."""
        return remaining_of(reserving.standing_with_holds(self.open(), self.request()))

    def record(
        self, entry: Entry, ending: Held | None = None, budgets: Budgets | None = None
    ) -> Verdict:
        """Store spend, and end a hold in the same step. Pass `budgets` if they are already open."""
        budgets = budgets or self.open()
        entry = entry._replace(labels=self.labels | entry.labels)
        request = self.request(entry.labels)._replace(ends_hold=ending.id if ending else None)
        return verdict_of(recording.record(budgets, request, [entry]).judgement, budgets.context)
