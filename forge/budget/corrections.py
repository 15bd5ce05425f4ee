"""Resets or closes a change, and voids one event. Each adds an event, and none removes one."""

from forge.budget import delivery
from forge.budget.budgets import Budgets
from forge.budget.faults import storage_faults
from forge.budget.renames import follow_renames
from forge.budget.workspace import Workspace
from forge.core import events, keys
from forge.core.entries import labels
from forge.core.errors import DamagedLedgerError, InputError
from forge.core.events import Event, EventFilter
from forge.core.responses import Usage
from forge.core.spend import Ledger, Spend
from forge.core.text import shown
from forge.policy.config import refuse
from forge.timeline.outlet import Outlet

# These are copied to the void, so that a plain sum is right for every grouping.
_ATTRIBUTION = (
    "project",
    "actor",
    "spent_at",
    "session",
    "model",
    "tool",
    "host",
    "agent",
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
    """Set a change's ledger to zero. Return what it held, or None if it was damaged.

    Closing is a reset with a mark, so that an older version of Forge understands it too.
    """
    workspace = budgets.main
    with Outlet(workspace.context) as outlet:
        deliver_waiting_spend(budgets, outlet)
        follow_renames(workspace, change, outlet)
        with workspace.writing(outlet) as writer:
            try:
                ledger, damaged = writer.transaction.totals(change).ledger, False
            except DamagedLedgerError:
                ledger, damaged = Ledger(), True
            event = events.draft(events.RESET, change) | ({"closed": True} if close else {})
            event |= events.total_fields(Spend(), ledger.resets + 1) | labels(
                actor=actor, note=note
            )
            event |= {f"cleared_{name}": amount for name, amount in ledger.spend._asdict().items()}
            writer.append([*events.adoption(change, ledger), event])
    return None if damaged else ledger.spend


def void(budgets: Budgets, event_id: str, reason: str, actor: str | None) -> Event:
    """Undo one record or grant in every budget that has it, and return the first new event.

    If this is cut short between two budgets, running it again finishes the job.
    """
    undone, is_known = [], False
    with Outlet(budgets.context) as outlet:
        deliver_waiting_spend(budgets, outlet)
        fields = labels(voids=event_id, reason=reason, voided_by=actor or budgets.main.actor)
        for workspace in budgets.all:
            with storage_faults():
                original = next(workspace.store.events(EventFilter(id=event_id)), None)
            if original:
                is_known = True
                undone += _undo(workspace, original, fields, outlet)
    if not is_known:
        raise InputError(f"no event has the id {shown(event_id)}. Find ids with: forge timeline")
    if not undone:
        raise InputError(f"{event_id} is already voided, so there is nothing to do")
    return undone[0]


def deliver_waiting_spend(budgets: Budgets, outlet: Outlet) -> None:
    """Empty the outboxes first, because a correction must come after the spend that it corrects."""
    refuse(budgets.main.store_problems)
    for workspace in reversed(budgets.all):
        delivery.deliver(workspace, outlet)


def _undo(workspace: Workspace, original: Event, fields: Event, outlet: Outlet) -> list[Event]:
    event_id, change, kind = original["id"], original["change"], original["event"]
    if kind not in (events.RECORD, events.GRANT):
        raise InputError(
            f"{event_id} is a {kind}, and only a budget.record or a grant can be voided"
        )
    with workspace.writing(outlet) as writer:
        ledger = writer.transaction.totals(change).ledger
        if writer.transaction.seen([keys.void_key(event_id)]):
            return writer.append([])
        event = _refund(original, ledger) if kind == events.RECORD else _revocation(original)
        return writer.append([*events.adoption(change, ledger), event | fields])[-1:]


def _refund(original: Event, ledger: Ledger) -> Event:
    change, refund = original["change"], events.spend_of(original).negated()
    # A reset has taken the record off the ledger already, but not out of any other total.
    is_cleared = original.get("total_resets") != ledger.resets
    total = ledger.spend if is_cleared else ledger.spend.plus(refund)
    if min(total) < 0:
        raise InputError(
            f"{original['id']} holds more than the ledger of {shown(change)} does, so it cannot be "
            "refunded. If it stops an agent, use: forge budget grant"
        )
    event = events.draft(events.VOID, change)
    event |= refund.amount_fields() | events.total_fields(total, ledger.resets)
    event |= {name: original[name] for name in _ATTRIBUTION if name in original}
    return event | {kind: -original[kind] for kind in Usage._fields if kind in original}


def _revocation(grant: Event) -> Event:
    event = events.draft(events.REVOKE, grant["change"]) | {"granted_at": grant["timestamp"]}
    return event | {name: grant[name] for name in _OF_GRANT if name in grant}
