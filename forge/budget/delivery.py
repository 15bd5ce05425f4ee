"""Spend that could not reach the shared store: kept, counted meanwhile, and delivered once."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forge.budget.decision import Decision
from forge.budget.totals import Books
from forge.budget.workspace import Workspace, storage_faults
from forge.core import clock, keys
from forge.core.entries import Entry
from forge.core.errors import InputError, StoreError
from forge.core.events import EXCEEDED, WARNING, Event
from forge.core.text import counted
from forge.policy.layers import Policy
from forge.store.base import Reader, UnconfirmedError
from forge.store.outbox import Parcel


def keep(
    workspace: Workspace,
    change: str,
    session: str | None,
    entries: Sequence[Entry],
    error: StoreError,
) -> None:
    now = clock.stamp(clock.now())
    actor = {"actor": workspace.origin.actor}
    kept = [
        entry._replace(spent_at=entry.spent_at or now, labels=actor | entry.labels)
        for entry in entries
    ]
    sent = error.events if isinstance(error, UnconfirmedError) else ()
    # The commit in doubt may have been that of an earlier parcel, or of joining.
    own = {entry.id for entry in entries}
    unconfirmed = sent if any(event["id"] in own for event in sent) else ()
    if kept or unconfirmed:
        with storage_faults():
            workspace.outbox.put(Parcel(change, session, kept, unconfirmed))
    error.spend_kept = True


def deliver(workspace: Workspace, current: Policy, alerts: list[Event]) -> None:
    for path in workspace.outbox.waiting():
        if workspace.folder.out_of_time():
            raise StoreError("waiting spend is still being delivered. To finish, run: forge doctor")
        try:
            alerts += _deliver_parcel(workspace, current, path)
        except InputError as error:
            kept = workspace.outbox.set_aside(path)
            workspace.note(f"waiting spend was refused, and is kept in {kept}: {error}")


def _deliver_parcel(workspace: Workspace, current: Policy, path: Path) -> list[Event]:
    if not (parcel := workspace.outbox.read(path)):
        return []
    workspace.prepare_prices(parcel.entries)
    policy = current if parcel.change == current.change else workspace.policy(parcel.change)
    with workspace.store.transaction() as transaction:
        if not path.exists():
            return []
        decision = Decision(transaction, policy, parcel.session, workspace.origin, clock.now())
        ids = [e.id for e in parcel.entries] + [event["id"] for event in parcel.unconfirmed]
        stored = _stored_ids(transaction, ids)
        entries = [entry for entry in parcel.entries if entry.id not in stored]
        decision.record(entries, workspace.price)
        decision.raise_alerts()
        confirmed = [event for event in parcel.unconfirmed if event["id"] in stored]
        transaction.append(decision.events, confirmed)
        path.unlink()
    return [e for e in (*confirmed, *decision.events) if e["event"] in (WARNING, EXCEEDED)]


def _stored_ids(reader: Reader, ids: Sequence[str]) -> set[str]:
    seen = reader.seen({keys.event_key(event_id) for event_id in ids})
    return {event_id for event_id in ids if keys.event_key(event_id) in seen}


def books_including(workspace: Workspace, policy: Policy, session: str | None) -> Books:
    """Count undelivered spend too, or `check` could pass a spent budget."""
    parcels = [p for p in map(workspace.outbox.read, workspace.outbox.waiting()) if p]
    store, now = workspace.store, clock.now()
    stored = _stored_ids(store, [entry.id for parcel in parcels for entry in parcel.entries])
    books = Books(store, policy, session, now)
    for change in {parcel.change for parcel in parcels}:
        own = policy if change == policy.change else workspace.policy(change)
        decision = Decision(store, own, None, workspace.origin, now)
        entries = [
            e for p in parcels if p.change == change for e in p.entries if e.id not in stored
        ]
        with suppress(InputError):  # delivery will refuse it too, and say so
            decision.record(entries, workspace.price)
            for event in decision.events:
                books.add_event(event)
    workspace.note(
        f"included: {counted(len(parcels), 'write')} in {workspace.outbox.path}, which will be "
        "delivered by the next write"
    )
    return books
