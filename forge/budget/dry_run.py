"""Works out what recording would add, without writing anything."""

from collections.abc import Collection, Sequence

from forge.budget.budgets import Budgets, Request
from forge.budget.decision import Decision
from forge.budget.faults import storage_faults
from forge.budget.outcome import Outcome, combined
from forge.budget.totals import ScopeTotals
from forge.budget.workspace import Workspace
from forge.core import events
from forge.core.entries import Entry
from forge.core.events import Event
from forge.core.spend import Counted
from forge.store.projection import Projection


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
        judgement = combined(self._change, [trial.totals.judgement() for trial in trials])
        return Outcome(judgement, events=records[0])


class _Trial:
    """One budget, together with the records that it would have gained."""

    def __init__(self, workspace: Workspace, request: Request) -> None:
        self._workspace, self._now = workspace, workspace.context.now()
        self._unwritten = Projection()
        policy = request.policy(workspace)
        self.totals = ScopeTotals(workspace.store, policy, request.subject(), self._now)

    def record(self, entries: Sequence[Entry]) -> list[Event]:
        """Add the entries to the totals, and return the records that they would give."""
        decision = Decision(self, self.totals, self._now)
        decision.record(entries, self._workspace.price)
        records = [draft for draft in decision.drafts if draft["event"] == events.RECORD]
        for draft in records:
            self._unwritten.apply({"actor": "", **draft}, self._now)
        return records

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        """Return what the store and the earlier batches together have counted under each key."""
        found = self._workspace.store.seen(keys)
        for key, unwritten in self._unwritten.counted(keys).items():
            found[key] = found[key].plus(unwritten) if key in found else unwritten
        return found
