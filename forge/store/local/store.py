"""The embedded store: the timeline is the truth, and the index and ledgers follow it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from operator import lt

from forge import files
from forge.core import keys
from forge.core.errors import DamagedLedgerError, describe
from forge.core.events import Event, EventFilter, Line, totals_of
from forge.core.holds import Hold, holds_from_json, holds_to_json
from forge.core.keys import Span
from forge.core.spend import Counted, Ledger, Spend
from forge.core.text import change_flag
from forge.store.base import AllLedgers, Place, RolledUp, Totals
from forge.store.local.feed import LocalFeed
from forge.store.local.folder import Folder
from forge.store.local.replay import IndexWriter, locked_index, read_current, read_rolled_up
from forge.store.projection import Position, Projection, Query
from forge.store.rollups import RollupQuery
from forge.timeline.parsing import note_damage, parse_event

_MAX_HOLDS_BYTES = 16 * 1024 * 1024


class _LocalReader:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    @property
    def folder(self) -> Folder:
        return self._folder.readable()

    def totals(
        self, change: str, spans: Sequence[Span] = (), listed: Sequence[Span] = ()
    ) -> Totals:
        state = self._load(Query([change], spans, listed))
        return Totals(
            self._ledger(change, state), [*map(state.sum_over, spans)], state.within(listed)
        )

    def stored_ids(self, ids: Collection[str], since: Place) -> set[str]:
        return self.folder.timeline.ids_among(ids, since)

    def holds(self) -> list[Hold]:
        content = files.read_bytes(self._folder.holds_path, _MAX_HOLDS_BYTES)
        return holds_from_json(content, self._folder.context.timestamp())

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        return self._load(Query(keys=keys)).counted(keys) if keys else {}

    def ledgers(self) -> AllLedgers:
        state, found = self._load(Query(None)), AllLedgers({}, {})
        for change in {*state.ledgers, *self.folder.ledgers.changes()}:
            try:
                found.readable[change] = self._ledger(change, state)
            except DamagedLedgerError as error:
                found.damaged[change] = str(error)
        return found

    def sums(self, spans: Sequence[Span]) -> dict[str, Spend]:
        return self._load(Query(listed=spans)).within(spans)

    def _load(self, query: Query) -> Projection:
        return read_current(self.folder, query)

    def _ledger(self, change: str, state: Projection) -> Ledger:
        """Return the timeline's totals.

        The ledger file wins only if there is no history, or if it is higher after a gap in the
        history.
        """
        known, gaps = state.ledgers.get(change, (None, None))
        if known and gaps == state.gaps:
            return known
        try:
            on_file = self.folder.ledgers.read(change)
        except DamagedLedgerError:
            if not known:
                raise
            on_file = None
        if on_file is None:
            return known or Ledger()
        if known and (on_file == known.spend or any(map(lt, on_file, known.spend))):
            return known
        return Ledger(on_file, known.resets if known else 0, unadopted=True)


class LocalStore(_LocalReader):
    """A budget that is kept in a folder on this machine."""

    @contextmanager
    def transaction(self) -> Iterator["LocalTransaction"]:
        """Lock the folder, and let the block read and append."""
        with locked_index(self._folder) as index:
            yield LocalTransaction(self._folder, index)

    def totals(
        self, change: str, spans: Sequence[Span] = (), listed: Sequence[Span] = ()
    ) -> Totals:
        """Return the totals, with a note if the change's last events seem to have been lost."""
        totals = super().totals(change, spans, listed)
        if change and not self.folder.ledgers.holds(change, totals.ledger.spend):
            self._note_if_ledger_is_ahead(change)
        return totals

    def latest_session(self, change: str | None) -> str | None:
        """Return the session that last spent on a change, or on any change with None."""
        name = keys.last_session_key(change or "")
        return self._load(Query(texts=[name])).texts.get(name)

    def feed(self, wanted: EventFilter) -> LocalFeed:
        """Return a feed of the selected events, which begins with the oldest."""
        return LocalFeed(self._folder, wanted)

    def events(self, wanted: EventFilter, containing: str = "") -> Iterator[Event]:
        """Yield the selected events, and add a note for each damaged line."""
        return self._events_after({}, wanted, (wanted.id or containing).encode())

    def rolled_up(self, query: RollupQuery, wanted: EventFilter) -> RolledUp:
        """Return the rows of a roll-up, and those of the wanted events that it lacks."""
        rows, positions = read_rolled_up(self.folder, query)
        return RolledUp(rows, self._events_after(positions, wanted))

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

    def _events_after(
        self, positions: Mapping[str, Position], wanted: EventFilter, containing: bytes = b""
    ) -> Iterator[Event]:
        timeline = self.folder.timeline
        for name in timeline.names():
            start = positions.get(name, Position())
            for number, line in enumerate(timeline.lines(name, start.offset), start.lines + 1):
                if containing not in line:
                    continue
                if event := parse_event(line):
                    if wanted.matches(event):
                        yield event
                elif line.strip():
                    note_damage(self.folder.context, f"{timeline.path(name)} line {number}")


class LocalTransaction(_LocalReader):
    """Reads and appends while the folder is locked."""

    def __init__(self, folder: Folder, index: IndexWriter) -> None:
        super().__init__(folder)
        self.index = index
        self._asked: dict[str, Ledger] = {}
        self._holds: Sequence[Hold] | None = None

    @property
    def folder(self) -> Folder:
        """The folder itself, since locking it has restored whatever was lost."""
        return self._folder

    def set_holds(self, holds: Sequence[Hold]) -> None:
        """Have `append` replace all holds with these."""
        self._holds = holds

    def totals(
        self, change: str, spans: Sequence[Span] = (), listed: Sequence[Span] = ()
    ) -> Totals:
        """Return the totals, and remember to check that change's ledger file afterwards."""
        totals = super().totals(change, spans, listed)
        self._asked[change] = totals.ledger
        return totals

    def append(self, lines: Sequence[Line], already_stored: Sequence[Line] = ()) -> None:
        """Append events to the timeline and sync it, then update the index and the ledgers."""
        timeline, names = self.folder.timeline, self.index.names
        events = [line.event for line in lines]
        if events:
            name = timeline.current_name(events[0]["timestamp"], names)
            # A file's first line closes the file before, which may then be deleted.
            if names and not self.index.has_lines(name):
                self.index.commit()
                self._level_all_ledgers()
            self.folder.joined_path.unlink(missing_ok=True)
            size = self.folder.append(name, [line.text for line in lines], names, sync=True)
        try:
            if events:
                self.index.add_events(events, name, size)
            self._update_ledgers(events)
        except Exception as error:  # The spend is stored, so nothing may now say otherwise.
            self.folder.context.note(
                f"the timeline is up to date, but not the ledger: {describe(error)}"
            )
        if self._holds is not None:
            # A hold that cannot be freed lapses by itself, so stored spend stays a success.
            with suppress(OSError) if events else nullcontext():
                content = holds_to_json(self._holds).encode()
                files.replace(self.folder.holds_path, content, sync=False)

    def _load(self, query: Query) -> Projection:
        return self.index.load(query)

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
        state = self._load(Query(None))
        for change in state.ledgers:
            spend = self._ledger(change, state).spend
            if not self.folder.ledgers.holds(change, spend):
                try:
                    self.folder.ledgers.write(change, spend)
                except OSError as error:
                    self.folder.context.note(f"a ledger is behind the timeline: {describe(error)}")


def last_totals(events: Sequence[Event]) -> dict[str, Spend]:
    """Return the totals that each change has after these events."""
    last = {event["change"]: event for event in events if "total_tokens" in event}
    return {change: totals_of(event) for change, event in last.items()}
