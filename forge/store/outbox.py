"""Keeps spend that a store has yet to receive, in one file for each write."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.core.entries import Entry, entry_from_json, entry_to_json, new_id
from forge.core.errors import StoreError
from forge.core.events import Event
from forge.core.paths import path_of
from forge.store.base import Place
from forge.store.local.folder import Folder

_FORMAT = 1


class Parcel(NamedTuple):
    """The spend of one write that may not have reached every store."""

    change: str
    session: str | None
    entries: Sequence[Entry]
    #: What a commit held whose answer was lost, in case it proves to have succeeded.
    unconfirmed: Sequence[Event] = ()
    #: A parcel in the personal outbox goes to this project's outbox next.
    project: str | None = None
    #: What the personal budget's events call that project.
    project_name: str | None = None
    #: For each budget, the place in its timeline before which this spend cannot lie.
    places: Mapping[str, Place] | None = None


class Outbox:
    """The parcels that wait for one store."""

    def __init__(self, folder: Folder, handed_over: Path | None = None) -> None:
        """`handed_over` is where the personal budget leaves parcels for this store."""
        self._folder = folder
        self.path = path_of(folder.path, "outbox")
        kept = path_of(folder.vault.path, "outbox") if folder.vault else None
        self._folders = [each for each in (self.path, kept, handed_over) if each]

    def put(self, parcel: Parcel) -> Path:
        """Store a parcel durably, and return its file."""
        if not os.path.isdir(self.path):
            self._folder.prepare()
            files.make_folder(self.path)
            files.sync_folder(self._folder.path)
        entries = [entry_to_json(entry) for entry in parcel.entries]
        content = json.dumps({"format": _FORMAT, **parcel._asdict(), "entries": entries}).encode()
        path = self.path / f"{time.time_ns()}-{new_id()}.json"
        files.replace(path, content)
        try:
            files.sync_folder(self.path)
        except OSError:  # The caller will say that the spend is not kept, so it must not be.
            path.unlink()
            raise
        self._folder.keep_file(path)
        return path

    def waiting(self) -> list[Path]:
        """Return the parcels that wait, oldest first."""
        found: dict[str, Path] = {}
        for folder in filter(os.path.isdir, self._folders):
            for name in os.listdir(folder):
                if name.endswith(".json"):
                    found.setdefault(name, folder / name)
        return [found[name] for name in sorted(found)]

    def remove(self, path: Path) -> None:
        """Delete a parcel that has been delivered, wherever it is kept."""
        for folder in self._folders:
            (folder / path.name).unlink(missing_ok=True)

    def refused(self) -> list[Path]:
        """Return the parcels that have been set aside."""
        return sorted(path for folder in self._folders for path in folder.glob("*.refused"))

    def set_aside(self, path: Path) -> Path:
        """Keep a parcel that can never be delivered, without letting it hold up the others."""
        kept = path.rename(path.with_suffix(".refused"))
        self.remove(path)
        return kept

    def read(self, path: Path) -> Parcel | None:
        """Return a parcel, or None if another process has delivered it since it was listed."""
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] != _FORMAT:
                raise ValueError("it is in a newer format")
            entries = [entry_from_json(entry) for entry in fields["entries"]]
            return Parcel(
                fields["change"],
                fields["session"],
                entries,
                fields["unconfirmed"],
                fields.get("project"),
                fields.get("project_name"),
                fields.get("places"),
            )
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise StoreError(
                f"{path} holds undelivered spend and cannot be read ({error}). "
                "Repair it, or record that spend by hand and delete the file"
            ) from None
