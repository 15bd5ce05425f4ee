"""Sees that spend reaches every budget once, even after a crash or an outage.

With two budgets, a note of the spend goes into the personal outbox before either store is written,
and is removed once both have it. Whatever a store still lacks after a write waits in an outbox, and
the next write delivers it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from forge import files
from forge.budget.budgets import Budgets, OpenBudget, Request
from forge.budget.decision import decide, record_together
from forge.budget.opening import outbox_for_project
from forge.core.entries import Entry, label
from forge.core.errors import InputError, StoreError, storage_faults
from forge.store.base import UnconfirmedError
from forge.store.outbox import Outbox, PendingWrite, read_pending
from forge.timeline.publishing import Publisher


class UnsettledSpend:
    """The spend of a write that is under way."""

    def __init__(self, budgets: Budgets, request: Request) -> None:
        self._budgets, self._request = budgets, request
        self._note: Path | None = None

    def note_ahead(self, entries: Sequence[Entry]) -> None:
        """Put the spend in the last budget's outbox, before any of several stores is written."""
        first, last = self._budgets.main, self._budgets.all[-1]
        pending = self._pending(entries)._replace(project=first.project_key)
        self._note = last.outbox.put(pending)

    def settle(
        self, entries: Sequence[Entry], failures: Mapping[OpenBudget, StoreError]
    ) -> list[OpenBudget]:
        """Leave the spend waiting for each budget that has failed. Return those that lose it."""
        first, last = self._budgets.main, self._budgets.all[-1]
        lacking = list(failures)
        if first in lacking and first.shared_url:
            sent = (
                failure.events if isinstance(failure := failures[first], UnconfirmedError) else ()
            )
            # The commit in doubt may have been that of an earlier write, or of joining the server.
            is_own = {event["id"] for event in sent} & {entry.id for entry in entries}
            pending = self._pending(entries)._replace(unconfirmed=sent if is_own else ())
            if _put(first.outbox, pending):
                lacking.remove(first)
        if self._note:
            with suppress(OSError):  # A note that stays behind is found to be delivered later.
                if not lacking:
                    self._note.unlink(missing_ok=True)
                elif last not in lacking:
                    _pass_on(self._note, last, first.project_key)
            return []
        # The home folder may be full. Then the project keeps the spend for the personal budget.
        can_wait = lacking == [last] and (last is not first or last.is_shut_out)
        if can_wait and _put(last.outboxes[-1], self._pending(entries)):
            return []
        return lacking

    def _pending(self, entries: Sequence[Entry]) -> PendingWrite:
        budgets, request, now = self._budgets, self._request, self._budgets.context.timestamp()
        return PendingWrite(
            request.change,
            request.session,
            [
                each._replace(spent_at=each.spent_at or now, needs_admission=False)
                for each in entries
            ],
            project_name=budgets.all[-1].origin.project,
            id_prefix=budgets.main.id_prefix,
            project_root=label(budgets.main.project.main_root),
        )


def deliver(budget: OpenBudget, publisher: Publisher, current: Request | None = None) -> None:
    """Send every waiting write to a budget's store, oldest first.

    The ceilings that the caller gave in its `current` request hold for its own change's writes.
    """
    for path, outbox in budget.undelivered().items():
        if budget.context.out_of_time():
            raise StoreError("waiting spend is still being delivered. To finish, run: forge doctor")
        try:
            with storage_faults():
                _deliver(path, outbox, budget, publisher, current)
        except InputError as error:
            kept = outbox.set_aside(path)
            budget.context.note(f"waiting spend was refused, and is kept in {kept}: {error}")


def on_its_way(budget: OpenBudget, budgets: Budgets) -> Iterator[tuple[Request, Sequence[Entry]]]:
    """Yield a budget's waiting writes, and those that a later budget will pass on to it."""
    budget = budget.member if budget.member and budget.member in budgets.all else budget
    for source in reversed(budgets.all[budgets.all.index(budget) :]):
        for pending in filter(None, map(read_pending, source.undelivered())):
            if source is budget or pending.project == budget.project_key:
                yield _request(pending), pending.entries


def _deliver(
    path: Path, outbox: Outbox, budget: OpenBudget, publisher: Publisher, current: Request | None
) -> None:
    pending = read_pending(path)
    if not pending:
        return
    request = _request(pending)
    if current and current.change == request.change:
        request = request._replace(overrides=current.overrides)
    budget.prepare_prices(pending.entries)
    with budget.writing(publisher) as writer:
        if not path.exists():  # Another process delivered it while this one waited for the lock.
            return
        decision = decide(budget, writer.transaction, request, pending.entries, writer.now)
        record_together([decision], pending.entries)
        decision.conclude()
        arrived = writer.transaction.stored_ids([event["id"] for event in pending.unconfirmed])
        writer.append(decision.drafts, [e for e in pending.unconfirmed if e["id"] in arrived])
        if budget.config.spans_projects and pending.project:
            _pass_on(path, budget, pending.project)
        else:
            outbox.remove(path)


def _request(pending: PendingWrite) -> Request:
    return Request(
        pending.change,
        session=pending.session,
        actor=pending.entries[0].labels.get("actor") if pending.entries else None,
        may_be_stored=True,
        project_name=pending.project_name,
        id_prefix=pending.id_prefix or pending.project,
        project_root=pending.project_root,
    )


def _put(outbox: Outbox, pending: PendingWrite) -> bool:
    """Return whether a write is safe, because it is in the outbox or holds nothing."""
    try:
        return not pending.entries or bool(outbox.put(pending))
    except OSError:
        return False


def _pass_on(path: Path, budget: OpenBudget, project_key: str) -> None:
    """Move a write that the personal store has to where its project's store will find it."""
    folder = outbox_for_project(project_key, budget.context).path
    files.make_folder(folder)
    with suppress(FileNotFoundError):  # Its writer may have finished with it just now.
        path.rename(folder / path.name)
