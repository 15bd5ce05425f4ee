"""Answers queries from the index plus whatever of the timeline it has not taken in yet."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from forge.core.context import Context
from forge.core.errors import StoreError
from forge.core.events import Event
from forge.store.local import index
from forge.store.local.folder import Folder
from forge.store.local.index import Index
from forge.store.local.standby import Standby
from forge.store.local.stretches import Stretch, Stretches
from forge.store.projection import Position, Projection, Query
from forge.store.rollups import RollupQuery, RollupRow
from forge.timeline.facts import facts_of
from forge.timeline.parsing import note_damage

#: Each commit rewrites most of a large index, so a rebuild with no deadline makes few of them.
_BATCHES_IN_A_COMMIT = 8
#: After its first write, a process commits to the index only once for this many events. Others
#: read the events in between from the timeline, as they would after a crash.
EVENTS_IN_A_COMMIT = 32

_idle_writers: Standby["IndexWriter"] = Standby()


def read_indexed(folder: Folder, query: Query) -> Projection:
    """Return what the index alone says, or nothing if it cannot be read."""
    with suppress(*index.FAULTS), closing(Index(folder.index_path, writable=False)) as opened:
        return opened.load(query)
    return Projection()


def read_current(folder: Folder, query: Query) -> Projection:
    """Return the present state. It catches up in memory, with no lock and no write."""
    state = read_indexed(folder, query)
    names = folder.timeline.names()
    unread = _unread(folder, state, names)
    if unread is None:
        state, unread = Projection(), names
    _forget_deleted(state, names)
    for stretch in Stretches(folder.timeline, unread, state, folder.context.now()).read():
        stretch.added.narrow(query)
        _take(stretch, state, folder.context)
        if stretch.is_full and folder.context.out_of_time():
            raise StoreError(
                "the index is far behind the timeline. To rebuild it, run: forge doctor"
            )
    return state


def read_rolled_up(
    folder: Folder, query: RollupQuery
) -> tuple[list[RollupRow], dict[str, Position]]:
    """Return a roll-up's rows and how far they reach, or nothing if they cannot be relied on."""
    names = folder.timeline.names()
    with suppress(*index.FAULTS), closing(Index(folder.index_path, writable=False)) as opened:
        rows, positions = opened.rolled_up(query, names)
        # Only a pass over the events names each damaged line.
        is_damaged = any(at.damage_line for name, at in positions.items() if name in names)
        if not is_damaged and folder.timeline.unread(positions, names) is not None:
            return rows, positions
    return [], {}


@contextmanager
def locked_index(folder: Folder) -> Iterator["IndexWriter"]:
    """Take the lock, and bring the index up to date with the timeline."""
    with folder.locked():
        writer = _idle_writers.take(folder.index_path) or IndexWriter(folder)
        try:
            writer.open(folder)
            yield writer
        except BaseException:
            writer.close()
            raise
        _idle_writers.keep(folder.index_path, writer)


class IndexWriter:
    """Adds the timeline's new events to the index, and holds the latest until their commit."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.names: list[str] = []
        self._index: Index | None = None
        #: What has been read from the timeline and is not in the index yet.
        self._pending = Projection()
        #: The version of the index that `_pending` carries on from, if this writer left it so.
        self._saved_version: object = None
        self._unsaved_lines, self._has_written = 0, False

    def open(self, folder: Folder) -> None:
        """Bring the index up to date for one call, or build it again if it does not fit."""
        self._folder, self.names = folder, folder.timeline.names()
        try:
            if not self._is_as_saved():
                self.close()
                self._index = Index(self._folder.index_path, writable=True)
                self._pending = self._index.load(Query())
        except index.FAULTS:
            self._rebuild()
            return
        unread = _unread(self._folder, self._pending, self.names)
        if unread is None:
            self._rebuild()
        else:
            self._catch_up(unread)

    def close(self) -> None:
        """Close the index."""
        self._saved_version = None
        if self._index:
            self._index.close()

    def load(self, query: Query) -> Projection:
        """Return what `query` asks for, including whatever could not be saved."""
        try:
            state = self._opened().load(query)
        except index.FAULTS:
            self._rebuild()
            state = self._opened().load(query)
        state.extend(self._pending)
        return state

    def add_events(self, events: Sequence[Event], name: str, size: int) -> None:
        """Take in events that were just appended to the file `name`, now `size` bytes long."""
        batch = [*map(facts_of, events)]
        self._pending.apply_all(batch, self._folder.context.now())
        self._pending.rollups[name].add_all(batch)
        start, timeline = self._pending.positions.get(name, Position()), self._folder.timeline
        self._pending.positions[name] = timeline.advanced(
            name, start, size, start.lines + len(events)
        )
        self._unsaved_lines += len(events)
        # The index must know of a new file at once, or deleting the one before would be a gap.
        may_wait = self._has_written and self._saved_version and start.lines
        if not may_wait or self._unsaved_lines >= EVENTS_IN_A_COMMIT:
            self._save()
        self._has_written = True

    def add_texts(self, texts: Mapping[str, str]) -> None:
        """Keep texts that no event holds. They last only until the index is built again."""
        self._pending.texts |= texts
        self._save()

    def commit(self) -> None:
        """Put the events that are waiting into the index now."""
        if self._unsaved_lines:
            self._save()

    def has_lines(self, name: str) -> bool:
        """Return whether anything has been written to a timeline file."""
        return self._pending.positions.get(name, Position()).lines > 0

    def _is_as_saved(self) -> bool:
        with suppress(*index.FAULTS):
            return bool(self._saved_version) and self._opened().version() == self._saved_version
        return False

    def _opened(self) -> Index:
        if self._index is None:
            raise RuntimeError("the index is not open")
        return self._index

    def _rebuild(self) -> None:
        self.close()
        try:
            index.discard(self._folder.index_path)
            self._index = Index(self._folder.index_path, writable=True)
        except index.FAULTS as error:
            self._note_fault(error)
            self._index = Index(None, writable=True)
        self._pending = Projection()
        self._catch_up(self.names)

    def _catch_up(self, unread: list[str]) -> None:
        _forget_deleted(self._pending, self.names)
        if not unread:
            return
        self._folder.timeline.sync(unread[-1])
        for stretch in self._stretches(unread):
            _take(stretch, self._pending, self._folder.context)
            self._save()
            if stretch.is_full and self._folder.context.out_of_time():
                raise StoreError(
                    "the index is being rebuilt from a long timeline. Each try carries on from "
                    "the last; to finish it now, run: forge doctor"
                )

    def _stretches(self, unread: list[str]) -> Iterator[Stretch]:
        context = self._folder.context
        stretches = Stretches(self._folder.timeline, unread, self._pending, context.now())
        if context.deadline is not None or not stretches.is_long:
            return stretches.read(roll_up=True)
        from forge.reading_ahead import read_ahead

        return read_ahead(stretches.read(_BATCHES_IN_A_COMMIT, roll_up=True))

    def _save(self) -> None:
        self._saved_version, self._unsaved_lines = None, 0
        try:
            self._opened().add(self._pending)
        except index.FAULTS as error:
            self._note_fault(error)
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                with suppress(OSError):
                    index.discard(self._folder.index_path)
        else:
            self._pending.clear()
            with suppress(*index.FAULTS):
                self._saved_version = self._opened().version()

    def _note_fault(self, error: Exception) -> None:
        note = f"{self._folder.index_path} was not updated ({error}); totals are not affected"
        self._folder.context.note(note)


def _unread(folder: Folder, state: Projection, names: Sequence[str]) -> list[str] | None:
    """Return the files that `state` is behind on, or None if it no longer fits them at all."""
    timeline = folder.timeline
    unread = timeline.unread(state.positions, names)
    if unread is None:
        note = f"{timeline.folder} was edited or cut short, so totals now follow what it holds"
        folder.context.note(note)
        return None
    for name, position in state.positions.items():
        if position.damage_line and name in names:
            note_damage(folder.context, f"{timeline.path(name)} line {position.damage_line}")
    return unread


def _forget_deleted(state: Projection, names: Sequence[str]) -> None:
    # Deleting old files is housekeeping. With the newest one gone, ledger files may know more.
    if state.positions and max(state.positions) not in names:
        state.gaps += 1
    state.deleted_files |= state.positions.keys() - names
    state.positions = {name: at for name, at in state.positions.items() if name in names}


def _take(stretch: Stretch, state: Projection, context: Context) -> None:
    state.take_sequel(stretch.added)
    for place in stretch.damage:
        note_damage(context, place)
