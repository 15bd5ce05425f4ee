"""Handles spend that could not reach PostgreSQL. It is kept, still counted, and delivered once."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forge.budget.decision import Decision
from forge.budget.faults import storage_faults
from forge.budget.totals import ScopeTotals
from forge.budget.workspace import Workspace
from forge.core import events, keys
from forge.core.entries import Entry, labels
from forge.core.errors import InputError, StoreError
from forge.core.scopes import Subject
from forge.core.text import counted
from forge.policy.layers import Policy
from forge.store.base import Reader, UnconfirmedError
from forge.store.outbox import Parcel
from forge.timeline.outlet import Outlet


def keep(
    workspace: Workspace, change: str, subject: Subject, entries: Sequence[Entry], error: StoreError
) -> None:
    """Put entries in the outbox after a failed write, and mark the error to say so."""
    now, actor = workspace.context.timestamp(), {"actor": workspace.origin.actor}
    kept = [
        entry._replace(spent_at=entry.spent_at or now, labels=actor | entry.labels)
        for entry in entries
    ]
    sent = error.events if isinstance(error, UnconfirmedError) else ()
    # The commit in doubt may have been that of an earlier parcel, or of joining the server.
    own = {entry.id for entry in entries}
    unconfirmed = sent if any(event["id"] in own for event in sent) else ()
    if kept or unconfirmed:
        with storage_faults():
            workspace.outbox.put(Parcel(change, subject.get("session"), kept, unconfirmed))
    error.spend_kept = True


def deliver(workspace: Workspace, current: Policy, outlet: Outlet) -> None:
    """Send every waiting parcel to the store, oldest first."""
    for path in workspace.outbox.waiting():
        if workspace.context.out_of_time():
            raise StoreError("waiting spend is still being delivered. To finish, run: forge doctor")
        try:
            _deliver_parcel(workspace, current, path, outlet)
        except InputError as error:
            kept = workspace.outbox.set_aside(path)
            workspace.context.note(f"waiting spend was refused, and is kept in {kept}: {error}")


def totals_with_undelivered(workspace: Workspace, policy: Policy, subject: Subject) -> ScopeTotals:
    """Return the totals with waiting spend added. Without it, `check` could pass a spent budget."""
    parcels = [p for p in map(workspace.outbox.read, workspace.outbox.waiting()) if p]
    store, now = workspace.store, workspace.context.now()
    stored = _stored_ids(store, [entry.id for parcel in parcels for entry in parcel.entries])
    totals = ScopeTotals(store, policy, subject, now)
    for change in {parcel.change for parcel in parcels}:
        own = policy if change == policy.change else workspace.policy(change)
        decision = Decision(store, own, {}, now)
        entries = [entry for each in parcels if each.change == change for entry in each.entries]
        with suppress(InputError):  # Delivery will refuse it too, and say so.
            decision.record([e for e in entries if e.id not in stored], workspace.price)
            for draft in decision.drafts:
                if draft["event"] == events.RECORD:
                    totals.add(events.spend_of(draft), draft, draft["spent_at"])
    workspace.context.note(
        f"these figures include {counted(len(parcels), 'write')} waiting in "
        f"{workspace.outbox.path}. The next write delivers what is there"
    )
    return totals


def _deliver_parcel(workspace: Workspace, current: Policy, path: Path, outlet: Outlet) -> None:
    parcel = workspace.outbox.read(path)
    if not parcel:
        return
    workspace.prepare_prices(parcel.entries)
    policy = current if parcel.change == current.change else workspace.policy(parcel.change)
    with workspace.writing(outlet) as writer:
        if not path.exists():  # Another process delivered it while this one waited for the lock.
            return
        decision = Decision(writer.transaction, policy, labels(session=parcel.session), writer.now)
        ids = [e.id for e in parcel.entries] + [event["id"] for event in parcel.unconfirmed]
        stored = _stored_ids(writer.transaction, ids)
        decision.record([e for e in parcel.entries if e.id not in stored], workspace.price)
        decision.raise_alerts()
        writer.append(decision.drafts, [e for e in parcel.unconfirmed if e["id"] in stored])
        path.unlink()


def _stored_ids(reader: Reader, ids: Sequence[str]) -> set[str]:
    seen = reader.seen({keys.event_key(event_id) for event_id in ids})
    return {event_id for event_id in ids if keys.event_key(event_id) in seen}
