"""The shared store: PostgreSQL is the truth, and local files copy this machine's events."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module

from forge import files
from forge.core.errors import StoreError, describe
from forge.core.events import Event, EventFilter, Origin, parse_event
from forge.core.keys import Span
from forge.core.spend import Counted, Spend
from forge.store.base import AllLedgers, Totals
from forge.store.local.folder import Folder
from forge.store.local.replay import note_damage
from forge.store.local.store import LocalStore, last_totals
from forge.store.postgres.joining import Joining
from forge.store.postgres.server import Exchange, Server
from forge.store.postgres.statements import PAGE_EVENTS, Statements


class SharedStore:
    def __init__(self, url: str, origin: Origin, folder: Folder, notes: list[str]) -> None:
        self._server = Server(url, origin.project, folder)
        self._origin, self._folder, self._notes = origin, folder, notes

    def totals(self, change: str, spans: Sequence[Span] = ()) -> Totals:
        with self._server.exchange(exclusive=False) as exchange:
            ledger, sums = exchange.totals(change, spans)
            if not self._joined():
                unjoined = self._joining().unadopted(change, exchange)
                ledger = ledger._replace(spend=ledger.spend.plus(unjoined))
        return Totals(ledger, sums)

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        with self._server.exchange(exclusive=False) as exchange:
            return exchange.seen(keys)

    def ledgers(self) -> AllLedgers:
        self._note_unjoined()
        with self._server.exchange(exclusive=False) as exchange:
            return AllLedgers(exchange.ledgers(), {})

    def sums(self, spans: Sequence[Span]) -> dict[str, Spend]:
        with self._server.exchange(exclusive=False) as exchange:
            return exchange.sums(spans)

    def events(self, wanted: EventFilter) -> Iterator[Event]:
        self._note_unjoined()
        position, rows = 0, None
        while rows is None or len(rows) == PAGE_EVENTS:
            with self._server.exchange(exclusive=False) as exchange:
                (rows,) = exchange.run(partial(Statements.page, wanted=wanted, after=position))
            for number, line in rows:
                position = int(number)
                if not (event := parse_event(line.encode())):
                    note_damage(self._notes, f"forge.events position {position}")
                elif wanted.matches(event):
                    yield event

    @contextmanager
    def transaction(self) -> Iterator["SharedTransaction"]:
        import_module("forge.timeline.pipeline")  # slow, so not while others wait for the lock
        # The local lock keeps this machine's copies in the order of their commits.
        with self._folder.locked():
            if not self._joined():
                self._join()
            with self._server.exchange(exclusive=True) as exchange:
                yield SharedTransaction(exchange, self._folder, self._notes)

    def _joined(self) -> bool:
        return files.read_bytes(self._folder.joined_path, 4096) == self._origin.project.encode()

    def _joining(self) -> Joining:
        return Joining(LocalStore(self._folder, self._notes), self._origin)

    def _note_unjoined(self) -> None:
        if not self._joined() and (self._folder.timeline.names() or self._folder.ledgers.changes()):
            self._notes.append(
                "local spend from before joining is left out until the next write adopts it. "
                "To adopt it now, run: forge doctor"
            )

    def _join(self) -> None:
        joining = self._joining()
        for batch in joining.batches():
            if self._folder.out_of_time():
                raise StoreError(
                    "this machine's earlier spend is too much to adopt within a hook. "
                    "To adopt it, run: forge doctor"
                )
            with self._server.exchange(exclusive=True) as exchange:
                copies = joining.events_for(batch, exchange)
                exchange.commit(copies, _render(copies))
        files.replace(self._folder.joined_path, self._origin.project.encode())


class SharedTransaction:
    def __init__(self, exchange: Exchange, folder: Folder, notes: list[str]) -> None:
        self._exchange, self._folder, self._notes = exchange, folder, notes
        self._asked: dict[str, Spend] = {}

    def totals(self, change: str, spans: Sequence[Span] = ()) -> Totals:
        totals = self._exchange.totals(change, spans)
        if totals.ledger.spend.records or totals.ledger.resets:
            self._asked[change] = totals.ledger.spend
        return totals

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        return self._exchange.seen(keys)

    def append(self, events: Sequence[Event], already_stored: Sequence[Event] = ()) -> None:
        from forge.timeline.pipeline import echo

        for event in events:
            event["store"] = "shared"
        lines = _render(events)
        self._exchange.commit(events, lines)
        copied = [*already_stored, *events]
        lines = [*_render(already_stored), *lines]
        echo(lines)
        timeline = self._folder.timeline
        try:
            # Not synced: the server already holds these durably.
            if copied:
                names = timeline.names()
                name = timeline.current_name(copied[-1]["timestamp"], names)
                timeline.append(name, lines, names, sync=False)
            for change, spend in (self._asked | last_totals(events)).items():
                self._folder.ledgers.write_copy(change, spend)
        except Exception as error:  # the spend is stored, so nothing may now say otherwise
            self._notes.append(f"the server has the spend, but no local copy: {describe(error)}")


def _render(events: Sequence[Event]) -> list[str]:
    from forge.timeline.pipeline import render

    return render(events)
