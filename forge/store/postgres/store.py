"""The shared store: PostgreSQL is the truth, and local files copy this machine's events."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from forge import files
from forge.core.errors import StoreError, describe
from forge.core.events import Event, EventFilter, Line, Origin
from forge.core.holds import Hold
from forge.core.keys import Span
from forge.core.spend import Counted, Spend
from forge.store.base import AllLedgers, Place, RolledUp, Totals
from forge.store.local.folder import Folder
from forge.store.local.store import LocalStore, last_totals
from forge.store.postgres import rolling_up
from forge.store.postgres.feed import PostgresFeed
from forge.store.postgres.joining import Joining
from forge.store.postgres.server import Exchange, Server
from forge.store.postgres.statements import PAGE_EVENTS, Statements
from forge.store.rollups import RollupQuery
from forge.timeline.parsing import parse_event

#: A hook with less time left than this leaves the roll-ups to a later write.
_SECONDS_TO_ROLL_UP = 2.5


class PostgresStore:
    """A budget that many machines share."""

    def __init__(self, url: str, origin: Origin, folder: Folder) -> None:
        self._server = Server(url, origin.project, folder.context)
        self._origin, self._folder, self._context = origin, folder, folder.context

    def totals(
        self, change: str, spans: Sequence[Span] = (), listed: Sequence[Span] = ()
    ) -> Totals:
        """Return the team's totals, together with local spend that has yet to join them."""
        with self._server.exchange(exclusive=False) as exchange:
            ledger, sums, rows = exchange.totals(change, spans, listed)
            if not self._joined():
                moved, unjoined = self._joining().unadopted(change, exchange, self._context.now())
                ledger = ledger._replace(spend=ledger.spend.plus(moved))
                sums = [
                    each.plus(unjoined.sum_over(span))
                    for each, span in zip(sums, spans, strict=True)
                ]
        return Totals(ledger, sums, rows)

    def stored_ids(self, ids: Collection[str], since: Place) -> set[str]:
        """Return which of these events the server has."""
        with self._server.exchange(exclusive=False) as exchange:
            return exchange.stored_ids(ids)

    def holds(self) -> list[Hold]:
        """Return the holds of all machines that have not lapsed."""
        with self._server.exchange(exclusive=False) as exchange:
            return exchange.holds()

    def latest_session(self, change: str | None) -> str | None:
        """Return the session that last spent on a change, if it did so lately."""
        with self._server.exchange(exclusive=False) as exchange:
            (rows,) = exchange.run(partial(Statements.latest_with_session, change=change))
        event = parse_event(rows[0][0].encode()) if rows else None
        return event.get("session") if event else None

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        """Return what is recorded under those of `keys` that have been used."""
        with self._server.exchange(exclusive=False) as exchange:
            return exchange.seen(keys)

    def ledgers(self) -> AllLedgers:
        """Return the ledger of every change."""
        self._note_unjoined()
        with self._server.exchange(exclusive=False) as exchange:
            return AllLedgers(exchange.ledgers(), {})

    def sums(self, spans: Sequence[Span]) -> dict[str, Spend]:
        """Return what is recorded under each name within `spans`."""
        with self._server.exchange(exclusive=False) as exchange:
            return exchange.sums(spans)

    def events(self, wanted: EventFilter, containing: str = "") -> Iterator[Event]:
        """Yield the selected events of all machines."""
        self._note_unjoined()
        return PostgresFeed(self._server, wanted, containing=containing).read()

    def rolled_up(self, query: RollupQuery, wanted: EventFilter) -> RolledUp:
        """Return the rows of a roll-up, and those of the wanted events that it lacks."""
        self._note_unjoined()
        return rolling_up.read_rolled_up(self._server, query, wanted)

    def feed(self, wanted: EventFilter) -> PostgresFeed:
        """Return a feed of the selected events of all machines, which begins with the oldest."""
        self._note_unjoined()
        return PostgresFeed(self._server, wanted)

    @contextmanager
    def transaction(self) -> Iterator["PostgresTransaction"]:
        """Lock the project on the server. The first time, hand over local spend before that."""
        # The local lock keeps this machine's copies in the order of their commits.
        with self._folder.locked():
            if not self._joined():
                self._join()
            with self._server.exchange(exclusive=True) as exchange:
                transaction = PostgresTransaction(exchange, self._folder)
                yield transaction
        if exchange.newest + transaction.appended - exchange.rolled_up_to > rolling_up.MAX_LAG:
            self._roll_up(pages=1 + transaction.appended // PAGE_EVENTS)

    def _roll_up(self, pages: int) -> None:
        """Add to the roll-ups. A long backlog is spread over many writes, so that none is slow."""
        try:
            for _ in range(pages):
                is_hurried = self._context.seconds_left(_SECONDS_TO_ROLL_UP) < _SECONDS_TO_ROLL_UP
                if is_hurried or not rolling_up.roll_up_page(self._server):
                    return
        except Exception as error:  # The spend is stored, so nothing may now say otherwise.
            self._context.note(
                f"the sums that make reports fast were not updated ({describe(error)}); "
                "totals and reports are still right"
            )

    def _joined(self) -> bool:
        return files.read_bytes(self._folder.joined_path, 4096) == self._origin.project.encode()

    def _joining(self) -> Joining:
        return Joining(LocalStore(self._folder), self._origin)

    def _note_unjoined(self) -> None:
        if not self._joined() and (self._folder.timeline.names() or self._folder.ledgers.changes()):
            self._context.note(
                "local spend from before joining is left out until the next write adopts it. "
                "To adopt it now, run: forge doctor"
            )

    def _join(self) -> None:
        from forge.timeline.pipeline import emit

        joining = self._joining()
        for batch in joining.batches():
            if self._context.out_of_time():
                raise StoreError(
                    "this machine's earlier spend is too much to adopt within a hook. "
                    "To adopt it, run: forge doctor"
                )
            with self._server.exchange(exclusive=True) as exchange:
                copies = joining.events_for(batch, exchange)
                exchange.commit(emit(copies, self._origin, self._context.timestamp()))
        files.replace(self._folder.joined_path, self._origin.project.encode())


class PostgresTransaction:
    """Reads and appends while the project is locked on the server."""

    def __init__(self, exchange: Exchange, folder: Folder) -> None:
        self._exchange, self._folder = exchange, folder
        self._asked: dict[str, Spend] = {}
        self._holds: Sequence[Hold] | None = None
        #: How many events `append` has stored.
        self.appended = 0

    def stored_ids(self, ids: Collection[str], since: Place) -> set[str]:
        """Return which of these events the server has."""
        return self._exchange.stored_ids(ids)

    def holds(self) -> list[Hold]:
        """Return the holds of all machines that have not lapsed."""
        return self._exchange.holds()

    def set_holds(self, holds: Sequence[Hold]) -> None:
        """Have `append` replace all holds with these."""
        self._holds = holds

    def totals(
        self, change: str, spans: Sequence[Span] = (), listed: Sequence[Span] = ()
    ) -> Totals:
        """Return the totals, and remember to copy that change's ledger afterwards."""
        totals = self._exchange.totals(change, spans, listed)
        if totals.ledger.spend.records or totals.ledger.resets:
            self._asked[change] = totals.ledger.spend
        return totals

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        """Return what is recorded under those of `keys` that have been used."""
        return self._exchange.seen(keys)

    def sums(self, spans: Sequence[Span]) -> dict[str, Spend]:
        """Return what is recorded under each name within `spans`."""
        return self._exchange.sums(spans)

    def append(self, lines: Sequence[Line], already_stored: Sequence[Line] = ()) -> None:
        """Commit events on the server, then copy them to this machine's timeline and ledgers."""
        self._exchange.commit(lines, self._holds)
        self.appended = len(lines)
        copied, timeline = [*already_stored, *lines], self._folder.timeline
        try:
            if copied:
                names = timeline.names()
                name = timeline.current_name(copied[-1].event["timestamp"], names)
                # The copy is not synced, because the server already holds these durably.
                self._folder.append(name, [line.text for line in copied], names, sync=False)
            moved = last_totals([line.event for line in lines])
            for change, spend in (self._asked | moved).items():
                self._folder.ledgers.write_copy(change, spend)
        except Exception as error:  # The spend is stored, so nothing may now say otherwise.
            self._folder.context.note(
                f"the server has the spend, but there is no local copy: {describe(error)}"
            )
