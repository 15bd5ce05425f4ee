"""Resets or closes a change, and voids one event. Each adds an event, and none removes one."""

from contextlib import suppress
from datetime import timedelta

from forge.budget import outbox
from forge.budget.budgets import Budgets, OpenBudget
from forge.budget.renames import follow_renames, later_adoption, refund_after_rename
from forge.core import clock, events
from forge.core.entries import labels
from forge.core.errors import DamagedLedgerError, InputError, StoreError, storage_faults
from forge.core.events import CLOSED, RECORD, Event, EventFilter
from forge.core.responses import Usage
from forge.core.spend import Ledger, Spend
from forge.core.text import shown
from forge.policy.config import refuse
from forge.project.branches import read_branches
from forge.timeline.publishing import Publisher

# These are copied to the void, so that a plain sum is right for every grouping.
_ATTRIBUTION = (
    "project",
    "root",
    "actor",
    "spent_at",
    "session",
    "model",
    "tool",
    "host",
    "agent",
    "billing",
    "starts",
    "price_estimated",
)
_OF_GRANT = (
    "scope",
    "window",
    "period",
    "granted_to",
    "measure",
    "limit",
    "base_limit",
    "raised_by",
)


def reset(
    budgets: Budgets, change: str, actor: str | None, note: str | None, *, close: bool = False
) -> Spend | None:
    """Set a change's ledger to zero. Return what it held, or None if it was damaged."""
    budget = budgets.main
    if budget.name == "local" and not budget.folder.readable().path.exists():
        with suppress(StoreError):
            if not budget.store.ledgers().readable and not budget.undelivered():
                return Spend()  # A command that changes nothing creates nothing.
    with Publisher(budget.context) as publisher:
        deliver_waiting_spend(budgets, publisher)
        follow_renames(budget, change, publisher)
        with budget.writing(publisher) as writer:
            try:
                ledger, damaged = writer.transaction.totals(change).ledger, False
            except DamagedLedgerError:
                ledger, damaged = Ledger(), True
            event = events.reset(change, ledger, close=close) | labels(actor=actor, note=note)
            writer.append([*events.adoption(change, ledger), event])
    return None if damaged else ledger.spend


def void(budgets: Budgets, event_id: str, reason: str, actor: str | None) -> Event:
    """Undo one record or grant in every budget that has it, and return the first new event.

    If this is cut short between two budgets, running it again finishes the job.
    """
    undone, is_known, original = [], False, None
    with Publisher(budgets.context) as publisher:
        deliver_waiting_spend(budgets, publisher)
        fields = labels(voids=event_id, reason=reason, voided_by=actor or budgets.main.actor)
        for budget in budgets.all:
            with storage_faults():
                original = next(budget.store.events(EventFilter(id=event_id)), None)
            # The organisation also shows its projects' events, which only they can void.
            if original and (budget.config.kind != "organisation" or "budget" in original):
                is_known = True
                undone += _undo(budget, original, fields, publisher)
    if not is_known and original:
        raise InputError(
            f"{event_id} belongs to the project {shown(original['project'])}. Void it there"
        )
    if not is_known:
        raise InputError(f"no event has the id {shown(event_id)}. Find ids with: forge timeline")
    if not undone:
        raise InputError(f"{event_id} is already voided, so there is nothing to do")
    return undone[0]


def deliver_waiting_spend(budgets: Budgets, publisher: Publisher) -> None:
    """Empty the outboxes first, because a correction must come after the spend that it corrects."""
    refuse(budgets.main.store_problems)
    for budget in reversed(budgets.all):
        outbox.deliver(budget, publisher)


def _undo(budget: OpenBudget, original: Event, fields: Event, publisher: Publisher) -> list[Event]:
    event_id, change, kind = original["id"], original["change"], original["event"]
    if kind not in (events.RECORD, events.GRANT):
        raise InputError(
            f"{event_id} is a {kind}, and only a budget.record or a grant can be voided"
        )
    with storage_faults():
        adoption = later_adoption(budget.store, original) if kind == events.RECORD else None
    with budget.writing(publisher) as writer:
        ledger = writer.transaction.totals(change).ledger
        if writer.transaction.seen([events.void_key(event_id)]):
            return writer.append([])
        event = _refund(original, ledger) if kind == events.RECORD else _revocation(original)
        drafts = [*events.adoption(change, ledger), event | fields]
        if adoption and (adoption["change"] != change or not budget.shared_url):
            drafts += refund_after_rename(writer.transaction, adoption, events.spend_of(event))
        return [each for each in writer.append(drafts) if "voids" in each]


def _refund(original: Event, ledger: Ledger) -> Event:
    change, refund = original["change"], events.spend_of(original).negated()
    # A reset has taken the record off the ledger already, but not out of any other total.
    is_cleared = original.get("total_resets") != ledger.resets
    total = ledger.spend if is_cleared else ledger.spend.plus(refund)
    if min(total) < 0:
        raise InputError(
            f"{original['id']} holds more than the ledger of {shown(change)} does, so it cannot be "
            "refunded. If it stops an agent, use: forge grant"
        )
    event = events.draft(events.VOID, change)
    event |= refund.amount_fields() | events.total_fields(total, ledger.resets)
    event |= {"cleared": True} if is_cleared else {}
    event |= {name: original[name] for name in _ATTRIBUTION if name in original}
    return event | {kind: -original[kind] for kind in Usage._fields if kind in original}


def _revocation(grant: Event) -> Event:
    event = events.draft(events.REVOKE, grant["change"]) | {"granted_at": grant["timestamp"]}
    return event | {name: grant[name] for name in _OF_GRANT if name in grant}


#: A branch that only a teammate has had may just not be pushed yet, so it gets this long.
_TEAMMATES_GRACE = timedelta(days=14)


def finished_changes(budget: OpenBudget) -> dict[str, str]:
    """Return each open change whose branch is finished, with "merged" or "deleted" beside it."""
    worktree, context = budget.project.worktree, budget.context
    if not worktree:
        raise InputError("--merged needs a git repository. Name one change with --change instead")
    branches, store = read_branches(worktree, context), budget.configured_store()
    were_branches, seen_here, active = set(), set(branches.once_checked_out), set()
    recently = clock.stamp(context.now() - _TEAMMATES_GRACE)
    with storage_faults():
        ledgers = store.ledgers().readable
        for event in store.events(EventFilter(kinds=(RECORD,))):
            if event.get("branch"):
                were_branches.add(event["change"])
            if event["timestamp"] > recently:
                active.add(event["change"])
        if budget.shared_url:
            own = budget.local_store.events(EventFilter(kinds=(RECORD,)))
            seen_here |= {event["change"] for event in own if event.get("branch")}
    gone = seen_here | (were_branches - active if budget.shared_url else were_branches)
    reasons = dict.fromkeys(gone - branches.existing, "deleted") | dict.fromkeys(
        branches.merged, "merged"
    )
    open_changes = [name for name, ledger in ledgers.items() if ledger.status != CLOSED]
    return {name: reasons[name] for name in sorted(open_changes) if name in reasons}
