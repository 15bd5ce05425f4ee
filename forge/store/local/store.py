"""The embedded store: the timeline is the truth, and the index and ledgers follow it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from operator import lt

from forge.core.errors import DamagedLedgerError, describe
from forge.core.events import Event, EventFilter, Line, totals_of
from forge.core.names import folder_name
from forge.core.scopes import Bucket
from forge.core.spend import Ledger, Spend, StoredHold, holds_from_json, holds_to_json
from forge.core.text import change_flag, shown
from forge.store.base import AllLedgers, Reader, Store, Totals, Transaction
from forge.store.local.feed import LocalFeed
from forge.store.local.folder import Folder
from forge.store.local.index import CHECKED_LEDGERS, Progress
from forge.store.local.replay import GAP, IndexWriter, locked_index, read_current
from forge.store.tables import Row, Rows, Select
from forge.timeline.reading import note_damage, parse_event


class _LocalReader(Reader):
    _ledger_table = CHECKED_LEDGERS

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    @property
    def folder(self) -> Folder:
        return self._folder.readable()

    def select(self, *selects: Select) -> list[Rows]:
        return self._read(selects)[0]

    def holds(self) -> list[StoredHold]:
        return holds_from_json(self._folder.read_holds(), self._folder.context.timestamp())

    def forgotten_before(self) -> str:
        """Return the end of the last month whose file was deleted before the index had read it."""
        timeline = self.folder.timeline
        missing = timeline.closed() - {*timeline.names()}
        if missing:
            missing -= {*self._read(())[1].deleted}
        return f"{max(missing).removesuffix('.jsonl')}~" if missing else ""

    def ledgers(self) -> AllLedgers:
        (rows,), found = self.select(Select(CHECKED_LEDGERS)), AllLedgers({}, {})
        for change in {*(change for (change,) in rows), *self.folder.ledgers.changes()}:
            try:
                found.readable[change] = self._ledger(change, rows.get((change,)))
            except DamagedLedgerError as error:
                found.damaged[change] = str(error)
        return found

    def _read(self, selects: Sequence[Select]) -> tuple[list[Rows], Progress]:
        return read_current(self.folder, selects)

    def _ledger(self, change: str, row: Row | None) -> Ledger:
        """Return the timeline's totals.

        The ledger file wins only if there is no history, or if it is higher than doubtful totals.
        """
        known, doubt = super()._ledger(change, row), row[-1] if row else GAP
        if not doubt:
            return known
        if doubt != GAP:
            self._folder.context.note(
                f"{self.folder.timeline.path(doubt)} is damaged: its running totals do not follow "
                f"from the event before. Forge worked out those of {shown(change)} again, so "
                "check them, and look for an edited number or a missing line",
                "damage",
            )
        try:
            on_file = self.folder.ledgers.read(change)
        except DamagedLedgerError:
            if not row:
                raise
            on_file = None
        if on_file is None:
            return known
        if row and (on_file == known.spend or any(map(lt, on_file, known.spend))):
            return known
        is_committed = folder_name(change) in self._folder.committed_ledgers
        return Ledger(on_file, known.resets, unadopted=True, committed=is_committed)


class LocalStore(_LocalReader, Store):
    """A budget that is kept in a folder on this machine."""

    @contextmanager
    def transaction(self) -> Iterator["LocalTransaction"]:
        """Lock the folder, and let the block read and append."""
        with locked_index(self._folder) as index:
            yield LocalTransaction(self._folder, index)

    def totals(
        self, change: str, buckets: Sequence[Bucket] = (), session: str | None = None
    ) -> Totals:
        """Return the totals, with a note if the change's last events seem to have been lost."""
        totals = super().totals(change, buckets, session)
        if change and not self._folder.ledgers.holds(change, totals.ledger.spend):
            self._note_if_ledger_is_ahead(change)
        return totals

    def _note_if_ledger_is_ahead(self, change: str) -> None:
        """The index may not have seen the last events yet, so only the ledger can miss them."""
        with suppress(DamagedLedgerError):
            # The file is read first, since a writer replaces it after the timeline has grown.
            on_file = self.folder.ledgers.read(change)
            if on_file and on_file.records > super().totals(change).ledger.spend.records:
                self.folder.context.note(
                    f"{self.folder.ledgers.path(change)} holds more than the timeline "
                    f"({on_file.summary()}), which totals follow. Unless a reset or a void is "
                    "under way, one of the two was edited or cut short"
                )

    def feed(self, wanted: EventFilter) -> LocalFeed:
        """Return a feed of the selected events, which begins with the oldest."""
        return LocalFeed(self._folder, wanted)

    def events(self, wanted: EventFilter, containing: str = "") -> Iterator[Event]:
        """Yield the selected events, and add a note for each damaged line."""
        timeline, text = self.folder.timeline, (wanted.id or containing).encode()
        for name in timeline.names():
            for number, line in enumerate(timeline.lines(name), 1):
                if text not in line:
                    continue
                if event := parse_event(line):
                    if wanted.matches(event):
                        yield event
                elif line.strip():
                    note_damage(self._folder.context, f"{timeline.path(name)} line {number}")


class LocalTransaction(_LocalReader, Transaction):
    """Reads and appends while the folder is locked."""

    def __init__(self, folder: Folder, index: IndexWriter) -> None:
        super().__init__(folder)
        self._index = index
        self._asked: dict[str, Ledger] = {}

    @property
    def folder(self) -> Folder:
        """The folder itself, since locking it has restored whatever was lost."""
        return self._folder

    def totals(
        self, change: str, buckets: Sequence[Bucket] = (), session: str | None = None
    ) -> Totals:
        """Return the totals, and remember to check that change's ledger file afterwards."""
        totals = super().totals(change, buckets, session)
        self._asked[change] = totals.ledger
        return totals

    def append(self, lines: Sequence[Line], already_stored: Sequence[Line] = ()) -> None:
        """Append events to the timeline and sync it, then update the index and the ledgers."""
        timeline, names, lines = self.folder.timeline, self._index.names, self._unstored(lines)
        events = [line.event for line in lines]
        if events:
            name = timeline.current_name(events[0]["timestamp"], names)
            # A file's first line closes the file before, which may then be deleted.
            if names and not (name in names and timeline.size(name)):
                self._index.commit()
                self._level_all_ledgers()
                timeline.note_closed([each for each in names if each != name])
            self.folder.joined_path.unlink(missing_ok=True)
            size = self.folder.append(name, [line.text for line in lines], names, sync=True)
        try:
            if events:
                self._index.add_events(events, name, size)
            self._update_ledgers(events)
        except Exception as error:  # The spend is stored, so nothing may now say otherwise.
            self.folder.context.note(
                f"the timeline is up to date, but not the ledger: {describe(error)}"
            )
        if self._new_holds is not None:
            # A hold that cannot be freed lapses by itself, so stored spend stays a success.
            with suppress(OSError) if events else nullcontext():
                self.folder.write_holds(holds_to_json(self._new_holds).encode())

    def _read(self, selects: Sequence[Select]) -> tuple[list[Rows], Progress]:
        return self._index.select(selects)

    def _update_ledgers(self, events: Sequence[Event]) -> None:
        ledgers, moved = self.folder.ledgers, last_totals(events)
        for change, before in self._asked.items():
            if before == Ledger() or ledgers.holds(change, before.spend):
                continue
            moved.setdefault(change, before.spend)
            on_file = None
            with suppress(DamagedLedgerError):
                on_file = ledgers.read(change)
            held = f" (it held {on_file.summary()})" if on_file else ""
            self.folder.context.note(
                f"{ledgers.path(change)} did not match the timeline{held}, so it was rewritten. "
                f"To start from zero, run: forge budget reset {change_flag(change)}"
            )
        for change, spend in moved.items():
            ledgers.write(change, spend, sync=False)  # The synced timeline has these totals.

    def _level_all_ledgers(self) -> None:
        """Bring every change's ledger file up to date."""
        for change, ledger in self.ledgers().readable.items():
            if not self.folder.ledgers.holds(change, ledger.spend):
                try:
                    self.folder.ledgers.write(change, ledger.spend)
                except OSError as error:
                    self.folder.context.note(f"a ledger is behind the timeline: {describe(error)}")


def last_totals(events: Sequence[Event]) -> dict[str, Spend]:
    """Return the totals that each change has after these events."""
    last = {event["change"]: event for event in events if "total_tokens" in event}
    return {change: totals_of(event) for change, event in last.items()}
