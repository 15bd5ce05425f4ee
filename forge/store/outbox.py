"""Keeps spend that a store has yet to receive, in one file for each write."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from forge import files
from forge.core.entries import Entry, new_id
from forge.core.errors import StoreError
from forge.core.events import Event
from forge.core.names import path_of
from forge.core.responses import Response, Usage
from forge.store.local.folder import Folder

_FORMAT = 2
#: Format 1 held an entry as a list of these values, and a response as a list of its own fields.
_FORMAT_1_ENTRY = (
    *("id", "labels", "tokens", "usd_nanos", "tool_calls", "response", "spent_at"),
    *("needs_admission", "unused", "identity", "is_final"),
)


class PendingWrite(NamedTuple):
    """The spend of one write that may not have reached every store."""

    change: str
    session: str | None
    entries: Sequence[Entry]
    #: What a commit held whose answer was lost, in case it proves to have succeeded.
    unconfirmed: Sequence[Event] = ()
    #: Once the personal budget has the write, it goes on to the project with this key.
    project: str | None = None
    #: What the personal budget's events call the project, and what it puts before its `--id`s.
    project_name: str | None = None
    id_prefix: str | None = None
    project_root: str | None = None


class Outbox:
    """The writes that wait in one place."""

    def __init__(self, folder: Folder, name: str = "outbox") -> None:
        """Describe the outbox that has a name in a budget's folder."""
        self._folder, self.path = folder, path_of(folder.path, name)
        self._copies = [self.path, *([path_of(folder.backup.path, name)] if folder.backup else ())]

    def put(self, write: PendingWrite) -> Path:
        """Store a write durably, and return its file."""
        if not os.path.isdir(self.path):
            self._folder.prepare()
            files.make_folder(self.path)
            files.sync_folder(self.path.parent)
        fields = write._asdict() | {"entries": [*map(_entry_fields, write.entries)]}
        path = self.path / f"{time.time_ns()}-{new_id()}.json"
        files.replace(path, json.dumps({"format": _FORMAT, **fields}).encode())
        try:
            files.sync_folder(self.path)
        except OSError:  # The caller will say that the spend is not kept, so it must not be.
            path.unlink()
            raise
        self._folder.keep_file(path)
        return path

    def waiting(self, ending: str = ".json") -> list[Path]:
        """Return the files of the writes that wait, or with ".refused" of those set aside."""
        found: dict[str, Path] = {}
        for folder in filter(os.path.isdir, self._copies):
            for name in os.listdir(folder):
                if name.endswith(ending):
                    found.setdefault(name, folder / name)
        return list(found.values())

    def remove(self, path: Path) -> None:
        """Delete a write that has been delivered, together with its copy."""
        for folder in self._copies:
            (folder / path.name).unlink(missing_ok=True)

    def set_aside(self, path: Path) -> Path:
        """Keep a write that can never be delivered, without letting it hold up the others."""
        kept = path.rename(path.with_suffix(".refused"))
        self.remove(path)
        return kept


def read_pending(path: Path) -> PendingWrite | None:
    """Return a write, or None if another process has delivered it since it was listed."""
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] not in (1, _FORMAT):
            raise ValueError("it is in a newer format")
        known = {name: fields[name] for name in PendingWrite._fields if name in fields}
        return PendingWrite(**known)._replace(entries=[*map(_entry, fields["entries"])])
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise StoreError(
            f"{path} holds undelivered spend and cannot be read ({error}). "
            "Repair it, or record that spend by hand and delete the file"
        ) from None


def _entry_fields(entry: Entry) -> dict[str, Any]:
    return entry._asdict() | {"response": entry.response and entry.response._asdict()}


def _entry(stored: Any) -> Entry:
    fields = _named(stored, _FORMAT_1_ENTRY)
    fields.pop("unused", None)
    entry = Entry(**fields)._replace(response=fields["response"] and _response(fields["response"]))
    usage = entry.response.usage if entry.response else ()
    if min(entry.tokens, entry.usd_nanos or 0, entry.tool_calls, *usage) < 0:
        raise ValueError("an amount is negative")
    return entry


def _response(stored: Any) -> Response:
    """JSON has made a list of each tuple."""
    response = Response(**_named(stored, Response._fields))
    return response._replace(
        usage=Usage(*response.usage),
        variant=response.variant and (response.variant[0], response.variant[1]),
        passes=tuple((name, Usage(*kinds)) for name, kinds in response.passes),
        media=tuple((name, count) for name, count in response.media),
        pass_usd_nanos=tuple(response.pass_usd_nanos),
        pass_media=tuple(tuple((name, n) for name, n in each) for each in response.pass_media),
    )


def _named(stored: Any, names: Sequence[str]) -> dict[str, Any]:
    return dict(zip(names, stored, strict=False) if isinstance(stored, list) else stored)
