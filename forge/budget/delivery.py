"""Handles spend that has not reached a store yet. It is still counted, and delivered once."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forge import files
from forge.budget.decision import Decision
from forge.budget.faults import storage_faults
from forge.budget.totals import ScopeTotals
from forge.budget.workspace import Workspace, handover_folder
from forge.core import events
from forge.core.entries import labels
from forge.core.errors import InputError, StoreError
from forge.policy.layers import Policy
from forge.store.base import Reader
from forge.store.outbox import Parcel
from forge.timeline.outlet import Outlet


def deliver(workspace: Workspace, outlet: Outlet, current: Policy | None = None) -> None:
    """Send every waiting parcel to a budget's store, oldest first."""
    for path in workspace.undelivered():
        if workspace.context.out_of_time():
            raise StoreError("waiting spend is still being delivered. To finish, run: forge doctor")
        try:
            with storage_faults():
                _deliver_parcel(workspace, path, outlet, current)
        except InputError as error:
            kept = workspace.outbox.set_aside(path)
            workspace.context.note(f"waiting spend was refused, and is kept in {kept}: {error}")


def hand_over(personal: Workspace, path: Path, parcel: Parcel) -> None:
    """Pass on a parcel that the personal store has, so that its project's store gets it too."""
    if not parcel.project:
        personal.outbox.remove(path)
        return
    folder = handover_folder(parcel.project, personal.context)
    files.make_folder(folder)
    with suppress(FileNotFoundError):  # Its writer may have finished with it just now.
        path.rename(folder / path.name)


def add_undelivered(totals: ScopeTotals, workspace: Workspace, parcels: Sequence[Parcel]) -> None:
    """Add waiting spend to totals. Without it, `check` could pass a budget that is spent."""
    store, now = workspace.store, workspace.context.now()
    unstored = [(parcel, _stored_ids(store, parcel, workspace)) for parcel in parcels]
    for change, project in dict.fromkeys((parcel.change, parcel.project) for parcel in parcels):
        own = ScopeTotals(store, workspace.policy(change)._replace(limits=()), {}, now)
        decision = Decision(store, own, now, _key_prefix(workspace, project))
        entries = {
            entry.id: entry  # Two tries at one call may each have left a parcel.
            for parcel, stored in unstored
            if (parcel.change, parcel.project) == (change, project)
            for entry in parcel.entries
            if entry.id not in stored
        }
        with suppress(InputError):  # Delivery will refuse it too, and say so.
            decision.record(list(entries.values()), workspace.price)
            for draft in decision.drafts:
                if draft["event"] == events.RECORD:
                    totals.add(events.spend_of(draft), draft, draft["spent_at"])


def _deliver_parcel(
    workspace: Workspace, path: Path, outlet: Outlet, current: Policy | None
) -> None:
    parcel = workspace.outbox.read(path)
    if not parcel:
        return
    workspace.prepare_prices(parcel.entries)
    actor = parcel.entries[0].labels.get("actor") if parcel.entries else None
    policy = workspace.policy(parcel.change, actor=actor)
    if current and (current.change, current.actor) == (policy.change, policy.actor):
        policy = current
    with workspace.writing(outlet) as writer:
        if not path.exists():  # Another process delivered it while this one waited for the lock.
            return
        transaction = writer.transaction
        totals = ScopeTotals(transaction, policy, labels(session=parcel.session), writer.now)
        decision = Decision(transaction, totals, writer.now, _key_prefix(workspace, parcel.project))
        stored = _stored_ids(transaction, parcel, workspace)
        decision.record([e for e in parcel.entries if e.id not in stored], workspace.price)
        decision.conclude()
        unconfirmed = parcel.unconfirmed if workspace.shared_url else ()
        for draft in decision.drafts if workspace.config.personal and parcel.project_name else ():
            draft["project"] = parcel.project_name
        writer.append(decision.drafts, [event for event in unconfirmed if event["id"] in stored])
        if workspace.config.personal:
            hand_over(workspace, path, parcel)
        else:
            workspace.outbox.remove(path)


def _stored_ids(reader: Reader, parcel: Parcel, workspace: Workspace) -> set[str]:
    ids = {entry.id for entry in parcel.entries} | {event["id"] for event in parcel.unconfirmed}
    return reader.stored_ids(ids, (parcel.places or {}).get(workspace.name))


def _key_prefix(workspace: Workspace, project: str | None) -> str:
    return (project or "") if workspace.config.personal else ""
