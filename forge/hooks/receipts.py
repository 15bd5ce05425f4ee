"""Remembers which logs an import has counted in full, so that the next one need not read them.

A receipt is kept in the index, beside the keys that it stands for. Whatever makes the index lose
a key also makes it lose every receipt.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from forge.budget.budgets import Budgets
from forge.budget.faults import storage_faults
from forge.core.entries import new_id
from forge.core.text import storable
from forge.core.version import __version__
from forge.hosts.base import Host
from forge.store.local.replay import locked_index, read_current
from forge.store.projection import Query

Log = tuple[Host, Path]

#: File times are coarse, so a log this young could change again and keep its time.
_SETTLING_SECONDS = 2
_LATEST_IMPORT = "latest-import"


class Receipts:
    """Holds the receipts of some logs. A shared budget gives none, as its keys are on a server."""

    def __init__(self, budgets: Budgets, logs: Sequence[Log]) -> None:
        """Note the present version of each log. Call this before any of them is read."""
        self._folders = [workspace.folder for workspace in budgets.all]
        self._import_id, settled = new_id(), budgets.context.now().timestamp() - _SETTLING_SECONDS
        versions = {} if budgets.main.shared_url else {log: _version(log, settled) for log in logs}
        self._versions = {log: version for log, version in versions.items() if version}

    def already_counted(self) -> set[Log]:
        """Return the logs that have not changed since every budget took all that they hold."""
        logs, query = set(self._versions), Query(texts=[*map(_name, self._versions)])
        for folder in self._folders if logs else ():
            with storage_faults():
                texts = read_current(folder.readable(), query).texts
            logs = {log for log in logs if texts.get(_name(log)) == self._versions[log]}
        return logs

    def begin(self) -> None:
        """Mark each index, so that `give` can tell if it has been replaced in the meantime."""
        for folder in self._folders if self._versions else ():
            with storage_faults(), locked_index(folder) as index:
                index.add_texts({_LATEST_IMPORT: self._import_id})

    def give(self, logs: Sequence[Log]) -> None:
        """Remember that all the spend in these logs has been stored since `begin`."""
        texts = {_name(log): self._versions[log] for log in logs if log in self._versions}
        for folder in self._folders if texts else ():
            with storage_faults(), locked_index(folder) as index:
                marks = index.load(Query(texts=[_LATEST_IMPORT])).texts
                if marks.get(_LATEST_IMPORT) == self._import_id:
                    index.add_texts(texts)


def _name(log: Log) -> str:
    host, path = log
    return f"imported:{host.name}:{storable(str(path))}"


def _version(log: Log, settled: float) -> str | None:
    """Return text that changes when a log or Forge does, or None if the log is still in use."""
    _, path = log
    try:
        status = os.stat(path)
    except OSError:
        return None
    # A database that is open keeps its newest rows in a second file.
    if status.st_mtime > settled or os.path.exists(f"{path}-wal"):
        return None
    times = f"{status.st_mtime_ns} {status.st_ctime_ns}"
    return f"{__version__} {status.st_ino} {status.st_size} {times}"
