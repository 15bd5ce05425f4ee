"""Takes one budget through the steps of a write, and remembers whether its store has failed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from forge.budget import delivery
from forge.budget.budgets import Request
from forge.budget.decision import Decision
from forge.budget.faults import storage_faults
from forge.budget.renames import follow_renames
from forge.budget.totals import ScopeTotals
from forge.budget.workspace import Workspace, Writer
from forge.core.entries import Entry
from forge.core.errors import StoreError
from forge.core.events import Event
from forge.core.verdict import Judgement
from forge.project.changes import is_branch
from forge.timeline.outlet import Outlet


class Side:
    """One budget's part in a write. Once its store has failed, every further step is skipped."""

    def __init__(self, workspace: Workspace, request: Request) -> None:
        self.workspace, self.policy, self._request = workspace, request.policy(workspace), request
        self.error: StoreError | None = None
        self.decision: Decision | None = None
        self.judgement: Judgement | None = None
        self.stored: list[Event] = []
        #: Whether the store has the spend, or an outbox keeps it for the store.
        self.is_kept = False
        self._writer: Writer | None = None
        self._lock = ExitStack()

    @property
    def stops_agent(self) -> bool:
        """Whether the budget cannot be checked, and its `on_error` says to stop then."""
        return bool(self.error or self.policy.problems) and not self.workspace.allows_on_error

    def prepare(self, entries: Sequence[Entry], outlet: Outlet) -> None:
        """Do what must come before the lock, which is to look up prices and empty the outbox."""
        workspace, attempt = self.workspace, self.workspace.context.attempt
        if attempt and attempt.announce_write:
            place = None
            with suppress(OSError, StoreError):  # The write reports the fault.
                place = workspace.folder.readable().timeline.end()
            attempt.announce_write(workspace.name, place)
        with self.noting_failure():
            workspace.prepare_prices(entries)
            delivery.deliver(workspace, outlet, self.policy)
            follow_renames(workspace, self._request.change, outlet)

    def open(
        self,
        locks: ExitStack,
        entries: Sequence[Entry],
        announcements: Sequence[Event],
        outlet: Outlet,
    ) -> None:
        """Lock the store and read what the decision needs. `locks` releases the lock."""
        if self.error:
            return
        workspace, request = self.workspace, self._request
        locks.enter_context(self._lock)
        with self.noting_failure():
            self._writer = writer = self._lock.enter_context(workspace.writing(outlet))
            totals = ScopeTotals(
                writer.transaction,
                self.policy,
                request.subject(),
                writer.now,
                knows_session=not workspace.shared_url and workspace.name in request.announced_in,
            )
            key_prefix = workspace.project_key if workspace.config.personal else ""
            self.decision = Decision(writer.transaction, totals, writer.now, key_prefix)
            if is_branch(workspace.project, request.change, workspace.context):
                self.decision.record_fields["branch"] = True
            attempt = workspace.context.attempt
            if attempt and workspace.name in attempt.earlier_writes:
                ids = {e.id for e in entries} | {e["id"] for e in announcements if "id" in e}
                since = attempt.earlier_writes[workspace.name]
                self.decision.stored_ids = writer.transaction.stored_ids(ids, since)
            for draft in announcements:
                self.decision.announce(draft)
            self.decision.look_up(entries, workspace.price)

    def commit(self) -> None:
        """Judge the result, and store the events."""
        if not (self.decision and self._writer):
            return
        with self.noting_failure():
            judgement, transaction = self.decision.conclude(), self._writer.transaction
            if ended := self._request.ends_hold:
                transaction.set_holds([hold for hold in transaction.holds() if hold.id != ended])
            self.stored = self._writer.append(self.decision.drafts)
            self.judgement, self.is_kept = judgement, True

    def unlock(self) -> None:
        """Release the lock before the rest of the write is done."""
        self._lock.close()

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Remember a storage fault in the block, instead of raising it."""
        try:
            with storage_faults():
                yield
        except StoreError as error:
            self.error, self.decision = self.error or error, None


def entries_to_count(sides: Sequence[Side], entries: Sequence[Entry]) -> Sequence[Entry]:
    """When a budget cannot be checked, count a pending call only if `on_error` lets it run."""
    if any(side.stops_agent for side in sides):
        return [entry for entry in entries if not entry.needs_admission]
    return entries
