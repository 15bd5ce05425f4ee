"""The shared store: PostgreSQL is the truth, and local files copy this machine's events."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from forge import files
from forge.core.errors import StoreError, describe
from forge.core.events import Event, EventFilter, Line, Origin
from forge.core.scopes import Bucket, Span
from forge.core.spend import StoredHold
from forge.store.base import AllLedgers, Store, Sum, Totals, Transaction
from forge.store.local.folder import Folder
from forge.store.local.store import LocalStore, last_totals
from forge.store.postgres.joining import Joining
from forge.store.postgres.server import Exchange, PostgresFeed, Server
from forge.store.tables import Rows, Select

_CANNOT_WRITE = (errno.EROFS, errno.EACCES)


class PostgresStore(Store):
    """A budget that many machines share."""

    def __init__(
        self, url: str, origin: Origin, folder: Folder, outage: StoreError | None = None
    ) -> None:
        self.server = Server(url, origin.project, folder.context, outage)
        #: The transaction that is open, if one is.
        self.exchange: Exchange | None = None
        self._origin, self._folder, self._context = origin, folder, folder.context

    def select(self, *selects: Select) -> list[Rows]:
        """Return the rows of each selection, all as they were at one moment."""
        with self.server.exchange(exclusive=False) as exchange:
            return exchange.select(*selects)

    def holds(self) -> list[StoredHold]:
        """Return the holds of all machines that have not lapsed."""
        with self.server.exchange(exclusive=False) as exchange:
            return exchange.holds()

    def may_approve(self) -> bool:
        """Return whether this role has the rights of forge_approver."""
        with self.server.exchange(exclusive=False) as exchange:
            return exchange.may_approve()

    def forgotten_before(self) -> str:
        """Return the day before which an administrator has deleted the records."""
        with self.server.exchange(exclusive=False) as exchange:
            return exchange.forgotten_before()

    def totals(
        self, change: str, buckets: Sequence[Bucket] = (), session: str | None = None
    ) -> Totals:
        """Return the team's totals, together with local spend that has yet to join them."""
        totals = super().totals(change, buckets, session)
        ledger, tallies = totals.ledger, totals.tallies
        if not self._joined():
            for step in self.joining().unjoined(self):
                ledger = ledger._replace(spend=ledger.spend.plus(step.added_to_ledger(change)))
                tallies = [t.plus(step.added_to(t.bucket), step.event) for t in tallies]
        return totals._replace(ledger=ledger, tallies=tallies)

    def ledgers(self) -> AllLedgers:
        """Return the ledger of every change."""
        self._note_unjoined()
        return super().ledgers()

    def sums(self, span: Span, *, by_period: bool = True, in_timeline: bool = False) -> list[Sum]:
        """Return the totals of all machines within a span."""
        if in_timeline:
            self._note_unjoined()
        return super().sums(span, by_period=by_period)

    def events(self, wanted: EventFilter, containing: str = "") -> Iterator[Event]:
        """Yield the selected events of all machines."""
        self._note_unjoined()
        return PostgresFeed(self.server, wanted, containing).read()

    def feed(self, wanted: EventFilter) -> PostgresFeed:
        """Return a feed of the selected events of all machines, which begins with the oldest."""
        self._note_unjoined()
        return PostgresFeed(self.server, wanted)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Lock the project on the server. The first time, hand over local spend before that."""
        with ExitStack() as locks:
            try:
                # The local lock keeps this machine's copies in the order of their commits.
                locks.enter_context(self._folder.locked())
                keeps_copies = True
            except OSError as error:
                if error.errno not in _CANNOT_WRITE:
                    raise
                keeps_copies = False
            if not self._joined():
                self.join(self.joining())
                if keeps_copies:
                    files.replace(self._folder.joined_path, self._origin.project.encode())
            self.exchange = exchange = locks.enter_context(self.server.exchange(exclusive=True))
            locks.callback(setattr, self, "exchange", None)
            yield _Copying(exchange, self._folder) if keeps_copies else exchange

    def _joined(self) -> bool:
        return files.read_bytes(self._folder.joined_path, 4096) == self._origin.project.encode()

    def joining(self, *, again: bool = False) -> Joining:
        """Return what knows this machine's earlier spend. `again` is for a restored server."""
        return Joining(LocalStore(self._folder), self._origin, again=again)

    def _note_unjoined(self) -> None:
        if not self._joined() and (self._folder.timeline.names() or self._folder.ledgers.changes()):
            self._context.note(
                "local spend from before joining is left out until the next write adopts it. "
                "To adopt it now, run: forge doctor"
            )

    def join(self, joining: Joining) -> None:
        """Give the server what it lacks of this machine's earlier spend."""
        from forge.timeline.writing import emit

        for batch in joining.batches(self):
            if self._context.out_of_time():
                raise StoreError(
                    "this machine's earlier spend is too much to adopt within a hook. "
                    "To adopt it, run: forge doctor"
                )
            with self.server.exchange(exclusive=True) as exchange:
                copies = joining.events_for(batch, exchange)
                exchange.append(emit(copies, self._origin, self._context.timestamp()))


class _Copying(Transaction):
    """A transaction on the server, whose events are then copied to this machine's files."""

    def __init__(self, exchange: Exchange, folder: Folder) -> None:
        self._exchange, self._folder = exchange, folder

    def select(self, *selects: Select) -> list[Rows]:
        return self._exchange.select(*selects)

    def holds(self) -> list[StoredHold]:
        return self._exchange.holds()

    def may_approve(self) -> bool:
        return self._exchange.may_approve()

    def forgotten_before(self) -> str:
        return self._exchange.forgotten_before()

    def as_correction(self, record: Event) -> Event | None:
        return self._exchange.as_correction(record)

    def append(self, lines: Sequence[Line], already_stored: Sequence[Line] = ()) -> None:
        if self._new_holds is not None:
            self._exchange.set_holds(self._new_holds)
        self._exchange.append(lines)
        appended, timeline = self._exchange.appended, self._folder.timeline
        try:
            if copied := [*already_stored, *appended]:
                names = timeline.names()
                name = timeline.current_name(copied[-1].event["timestamp"], names)
                # The copy is not synced, because the server already holds these durably.
                self._folder.append(name, [line.text for line in copied], names, sync=False)
            # A ledger with no event behind it would later be taken for this machine's own spend.
            for change, spend in last_totals([line.event for line in appended]).items():
                self._folder.ledgers.write_copy(change, spend)
        except Exception as error:  # The spend is stored, so nothing may now say otherwise.
            self._folder.context.note(
                f"the server has the spend, but there is no local copy: {describe(error)}"
            )
