"""Works out what recording would add, without writing anything."""

from collections.abc import Sequence

from forge.budget.budgets import Budgets, Request
from forge.budget.decision import Decision
from forge.budget.faults import storage_faults
from forge.budget.outcome import Outcome, combined
from forge.budget.totals import ScopeTotals
from forge.budget.workspace import Workspace
from forge.core import events
from forge.core.entries import Entry
from forge.core.events import Event
from forge.core.holds import Hold
from forge.store.base import Reader
from forge.store.tables import COUNTED, Rows, Select
from forge.store.totals import add_up


class DryRun:
    """Takes one batch of entries after another, and remembers what each would have stored."""

    def __init__(self, budgets: Budgets, request: Request) -> None:
        self._change = request.change
        with storage_faults():
            self._trials = {workspace: _Trial(workspace, request) for workspace in budgets.all}

    def record(self, budgets: Budgets, entries: Sequence[Entry]) -> Outcome:
        """Return the outcome of recording the entries in some or all of the budgets."""
        trials = [self._trials[workspace] for workspace in budgets.all]
        with storage_faults():
            records = [trial.record(entries) for trial in trials]
        judgement = combined(self._change, [trial.spent.judgement() for trial in trials])
        return Outcome(judgement, events=records[0])


class _Trial(Reader):
    """One budget, together with the records that it would have gained."""

    def __init__(self, workspace: Workspace, request: Request) -> None:
        self._workspace, self._now = workspace, workspace.context.now()
        #: What the earlier batches would have counted under each key.
        self._unwritten: Rows = {}
        policy = request.policy(workspace)
        self.spent = ScopeTotals(workspace.store, policy, request.subject(), self._now)

    def record(self, entries: Sequence[Entry]) -> list[Event]:
        """Add the entries to the totals, and return the records that they would give."""
        decision = Decision(self, self.spent, self._now)
        decision.record(entries, self._workspace.price)
        records = [draft for draft in decision.drafts if draft["event"] == events.RECORD]
        stamped = ({"timestamp": draft["spent_at"], **draft} for draft in records)
        COUNTED.merge(self._unwritten, add_up(stamped, self._now)[COUNTED.name])
        return records

    def select(self, *selects: Select) -> list[Rows]:
        """Return the store's rows, together with what the earlier batches would have counted."""
        found = self._workspace.store.select(*selects)
        for select, rows in zip(selects, found, strict=True):
            if select.table is COUNTED:
                COUNTED.merge(rows, select.within(self._unwritten))
        return found

    def holds(self) -> list[Hold]:
        """Return the store's holds."""
        return self._workspace.store.holds()

    def forgotten_before(self) -> str:
        """Return the time before which the store may not know what it has counted."""
        return self._workspace.store.forgotten_before()
