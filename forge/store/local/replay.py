"""Reads the lines of the timeline that the index has not taken in yet.

A writer adds them to the index. A reader adds them to its own answer, and changes no file.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice

from forge.core import events
from forge.core.errors import StoreError
from forge.core.events import Event
from forge.store.local import index
from forge.store.local.folder import Folder
from forge.store.local.index import CHECKED_LEDGERS, Index, Progress
from forge.store.local.timeline import Position
from forge.store.tables import LEDGERS, Row, Rows, Select, merge_selected
from forge.store.totals import Additions, add_up, ledger_row
from forge.timeline.reading import MAX_DAMAGE_NOTES, note_damage, parse_event

#: This many lines are added up at once, and a deadline is checked between batches.
BATCH_LINES = 10_000
#: Each commit rewrites most of a large index, so a rebuild with no deadline makes few of them.
_BATCHES_IN_A_COMMIT = 8
#: The doubt about a ledger whose last event may be among lines that are damaged or gone. Any other
#: doubt is the place of a line whose running totals do not follow from those before.
GAP = "gap"


class Replay:
    """Works out what the lines after some point in the timeline add."""

    def __init__(
        self, folder: Folder, names: Sequence[str], progress: Progress, ledgers: Rows
    ) -> None:
        """Begin at `progress`. `ledgers` has the rows that running totals are checked against."""
        self._timeline, self._context = folder.timeline, folder.context
        self._positions = {name: at for name, at in progress.positions.items() if name in names}
        #: The files that have been deleted since `progress` was saved.
        self.deleted = sorted(progress.positions.keys() - names)
        self.progress = Progress(self._positions, [*progress.deleted, *self.deleted])
        self._ledgers = dict(ledgers)
        self._undoubted = {key for key, row in ledgers.items() if not row[-1]}
        #: The rows that have changed since the last batch.
        self._changed: Rows = {}
        # Deleting old files is housekeeping. With the newest one gone, ledger files may know more.
        if progress.positions and max(progress.positions) not in names:
            self._doubt_all()

    def batches(self, unread: Sequence[str], size: int) -> Iterator[tuple[str, Additions, bool]]:
        """Yield each batch of lines as its file, what it adds, and whether it is full."""
        if self.deleted:
            yield "", self._added(iter(())), False
        for name in unread:
            lines, is_full = self._timeline.lines(name, self._position(name).offset), True
            while is_full:
                before = self._position(name).lines
                added = self._added(self._events(name, islice(lines, size)))
                is_full = self._position(name).lines - before == size
                yield name, added, is_full

    def _added(self, stream: Iterator[Event]) -> Additions:
        added = add_up(stream, self._context.now())
        added[LEDGERS.name], self._changed = self._changed, {}
        return added

    def _events(self, name: str, lines: Iterator[bytes]) -> Iterator[Event]:
        """Yield the events among some lines, note the damaged ones, and move the position on."""
        offset, number, _, damage = self._position(name)
        for line in lines:
            number += 1
            if event := parse_event(line):
                if "total_tokens" in event:
                    self._move_ledger(event, name, number)
                yield event
            elif line.strip():
                self._doubt_all()
                note_damage(self._context, f"{self._timeline.path(name)} line {number}")
                damage = [*damage, (offset, number)][: MAX_DAMAGE_NOTES + 1]
            offset += len(line)
        self._positions[name] = self._timeline.position(name, offset, number, damage)

    def _move_ledger(self, event: Event, name: str, number: int) -> None:
        """Take an event's running totals, or work them out if they do not follow from the last."""
        key, row = (event["change"],), ledger_row(event)
        before, doubt = self._ledgers.get(key), ""
        if before and (expected := _expected(event, before)) and expected != row[:4]:
            row = *(max(0, amount) for amount in expected), *row[4:]
            doubt = before[-1] or f"{name} line {number}"
        self._ledgers[key] = self._changed[key] = (*row, doubt)
        if doubt:
            self._undoubted.discard(key)
        else:
            self._undoubted.add(key)

    def _doubt_all(self) -> None:
        while self._undoubted:
            key = self._undoubted.pop()
            self._ledgers[key] = self._changed[key] = (*self._ledgers[key][:-1], GAP)

    def _position(self, name: str) -> Position:
        return self._positions.get(name, Position())


def _expected(event: Event, before: Row) -> Row | None:
    """Return the running totals that an event must have, if the row before it tells."""
    kind, (tokens, usd_nanos, tool_calls, records, resets, _, doubt) = event["event"], before
    # The copy of a server's event has the whole team's totals.
    if kind not in (events.RECORD, events.VOID) or "store" in event:
        return None
    if doubt == GAP or event.get("total_resets", resets + 1) > resets:
        return None
    if kind == events.VOID and events.read_totals(event) == before[:4]:
        return None  # It voids a record that a reset has already taken off the ledger.
    expected = (
        tokens + event["tokens"],
        usd_nanos + event["usd_nanos"],
        tool_calls + event["tool_calls"],
        records + (1 if kind == events.RECORD else -1),
    )
    if event["total_resets"] < resets:  # It was copied from another clone, and must lower nothing.
        return tuple(map(max, expected, events.read_totals(event)))
    return expected


def read_current(folder: Folder, selects: Sequence[Select]) -> tuple[list[Rows], Progress]:
    """Return the selected rows as they are now. This takes no lock and writes nothing."""
    names, unread = folder.timeline.names(), None
    with suppress(*index.FAULTS), closing(Index(folder.index_path, writable=False)) as opened:
        progress, found = opened.begin(), opened.select(selects, names)
        names = folder.timeline.names()  # The index may know a file that was begun just now.
        unread = _unread(folder, progress, names)
    if unread is None:
        found, progress, unread = [{} for _ in selects], Progress({}), names
    pairs = zip(selects, found, strict=True)
    ledgers = next((rows for select, rows in pairs if select.table is CHECKED_LEDGERS), {})
    replay = Replay(folder, names, progress, ledgers)
    for _, added, is_full in replay.batches(unread, BATCH_LINES):
        merge_selected(selects, found, added)
        if is_full and folder.context.out_of_time():
            raise StoreError(
                "the index is far behind the timeline. To rebuild it, run: forge doctor"
            )
    return found, replay.progress


@contextmanager
def locked_index(folder: Folder) -> Iterator["IndexWriter"]:
    """Take the lock, and bring the index up to date with the timeline."""
    with folder.locked(), closing(IndexWriter(folder)) as writer:
        writer.open()
        yield writer
        writer.set_aside()


class IndexWriter:
    """Keeps the index level with the timeline. If it cannot, it answers as a reader does."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self.names = folder, folder.timeline.names()
        self._index: Index | None = None
        self._progress = Progress({})

    def open(self) -> None:
        """Bring the index up to date, or build it again if it does not fit the timeline."""
        try:
            self._index = Index.for_writing(self._folder.index_path)
            self._progress = self._index.begin()
        except index.FAULTS:
            self._rebuild()
            return
        unread = _unread(self._folder, self._progress, self.names)
        if unread is None:
            self._rebuild()
        elif unread or self._progress.positions.keys() - self.names:
            self._catch_up(unread)

    def set_aside(self) -> None:
        """Leave the index open for this process's next write."""
        if self._index:
            self._index.set_aside()
        self._index = None

    def close(self) -> None:
        """Close the index, unless it was set aside."""
        if self._index:
            self._index.close()
        self._index = None

    def select(self, selects: Sequence[Select]) -> tuple[list[Rows], Progress]:
        """Return the selected rows as they are now."""
        if self._index:
            try:
                return self._index.select(selects, self.names), self._progress
            except index.FAULTS:
                self._rebuild()
        return read_current(self._folder, selects)

    def add_events(self, appended: Sequence[Event], name: str, size: int) -> None:
        """Take in events that were just appended to the file `name`, now `size` bytes long."""
        added = add_up(appended, self._folder.context.now())
        added[LEDGERS.name] = {key: (*row, "") for key, row in added[LEDGERS.name].items()}
        positions, deleted = self._progress
        _, lines, _, damage = positions.get(name, Position())
        reached = self._folder.timeline.position(name, size, lines + len(appended), damage)
        self._save(added, name, Progress({**positions, name: reached}, deleted))

    def commit(self) -> None:
        """Put the events that this process has held back into the index now."""
        with self._closing_after_fault():
            if self._index:
                self._index.commit()

    def _rebuild(self) -> None:
        self.close()
        try:
            index.discard(self._folder.index_path)
            self._index = Index(self._folder.index_path, writable=True)
        except index.FAULTS as error:
            self._note_fault(error)
            return
        self._progress = Progress({})
        self._catch_up(self.names)

    def _catch_up(self, unread: Sequence[str]) -> None:
        folder, context = self._folder, self._folder.context
        ledgers: Rows = {}
        if self._index and self._progress.positions:
            try:
                (ledgers,) = self._index.select([Select(CHECKED_LEDGERS)], self.names)
            except index.FAULTS:
                self._rebuild()
                return
        if unread:
            folder.timeline.sync(unread[-1])
            folder.timeline.note_closed(self.names[:-1])
        replay = Replay(folder, self.names, self._progress, ledgers)
        size = BATCH_LINES * (_BATCHES_IN_A_COMMIT if context.deadline is None else 1)
        for name, added, is_full in replay.batches(unread, size):
            self._save(added, name, replay.progress, () if name else replay.deleted)
            if not self._index:
                return
            if is_full and context.out_of_time():
                raise StoreError(
                    "the index is being rebuilt from a long timeline. Each try carries on from "
                    "the last; to finish it now, run: forge doctor"
                )

    def _save(
        self, added: Additions, name: str, progress: Progress, deleted: Sequence[str] = ()
    ) -> None:
        with self._closing_after_fault():
            if self._index:
                self._index.add(added, name, progress, deleted)
                self._progress = progress

    @contextmanager
    def _closing_after_fault(self) -> Iterator[None]:
        try:
            yield
        except index.FAULTS as error:
            self.close()
            self._note_fault(error)
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                with suppress(OSError):
                    index.discard(self._folder.index_path)

    def _note_fault(self, error: Exception) -> None:
        note = f"{self._folder.index_path} was not updated ({error}); totals are not affected"
        self._folder.context.note(note)


def _unread(folder: Folder, progress: Progress, names: Sequence[str]) -> list[str] | None:
    """Return the files that an index is behind on, or None if it no longer fits them at all."""
    timeline = folder.timeline
    unread = timeline.unread(progress.positions, names)
    if unread is None:
        note = f"{timeline.folder} was edited or cut short, so totals now follow what it holds"
        folder.context.note(note)
        return None
    for name in names:
        for _, number in progress.positions.get(name, Position()).damage:
            note_damage(folder.context, f"{timeline.path(name)} line {number}")
    return unread
