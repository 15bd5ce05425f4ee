"""Keeps a second name for each of a store's files inside git's own folder.

`git clean -x` and `git stash --all` remove `.forge/`, but they never touch `.git/`. The files here
are hard links, so they take no space and are always current.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from forge import files
from forge.core.paths import path_of
from forge.store.local.timeline import Timeline
from forge.timeline.parsing import parse_event

#: Besides the timeline and the ledgers, these are worth keeping.
_SINGLE_FILES = ("index.sqlite-journal", "index.sqlite", "had-policy")

#: How a timeline file in `.forge/` compares with the vault's. An "older" one lacks events at its
#: end, as after `git stash pop`. A "restarted" one was begun after the first had been removed.
_Relation = Literal["current", "missing", "older", "restarted"]


class Vault:
    """Holds the files of one `.forge/` folder, in the same layout."""

    def __init__(self, path: Path, store: Path) -> None:
        self.path, self._store = path, store
        self._kept, self._working = (Timeline(path_of(each, "timeline")) for each in (path, store))

    def is_ahead(self) -> bool:
        """Return whether `.forge/` has lost history that is still here."""
        return any(self._relation(name) != "current" for name in self._kept.names()[-1:])

    def restore(self) -> None:
        """Put the files back in `.forge/`. The newest comes last, so a crash leaves it to do."""
        for name in (*_SINGLE_FILES, *_ledger_names(self.path)):
            with suppress(FileNotFoundError):
                link(self.path / name, self._store / name)
        for name in self._kept.names():
            relation = self._relation(name)
            if relation == "restarted":
                lines = [line.decode().rstrip("\n") for line in self._working.lines(name)]
                self._kept.append(name, lines, sync=True)
            if relation != "current":
                link(self._kept.path(name), self._working.path(name))

    def keep(self) -> None:
        """Make the vault match `.forge/`. Files that a person has deleted there go here too."""
        kept, working = self._kept.names(), self._working.names()
        if working and not kept:
            for name in _ledger_names(self._store):
                self.keep_file(self._store / name)
        for name in working:
            _mirror_timeline(self._working.path(name), self._kept.path(name))
        for name in {*kept} - {*working}:
            self._kept.path(name).unlink()
        for name in _SINGLE_FILES:
            try:
                link(
                    path_of(self._store, name),
                    path_of(self.path, name),
                    may_copy=name == "had-policy",
                )
            except OSError:
                path_of(self.path, name).unlink(missing_ok=True)

    def keep_file(self, path: Path) -> None:
        """Keep one file of `.forge/` that has just been written, if git's folder allows that."""
        with suppress(OSError):
            link(path, self.path / path.relative_to(self._store))

    def _relation(self, name: str) -> _Relation:
        kept, working = self._kept.path(name), self._working.path(name)
        try:
            if os.path.samefile(kept, working):
                return "current"
        except FileNotFoundError:
            return "missing"
        size = self._working.size(name)  # A stash may hold a line that has since been cut off.
        if _agree_up_to(size, kept, working):
            has_more = any(map(parse_event, self._kept.lines(name, size)))
            return "older" if has_more else "current"
        first = next(filter(None, map(parse_event, self._working.lines(name))), None)
        if first and not self._kept.ids_among([first.get("id", "")], (name, 0)):
            return "restarted" if kept.stat().st_size else "current"
        return "current"  # It has grown, or a person has edited it.


def _ledger_names(folder: Path) -> list[str]:
    return [str(path.relative_to(folder)) for path in folder.glob("changes/*/budget.yaml")]


def _agree_up_to(size: int, first: Path, second: Path) -> bool:
    with open(first, "rb") as one, open(second, "rb") as other:
        return files.checksum_before(one, size) == files.checksum_before(other, size)


def _mirror_timeline(working: Path, kept: Path) -> None:
    """Link a timeline file. Where the file system allows no link, copy what it has gained."""
    try:
        link(working, kept, may_copy=False)
    except OSError:
        if not (kept.exists() and _agree_up_to(kept.stat().st_size, working, kept)):
            link(working, kept)
            return
        with open(working, "rb") as source, open(kept, "ab") as target:
            source.seek(target.tell())
            target.writelines(source)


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
    except OSError:
        if not may_copy:
            raise
        import shutil

        shutil.copyfile(source, temporary)
    os.replace(temporary, target)
