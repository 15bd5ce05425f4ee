"""Resets a change, or voids one record. Both add an event, and neither removes one."""

from forge.budget.recording import deliver_backlog
from forge.budget.workspace import Workspace, storage_faults
from forge.core import clock, events, keys
from forge.core.entries import labels
from forge.core.errors import DamagedLedgerError, InputError
from forge.core.events import Event, EventFilter
from forge.core.responses import Usage
from forge.core.spend import Ledger, Spend
from forge.core.text import shown

# Copied to the void, so that a plain sum is right for every grouping.
_ATTRIBUTION = ("actor", "spent_at", "session", "model", "tool", "host", "agent", "price_estimated")


def reset(workspace: Workspace, change: str, actor: str | None, note: str | None) -> Spend | None:
    """Returns what was cleared; None if that was a damaged ledger."""
    store = workspace.configured_store()
    deliver_backlog(workspace, change)
    with storage_faults(), store.transaction() as transaction:
        try:
            ledger, damaged = transaction.totals(change).ledger, False
        except DamagedLedgerError:
            ledger, damaged = Ledger(), True
        timestamp, spend = clock.stamp(clock.now()), ledger.spend
        event = workspace.origin.event(events.RESET, change, timestamp)
        event |= events.total_fields(Spend(), ledger.resets + 1) | labels(actor=actor, note=note)
        event |= {f"cleared_{name}": amount for name, amount in spend._asdict().items()}
        transaction.append([*workspace.origin.adoption(change, ledger, timestamp), event])
    return None if damaged else spend


def void(workspace: Workspace, event_id: str, reason: str, actor: str | None) -> Event:
    """Returns the `budget.void` event."""
    store = workspace.configured_store()
    with storage_faults():
        original = next(store.events(EventFilter(id=event_id)), None)
    if original is None:
        raise InputError(f"no event has the id {shown(event_id)}. Find ids with: forge timeline")
    if original["event"] != events.RECORD:
        raise InputError(f"{event_id} is a {original['event']}; only a budget.record can be voided")
    change, refund = original["change"], events.spend_of(original).negated()
    deliver_backlog(workspace, change)
    with storage_faults(), store.transaction() as transaction:
        ledger = transaction.totals(change).ledger
        if transaction.seen([keys.void_key(event_id)]):
            raise InputError(f"{event_id} is already voided, so there is nothing to do")
        total = ledger.spend.plus(refund)
        if original.get("total_resets") != ledger.resets or min(total) < 0:
            raise InputError(
                f"{event_id} is from before the last reset of {shown(change)}, and only a later "
                "record can be voided. Its session, day and month still count it: if one of those "
                "blocks, raise that ceiling in forge.toml"
            )
        timestamp = clock.stamp(clock.now())
        event = workspace.origin.event(events.VOID, change, timestamp)
        event |= events.amount_fields(*refund[:3]) | events.total_fields(total, ledger.resets)
        event |= {name: original[name] for name in _ATTRIBUTION if name in original}
        event |= {kind: -original[kind] for kind in Usage._fields if kind in original}
        event |= labels(voids=event_id, reason=reason, voided_by=actor or workspace.origin.actor)
        transaction.append([*workspace.origin.adoption(change, ledger, timestamp), event])
    return event
