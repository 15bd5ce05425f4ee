"""Records spend and checks budgets."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forge.core import clock, keys
from forge.core.entries import Entry
from forge.core.errors import InputError, PolicyError, StoreError
from forge.core.events import EXCEEDED, WARNING, Event
from forge.core.spend import Price, Response
from forge.core.text import counted
from forge.core.verdict import Judgement
from forge.policy.config import refuse
from forge.policy.layers import Policy
from forge.service.decision import Books, Decision, PriceFunction
from forge.service.workspace import Workspace, storage_faults
from forge.store.seam import Reader, UnconfirmedError


class Outcome(NamedTuple):
    judgement: Judgement
    books: Books
    #: What was stored.
    events: Sequence[Event] = ()


def check(workspace: Workspace, policy: Policy, session: str | None = None) -> Outcome:
    """The verdict, with no lock and no write."""
    refuse(policy.problems)
    with storage_faults():
        if workspace.backlog():
            books = _books_with_backlog(workspace, policy, session)
        else:
            books = Books(workspace.store, policy, session, clock.now())
    judgement = books.judgement()
    if not judgement.standings and books.ledger.status == "exceeded":
        workspace.note(
            "no ceiling is in force, but the last record crossed one. Flags are not remembered: "
            "repeat the --max-* flag, or put the ceiling in forge.toml"
        )
    return Outcome(judgement, books)


def record(
    workspace: Workspace,
    policy: Policy,
    entries: Sequence[Entry],
    session: str | None = None,
    *,
    session_start: Event | None = None,
    keep_in_outage: bool = True,
) -> Outcome:
    """Add first and judge second. A failure says in `spend_kept` whether the spend is stored."""
    if policy.problems:
        entries = _happening_without_verdict(workspace, entries)
    alerts: list[Event] = []
    try:
        with storage_faults():
            _prepare_prices(workspace, entries)
            _deliver_backlog(workspace, policy, alerts)
            with workspace.store.transaction() as transaction:
                decision = Decision(transaction, policy, session, workspace.origin, clock.now())
                if session_start:
                    decision.start_session(session_start)
                decision.record(entries, _price_function(workspace))
                raised = decision.raise_alerts()
                transaction.append(decision.events)
        alerts += raised
    except StoreError as error:
        if workspace.shared_url and keep_in_outage:
            _keep_for_later(workspace, policy.change, session, entries, error)
        raise
    finally:
        if alerts:
            from forge.service.webhook import post_alerts

            post_alerts(workspace, alerts)
    workspace.notes += decision.notes
    try:
        refuse(policy.problems)
    except PolicyError as error:
        error.spend_kept = True
        raise
    return Outcome(decision.books.judgement(), decision.books, decision.events)


def deliver_backlog(workspace: Workspace, change: str) -> None:
    """Deliver waiting spend ahead of a correction, which must come after it."""
    if workspace.backlog():
        record(workspace, workspace.policy(change)._replace(problems=(), limits=()), [])


def _price_function(workspace: Workspace) -> PriceFunction:
    def price(response: Response, spent_at: str) -> Price:
        return workspace.pricer.price(response, spent_at)  # so that only pricing loads the pricer

    return price


def _prepare_prices(workspace: Workspace, entries: Sequence[Entry]) -> None:
    now = None
    for entry in entries:
        if entry.response and entry.usd_nanos is None:
            now = now or clock.stamp(clock.now())
            workspace.pricer.prepare(entry.response, entry.spent_at or now)
    if now:
        workspace.folder.prepare()
        workspace.pricer.save()


def _happening_without_verdict(workspace: Workspace, entries: Sequence[Entry]) -> list[Entry]:
    """With no verdict, `on_error` decides whether a waiting tool call runs, and so counts."""
    allowed = workspace.config.settings.on_error == "allow"
    return [e._replace(needs_admission=False) for e in entries if allowed or not e.needs_admission]


def _keep_for_later(
    workspace: Workspace,
    change: str,
    session: str | None,
    entries: Sequence[Entry],
    error: StoreError,
) -> None:
    from forge.store.outbox import Parcel

    now = clock.stamp(clock.now())
    actor = {"actor": workspace.origin.actor}
    kept = [
        entry._replace(spent_at=entry.spent_at or now, labels=actor | entry.labels)
        for entry in _happening_without_verdict(workspace, entries)
    ]
    sent = error.events if isinstance(error, UnconfirmedError) else ()
    own = {entry.id for entry in entries}
    unconfirmed = sent if any(event["id"] in own for event in sent) else ()
    if kept or unconfirmed:
        with storage_faults():
            workspace.outbox.put(Parcel(change, session, kept, unconfirmed))
    error.spend_kept = True


def _deliver_backlog(workspace: Workspace, current: Policy, alerts: list[Event]) -> None:
    for path in workspace.outbox.waiting() if workspace.shared_url else ():
        if workspace.folder.out_of_time():
            raise StoreError("waiting spend is still being delivered. To finish, run: forge doctor")
        try:
            alerts += _deliver(workspace, current, path)
        except InputError as error:
            kept = workspace.outbox.set_aside(path)
            workspace.note(f"waiting spend was refused, and is kept in {kept}: {error}")


def _deliver(workspace: Workspace, current: Policy, path: Path) -> list[Event]:
    if not (parcel := workspace.outbox.read(path)):
        return []
    _prepare_prices(workspace, parcel.entries)
    policy = current if parcel.change == current.change else workspace.policy(parcel.change)
    with workspace.store.transaction() as transaction:
        if not path.exists():
            return []
        decision = Decision(transaction, policy, parcel.session, workspace.origin, clock.now())
        ids = [e.id for e in parcel.entries] + [event["id"] for event in parcel.unconfirmed]
        stored = _stored_ids(transaction, ids)
        entries = [entry for entry in parcel.entries if entry.id not in stored]
        decision.record(entries, _price_function(workspace))
        decision.raise_alerts()
        confirmed = [event for event in parcel.unconfirmed if event["id"] in stored]
        transaction.append(decision.events, confirmed)
        path.unlink()
    return [e for e in (*confirmed, *decision.events) if e["event"] in (WARNING, EXCEEDED)]


def _stored_ids(reader: Reader, ids: Sequence[str]) -> set[str]:
    seen = reader.seen({keys.event_key(event_id) for event_id in ids})
    return {event_id for event_id in ids if keys.event_key(event_id) in seen}


def _books_with_backlog(workspace: Workspace, policy: Policy, session: str | None) -> Books:
    """Count this change's undelivered spend too, or `check` could pass a spent budget."""
    parcels = [p for p in map(workspace.outbox.read, workspace.outbox.waiting()) if p]
    entries = [entry for p in parcels if p.change == policy.change for entry in p.entries]
    stored = _stored_ids(workspace.store, [entry.id for entry in entries])
    decision = Decision(workspace.store, policy, session, workspace.origin, clock.now())
    with suppress(InputError):  # delivery will refuse it too, and say so
        decision.record([e for e in entries if e.id not in stored], _price_function(workspace))
    workspace.note(
        f"{counted(len(parcels), 'write')} in {workspace.outbox.path} will be delivered by the "
        "next write; this change's share is included here"
    )
    return decision.books
