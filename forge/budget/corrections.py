"""Resets a change, or voids one record. Both add an event, and neither removes one."""

from forge.budget.faults import storage_faults
from forge.budget.recording import deliver_waiting_spend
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

# Copied to the void, so that a plain sum is right for every grouping.
_ATTRIBUTION = ("actor", "spent_at", "session", "model", "tool", "host", "agent", "price_estimated")


def reset(workspace: Workspace, change: str, actor: str | None, note: str | None) -> Spend | None:
    """Set a change's ledger to zero. Return what it held, or None if it was damaged."""
    refuse(workspace.store_problems)
    deliver_waiting_spend(workspace, change)
    with Outlet(workspace.context) as outlet, workspace.writing(outlet) as writer:
        try:
            ledger, damaged = writer.transaction.totals(change).ledger, False
        except DamagedLedgerError:
            ledger, damaged = Ledger(), True
        spend = ledger.spend
        event = events.draft(events.RESET, change)
        event |= events.total_fields(Spend(), ledger.resets + 1) | labels(actor=actor, note=note)
        event |= {f"cleared_{name}": amount for name, amount in spend._asdict().items()}
        writer.append([*events.adoption(change, ledger), event])
    return None if damaged else spend


def void(workspace: Workspace, event_id: str, reason: str, actor: str | None) -> Event:
    """Undo one record, and return the event that does so."""
    store = workspace.configured_store()
    with storage_faults():
        original = next(store.events(EventFilter(id=event_id)), None)
    if original is None:
        raise InputError(f"no event has the id {shown(event_id)}. Find ids with: forge timeline")
    if original["event"] != events.RECORD:
        raise InputError(f"{event_id} is a {original['event']}; only a budget.record can be voided")
    change, refund = original["change"], events.spend_of(original).negated()
    deliver_waiting_spend(workspace, change)
    with Outlet(workspace.context) as outlet, workspace.writing(outlet) as writer:
        ledger = writer.transaction.totals(change).ledger
        if writer.transaction.seen([keys.void_key(event_id)]):
            raise InputError(f"{event_id} is already voided, so there is nothing to do")
        total = ledger.spend.plus(refund)
        if original.get("total_resets") != ledger.resets or min(total) < 0:
            raise InputError(
                f"{event_id} is from before the last reset of {shown(change)}, and only a later "
                "record can be voided. Its session, day and month still count it: if one of those "
                "blocks, raise that ceiling in forge.toml"
            )
        event = events.draft(events.VOID, change)
        event |= refund.amount_fields() | events.total_fields(total, ledger.resets)
        event |= {name: original[name] for name in _ATTRIBUTION if name in original}
        event |= {kind: -original[kind] for kind in Usage._fields if kind in original}
        event |= labels(voids=event_id, reason=reason, voided_by=actor or workspace.origin.actor)
        return writer.append([*events.adoption(change, ledger), event])[-1]
