"""Keeps a second name for each of a store's files inside git's own folder.

`git clean -x` and `git stash --all` remove `.forge/`, but they never touch `.git/`. The files here
are hard links, so they take no space and are always current.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from itertools import takewhile
from pathlib import Path

from forge import files
from forge.core.errors import StoreError
from forge.core.names import path_of
from forge.core.text import shell_word
from forge.store.local.timeline import CLOSED_LIST, FILE_NAME, Timeline
from forge.timeline.reading import parse_event

#: Besides the timeline and the ledgers, these are worth keeping.
_SINGLE_FILES = ("index.sqlite-journal", "index.sqlite", "had-policy", f"timeline/{CLOSED_LIST}")
#: A cleaning that is under way looks like a person who deletes old files, but not for this long.
_CLEANING_SECONDS = 60


class BackedTimeline(Timeline):
    """A timeline that goes on in the backup's files if a cleaning strikes in mid-call."""

    def __init__(self, folder: Path, kept: Timeline) -> None:
        super().__init__(folder)
        self._kept = kept

    def names(self) -> list[str]:
        """Return the names of the monthly files, including those that a cleaning has removed."""
        names, kept = super().names(), self._kept.names()
        return sorted({*names, *kept}) if kept and kept[-1] not in names else names

    def open(self, name: str, mode: str = "rb") -> FileIO:
        """Open one of the monthly files, by whichever of its two names it still has."""
        try:
            return super().open(name, mode)
        except FileNotFoundError:
            return self._kept.open(name, mode)


class GitBackup:
    """Holds the files of one `.forge/` folder, in the same layout."""

    def __init__(self, path: Path, store: Path) -> None:
        self.path, self._store = path, store
        self._kept, self._working = (Timeline(path_of(each, "timeline")) for each in (path, store))
        self.timeline = BackedTimeline(self._working.folder, self._kept)

    def is_ahead(self) -> bool:
        """Return whether `.forge/` has lost history that is still here."""
        kept, working = _inodes(self._kept), _inodes(self._working)
        if kept and max(kept) not in working:
            return True
        replaced = (name for name in kept if working.get(name, kept[name]) != kept[name])
        return any(map(self._has_lost_events, replaced))

    def restore(self) -> None:
        """Put the files back in `.forge/`. The newest comes last, so a crash leaves it to do."""
        for name in (*_SINGLE_FILES, *_ledger_names(self.path)):
            if os.path.exists(self.path / name):
                link(self.path / name, self._store / name)
        for name in filter(self._has_lost_events, self._kept.names()):
            if merged := self._merged(name):
                files.replace(self._working.path(name), merged)
            else:
                link(self._kept.path(name), self._working.path(name))

    def keep(self) -> None:
        """Make the backup match `.forge/`. Files that a person has deleted there go here too."""
        kept, working = _inodes(self._kept), _inodes(self._working)
        for name in sorted(working):
            if working[name] != kept.get(name):
                self.keep_timeline(name)
        if deleted := kept.keys() - working.keys():
            is_still = time.time() - self._working.folder.stat().st_mtime > _CLEANING_SECONDS
            for name in deleted if is_still and max(kept) in working else ():
                self._kept.path(name).unlink()
        for name in _SINGLE_FILES:
            own = path_of(self.path, name)
            try:
                link(path_of(self._store, name), own, may_copy="sqlite" not in name)
            except OSError:
                if os.path.exists(own) and not self.is_ahead():
                    own.unlink()

    def keep_timeline(self, name: str) -> None:
        """Link a timeline file. Where the file system allows no link, copy what it has gained."""
        working, kept = self._working.path(name), self._kept.path(name)
        if not os.path.isdir(self._kept.folder):
            for ledger in _ledger_names(self._store):
                self.keep_file(self._store / ledger)
        try:
            link(working, kept, may_copy=False)
        except OSError:
            size = kept.stat().st_size if kept.exists() else 0
            if not (size and self._agree_up_to(size, name)):
                link(working, kept)
            else:
                with open(working, "rb") as source, open(kept, "ab") as target:
                    source.seek(size)
                    target.writelines(source)

    def keep_file(self, path: Path) -> None:
        """Keep one file of `.forge/` that has just been written, if git's folder allows that."""
        with suppress(OSError):
            link(path, self.path / path.relative_to(self._store))

    def refuse_other_owner(self) -> None:
        """Raise an error if someone other than the repository's owner made this, as with sudo."""
        top = self.path.parent
        owner = top.parent.stat().st_uid
        folders = filter(os.path.isdir, (top, self.path, self._kept.folder))
        if any(folder.stat().st_uid != owner for folder in folders):
            raise StoreError(
                f"{top} belongs to another user, so git clean -x would erase new spend. Take it "
                f"back with `sudo chown -R {owner} {shell_word(str(top))}` and try again"
            )

    def _has_lost_events(self, name: str) -> bool:
        """Return whether a file in `.forge/` lacks events, as after `git stash pop` or a copy."""
        try:
            # A stash may end in a line that has since been cut off, so only whole lines count.
            size = min(self._working.size(name), self._kept.size(name))
            if self._agree_up_to(size, name):
                return any(map(parse_event, self._kept.lines(name, size)))
            return not _ids(self._working, name).issuperset(_ids(self._kept, name))
        except FileNotFoundError:
            return True

    def _merged(self, name: str) -> bytes | None:
        """Return the events of both files, or None if the backup has them all.

        Each change's last event sets its ledger, so what `.forge/` has lost comes last.
        """
        if not self._working.path(name).exists():
            return None
        own = _ids(self._kept, name)
        theirs = dict(_events(self._working, name))
        added = [line for key, line in theirs.items() if key not in own]
        lines = list(self._kept.lines(name))
        shared = len(list(takewhile(lambda line: _id_of(line) in theirs, lines)))
        return b"".join([*lines[:shared], *added, *lines[shared:]]) if added else None

    def _agree_up_to(self, size: int, name: str) -> bool:
        with self._kept.open(name) as one, self._working.open(name) as other:
            return files.checksum_before(one, size) == files.checksum_before(other, size)


def _inodes(timeline: Timeline) -> dict[str, int]:
    """Tell each monthly file from any other that had its name, in one call to the system."""
    try:
        with os.scandir(timeline.folder) as entries:
            return {each.name: each.inode() for each in entries if FILE_NAME.fullmatch(each.name)}
    except (FileNotFoundError, NotADirectoryError):
        return {}


def _id_of(line: bytes) -> object:
    event = parse_event(line)
    return event and event.get("id", line)


def _events(timeline: Timeline, name: str) -> Iterator[tuple[object, bytes]]:
    return ((key, line) for line in timeline.lines(name) if (key := _id_of(line)))


def _ids(timeline: Timeline, name: str) -> set[object]:
    return {key for key, _ in _events(timeline, name)}


def _ledger_names(folder: Path) -> list[str]:
    from glob import glob  # Unlike `Path.glob`, it lets a folder vanish in mid-search.

    return glob("changes/*/budget.yaml", root_dir=folder)


def link(source: Path, target: Path, *, may_copy: bool = True) -> None:
    """Make `target` another name for `source`, replacing it atomically."""
    found = os.stat(source)
    try:
        if os.path.samestat(found, os.stat(target)):
            return
    except FileNotFoundError:
        files.make_folder(target.parent)
    temporary = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        os.link(source, temporary)
    except OSError as error:
        if not may_copy or isinstance(error, FileNotFoundError):
            raise
        import shutil

        shutil.copyfile(source, temporary)
    files.move_over(temporary, target)
