"""Judges budgets without taking a lock or writing anything, as they are or as they would be."""

from collections.abc import Sequence

from forge.budget.budgets import Budgets, OpenBudget, Request
from forge.budget.decision import decide, read_totals, record_together
from forge.budget.outbox import on_its_way
from forge.budget.record import Fault, Outcome, combined
from forge.budget.renames import spend_to_follow
from forge.budget.totals import ScopeTotals
from forge.core import events
from forge.core.entries import Entry
from forge.core.errors import InputError, PolicyError, StoreError, storage_faults
from forge.core.events import Event
from forge.core.spend import StoredHold
from forge.core.text import counted
from forge.core.verdict import Judgement
from forge.policy.config import refuse
from forge.store.base import Reader
from forge.store.tables import COUNTED, Rows, Select, merge_selected
from forge.store.totals import add_up


def check(budgets: Budgets, request: Request) -> Judgement:
    """Return where the budgets stand, or raise an error if one of them cannot be checked."""
    return try_check(budgets, request).or_raise().judgement


def try_check(budgets: Budgets, request: Request) -> Outcome:
    """Return where the budgets stand. A fault in one does not keep the other from being judged."""
    judgements, faults = [], []
    for budget in budgets.all:
        try:
            with storage_faults():
                totals = current_totals(budgets, budget, request)
                judgements.append(totals.explained())
        except (PolicyError, StoreError) as error:
            faults.append(Fault(budget, error))
            continue
        is_unjudged = budget.config.limits_changes and not judgements[-1].standings
        is_explained = totals.ceilings and request.session
        if is_unjudged and totals.ledger.status == "exceeded" and not is_explained:
            budget.context.note(_forgotten_ceiling(has_limits=bool(totals.ceilings)))
    return Outcome(combined(request.change, judgements), faults)


def current_totals(budgets: Budgets, budget: OpenBudget, request: Request) -> ScopeTotals:
    """Return one budget's totals, including spend that is still on its way to the store."""
    refuse(request.policy(budget).problems)
    return _Preview(budgets, budget, request).spent


class DryRun:
    """Takes one batch of entries after another, and remembers what each would have stored."""

    def __init__(self, budgets: Budgets, request: Request) -> None:
        self._request = request
        with storage_faults():
            self._previews = {each: _Preview(budgets, each, request) for each in budgets.all}

    def record(self, budgets: Budgets, request: Request, entries: Sequence[Entry]) -> Outcome:
        """Return the outcome of recording the entries in some or all of the budgets."""
        previews = [self._previews[budget] for budget in budgets.all]
        with storage_faults():
            records = [each.record(request, entries) for each in previews]
        judgements = [each.spent.judgement() for each in previews]
        return Outcome(combined(self._request.change, judgements), events=records[0])


class _Preview(Reader):
    """One budget as it will be after its next write, and after any further records."""

    def __init__(self, budgets: Budgets, budget: OpenBudget, request: Request) -> None:
        self._budget, self._request, self._now = budget, request, budget.context.now()
        #: What the records that are not stored have counted under each key, and their ids.
        self._unwritten: Rows = {}
        self._pending_ids: set[str] = set()
        # These are read first. One that is delivered in between is then known to be stored.
        waiting = list(on_its_way(budget, budgets))
        self.spent = read_totals(budget, budget.store, request, self._now)
        followed = spend_to_follow(budget, request.change)
        self.spent.add(
            followed, {"change": request.change}, spent_at=""
        )  # Periods have it already.
        for own_request, entries in waiting:
            self._take_waiting(own_request, entries)
        if waiting and budget.shared_url:
            writes = len({entries[0].id for _, entries in waiting if entries})
            budget.context.note(
                f"these figures include {counted(writes, 'write')} that PostgreSQL has not "
                "received yet. The next write delivers that spend"
            )

    def record(self, request: Request, entries: Sequence[Entry]) -> list[Event]:
        """Add entries to the totals, and return the records that they would give."""
        is_own = request == self._request
        totals = self.spent if is_own else None
        decision = decide(self._budget, self, request, entries, self._now, totals)
        record_together([decision], entries)
        records = [draft for draft in decision.drafts if draft["event"] == events.RECORD]
        for draft in () if is_own else records:
            self.spent.add(events.spend_of(draft), draft, draft["spent_at"])
        stamped = ({"timestamp": draft["spent_at"], **draft} for draft in records)
        COUNTED.merge(self._unwritten, add_up(stamped, self._now)[COUNTED.name])
        return records

    def select(self, *selects: Select) -> list[Rows]:
        """Return the store's rows, together with what the unstored records have counted."""
        found = self._budget.store.select(*selects)
        merge_selected(selects, found, {COUNTED.name: self._unwritten})
        return found

    def holds(self) -> list[StoredHold]:
        """Return the store's holds."""
        return self._budget.store.holds()

    def forgotten_before(self) -> str:
        """Return the time before which the store may not know what it has counted."""
        return self._budget.store.forgotten_before()

    def _take_waiting(self, request: Request, entries: Sequence[Entry]) -> None:
        # A write may wait in two outboxes, and two tries at one call may each have left one.
        fresh = [entry for entry in entries if entry.id not in self._pending_ids]
        self._pending_ids.update(entry.id for entry in fresh)
        try:
            self.record(request, fresh)
        except InputError:  # Delivery will refuse it too, and say so.
            return


def _forgotten_ceiling(*, has_limits: bool) -> str:
    if has_limits:
        return (
            "the last record crossed a ceiling, perhaps its session's. To judge one, give --session"
        )
    return (
        "no ceiling is in force, but the last record crossed one. Flags are not remembered, so "
        "repeat the --max-* flag, or put the ceiling in forge.toml"
    )
