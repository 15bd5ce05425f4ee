"""Spend that waits for the shared store: one file for each write that did not get through."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.core.entries import Entry, entry_from_json, entry_to_json, new_id
from forge.core.errors import StoreError
from forge.core.events import Event
from forge.store.local.folder import Folder

_FORMAT = 1


class Parcel(NamedTuple):
    """The spend of one write that did not get through."""

    change: str
    session: str | None
    entries: Sequence[Entry]
    #: What a commit held whose answer was lost, in case it proves to have succeeded.
    unconfirmed: Sequence[Event] = ()


class Outbox:
    """The folder in which parcels wait."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.path = folder.path / "outbox"

    def put(self, parcel: Parcel) -> None:
        """Store a parcel durably."""
        self._folder.prepare()
        self.path.mkdir(exist_ok=True)
        entries = [entry_to_json(entry) for entry in parcel.entries]
        content = json.dumps({"format": _FORMAT, **parcel._asdict(), "entries": entries}).encode()
        files.replace(self.path / f"{time.time_ns()}-{new_id()}.json", content)
        files.sync_folder(self.path)
        files.sync_folder(self._folder.path)

    def waiting(self) -> list[Path]:
        """Return the parcels that wait, oldest first."""
        if not os.path.isdir(self.path):
            return []
        return [
            self.path / name for name in sorted(os.listdir(self.path)) if name.endswith(".json")
        ]

    def refused(self) -> list[Path]:
        """Return the parcels that have been set aside."""
        return sorted(self.path.glob("*.refused"))

    def set_aside(self, path: Path) -> Path:
        """Keep a parcel that can never be delivered, without letting it hold up the others."""
        return path.rename(path.with_suffix(".refused"))

    def read(self, path: Path) -> Parcel | None:
        """Return a parcel, or None if another process has delivered it since it was listed."""
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] != _FORMAT:
                raise ValueError("it is in a newer format")
            entries = [entry_from_json(entry) for entry in fields["entries"]]
            return Parcel(fields["change"], fields["session"], entries, fields["unconfirmed"])
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise StoreError(
                f"{path} holds undelivered spend and cannot be read ({error}). "
                "Repair it, or record that spend by hand and delete the file"
            ) from None
