"""Works out what recording would add, without writing anything."""

from collections.abc import Collection, Sequence

from forge.budget.budgets import Request
from forge.budget.decision import Decision
from forge.budget.faults import storage_faults
from forge.budget.totals import ScopeTotals
from forge.budget.workspace import Workspace
from forge.core import events
from forge.core.entries import Entry
from forge.core.events import Event
from forge.core.spend import Counted
from forge.core.verdict import Judgement
from forge.store.projection import Projection


class DryRun:
    """Takes one batch of entries after another, and remembers what each would have stored."""

    def __init__(self, workspace: Workspace, request: Request) -> None:
        self._workspace, self._now = workspace, workspace.context.now()
        self._unwritten = Projection()
        with storage_faults():
            self._totals = ScopeTotals(
                workspace.store, request.policy(workspace), request.subject(), self._now
            )

    def record(self, entries: Sequence[Entry]) -> tuple[Judgement, list[Event]]:
        """Return the verdict that recording the entries would give, and the new records."""
        decision = Decision(self, self._totals, self._now)
        with storage_faults():
            decision.record(entries, self._workspace.price)
        records = [draft for draft in decision.drafts if draft["event"] == events.RECORD]
        for draft in records:
            self._unwritten.apply({"actor": "", **draft}, self._now)
        return self._totals.judgement(), records

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        """Return what the store and the earlier batches together have counted under each key."""
        found = self._workspace.store.seen(keys)
        for key, unwritten in self._unwritten.counted(keys).items():
            found[key] = found[key].plus(unwritten) if key in found else unwritten
        return found
