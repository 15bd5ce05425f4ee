"""Keeps looked-up rates in a file, so that only one process has to import genai-prices."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from forge import files
from forge.core.errors import StoreError
from forge.pricing.rates import Schedule, Service, schedule_from_json

_MAX_ENTRIES = 200
_MAX_FILE_BYTES = 2 * 1024 * 1024
#: Long enough for another process to write the file, but not for it to import the package.
_SHORT_WAIT_SECONDS = 0.1
#: The modules whose code decides what is cached.
_RULE_FILES = ("catalog.py", "listings.py", "rates.py")


class RateCache:
    """Gives the list prices of services, from its file if it can. The file is disposable."""

    def __init__(self, path: Path, wait_seconds: float, *, read_only: bool = False) -> None:
        """Use the file at `path`, and wait up to `wait_seconds` for another process to fill it."""
        self._path = path
        self._wait_seconds = wait_seconds
        self._read_only = read_only
        self._schedules: dict[Service, Schedule] = {}
        self._unsaved: list[Service] = []

    def schedule(self, service: Service) -> Schedule:
        """Return the list prices of one service."""
        if service not in self._schedules:
            self.load([service])
        return self._schedules[service]

    def load(self, services: Iterable[Service]) -> None:
        """Make the prices of these services ready, and share any that had to be looked up."""
        missing = self._not_in_file(services)
        if not missing:
            return
        with self._lock() as held:
            # The process that held the lock before has probably looked up the same ones.
            for service in self._not_in_file(missing):
                from forge.pricing.catalog import look_up

                self._schedules[service] = look_up(service)
                self._unsaved.append(service)
            if held:
                self._write()

    def save(self) -> None:
        """Write the prices that could not be shared when they were looked up."""
        if self._unsaved:
            with self._lock() as held:
                if held:
                    self._write()

    def _not_in_file(self, services: Iterable[Service]) -> list[Service]:
        """Take what the file knows of these services, and return the others."""
        wanted = [service for service in dict.fromkeys(services) if service not in self._schedules]
        version = files.file_version(self._path) if wanted else None
        for service in wanted:
            schedule = _stored_schedule(self._path, version, service)
            if schedule:
                self._schedules[service] = schedule
        return [service for service in wanted if service not in self._schedules]

    @contextmanager
    def _lock(self) -> Iterator[bool]:
        """Try to take the lock, and yield whether it is held."""
        with ExitStack() as stack:
            held = False
            if not self._read_only:
                with suppress(StoreError, OSError):  # a timeout, or a folder we cannot write in
                    lock = Path(f"{self._path}.lock")
                    stack.enter_context(files.locked(lock, self._wait_seconds))
                    held = True
            if not held:  # the caller allowed for one long wait, not one for each model
                self._wait_seconds = min(self._wait_seconds, _SHORT_WAIT_SECONDS)
            yield held

    def _write(self) -> None:
        """Add the unsaved prices to what the file holds now. The caller holds the lock."""
        if not self._unsaved:
            return
        entries = _read_entries(self._path)
        entries |= {_entry_name(each): self._schedules[each].periods for each in self._unsaved}
        newest = dict(list(entries.items())[-_MAX_ENTRIES:])
        content = json.dumps({"schedules": newest}, separators=(",", ":"))
        with suppress(OSError):
            files.replace(self._path, content.encode(), sync=False)
            self._unsaved.clear()


def catalog_files() -> list[str]:
    """Return the files of genai-prices that change when it is upgraded, without importing it."""
    spec = find_spec("genai_prices")
    package = os.path.dirname(spec.origin or "") if spec else ""
    return [os.path.join(package, "data.py"), os.path.join(package, "__init__.py")]


@cache
def _catalog_identity() -> str:
    """Return a text that changes when genai-prices or Forge's pricing rules are upgraded."""
    rules = [os.path.join(os.path.dirname(__file__), name) for name in _RULE_FILES]
    versions = [files.file_version(path) for path in (*catalog_files(), *rules)]
    # The inode is left out, because it differs between containers of one image.
    return f"{zlib.crc32(repr([version[1:] for version in versions]).encode()):08x}"


def _entry_name(service: Service) -> str:
    """Each entry names its catalog, so two installations can share a file without clearing it."""
    return json.dumps([_catalog_identity(), *service])


# `version` is only part of the key: a long-lived process rereads the file when it has changed.
@lru_cache(maxsize=256)
def _stored_schedule(path: Path, version: object, service: Service) -> Schedule | None:
    try:
        return schedule_from_json(_entries_of(path, version)[_entry_name(service)])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


@lru_cache(maxsize=8)
def _entries_of(path: Path, version: object) -> dict[str, Any]:
    return _read_entries(path) if version else {}


def _read_entries(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(files.read_bytes(path, _MAX_FILE_BYTES) or b"")["schedules"])
    except (OSError, ValueError, TypeError, LookupError, RecursionError):
        return {}
