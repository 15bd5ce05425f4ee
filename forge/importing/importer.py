"""Counts a host's existing logs. It is safe to repeat, and to mix with hooks."""

import json
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from forge import files
from forge.budget.budgets import Budgets, OpenBudget, Request
from forge.budget.check import DryRun
from forge.budget.record import record
from forge.core import events
from forge.core.context import Context
from forge.core.entries import Entry
from forge.core.errors import InputError
from forge.core.spend import Spend, total_spend
from forge.core.text import checksum, counted
from forge.core.verdict import Judgement
from forge.hosts.base import Host
from forge.importing.reader import HistoryReader, Log, Progress, Selection
from forge.policy.config import refuse
from forge.project.user import state_folder
from forge.tail import Tail, version_of
from forge.version import __version__

_EVERYTHING = Selection()
_MAX_FILES_NOTED = 20
#: File times are coarse, so a log this young could change again and keep its time.
_SETTLING_SECONDS = 2


def find_logs(host: Host, paths: Sequence[Path]) -> list[Path]:
    """Return the files to import for the files and folders that a person named."""
    found: list[Path] = []
    for path in paths:
        if not (path.is_dir() or path.is_file()):
            raise InputError(f"{path} is not a file or a folder. Name a log, or a folder of logs")
        found += host.usage().find_history(path)
    if not found:
        named = ", ".join(map(str, paths))
        raise InputError(f"there are no {host.name} logs in {named}. Check the folder")
    return list(dict.fromkeys(path.resolve() for path in found))


def find_usual_logs(host: Host, context: Context) -> list[Path]:
    """Return all the files in which a host has kept this user's history."""
    source = host.usage()
    return [log for place in source.usual_places(context) for log in source.find_history(place)]


class CountedLogs:
    """Remembers which logs one budget has counted in full, so that an import can skip them.

    It also keeps a place in each timeline file. If the timeline has lost anything before such a
    place, no log counts as known. A shared budget's events are on a server, so it knows none.
    """

    def __init__(self, budget: OpenBudget) -> None:
        self._budget, name = budget, checksum(str(budget.folder.path))
        self._path = state_folder(budget.context) / "imports" / f"{name}.json"
        self._is_intact = not budget.shared_url
        #: The version of each log, and the offset and checksum of each place.
        self.versions: dict[str, str] = {}
        self._places: dict[str, tuple[int, int]] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):
            versions, self._places = json.loads(self._path.read_bytes())
            if self._is_intact and self._has_places():
                self.versions = dict(versions)
        if not self.versions:
            self._places = {}

    def note_write(self) -> None:
        """Move the places to the timeline's end. Call this after each batch has been stored."""
        was_intact, self._is_intact = self._is_intact, False
        with suppress(OSError):
            timeline = self._budget.folder.readable().timeline
            ends = {name: self._place(name, timeline.size(name)) for name in timeline.names()}
            self._is_intact = was_intact and bool(ends) and self._has_places()
            self._places = ends

    def save(self, versions: dict[str, str]) -> None:
        """Add some logs whose spend has all been stored. A failure only costs time."""
        if self._is_intact and versions:
            known = (self.versions | versions).items()
            kept = {path: version for path, version in known if os.path.exists(path)}
            with suppress(OSError):
                files.make_private(state_folder(self._budget.context))
                files.make_folder(self._path.parent)
                files.replace(self._path, json.dumps([kept, self._places]).encode(), sync=False)

    def _has_places(self) -> bool:
        places = self._places.items()
        return all(self._place(name, at) == (at, behind) for name, (at, behind) in places)

    def _place(self, name: str, offset: int) -> tuple[int, int]:
        tail = Tail(self._budget.folder.readable().timeline.path(name))
        tail.skip_to(offset)
        return offset, tail.bookmark().checksum


class Import:
    """Reads logs into the budgets, in batches, and keeps count of what it added."""

    def __init__(
        self,
        budgets: Budgets,
        request: Request,
        selection: Selection = _EVERYTHING,
        *,
        dry_run: bool = False,
    ) -> None:
        """Prepare an import. The request's change gets all that goes to no branch."""
        for budget in budgets.all:
            refuse(request.policy(budget).problems)
        self._budgets, self._request, self._selection = budgets, request, selection
        self._dry_run = DryRun(budgets, request) if dry_run else None
        actor = request.actor or budgets.main.actor
        self._reader = HistoryReader(budgets.main, actor, selection)
        self._findings = self._reader.findings
        self._counted = [CountedLogs(budget) for budget in budgets.all]
        self._found_usage = False
        self.added = Spend()

    @property
    def unreadable(self) -> list[str]:
        """Why each log that could not be read was left out."""
        return [each.problem for each in self._findings.values() if each.problem]

    @property
    def damaged_lines(self) -> int:
        """How many lines were left out of the logs that could be read."""
        return sum(len(each.damaged_lines) for each in self._findings.values())

    def run(self, logs: Sequence[Log], progress: Progress) -> Judgement:
        """Import the logs. `progress` is told each further number of bytes that has been read."""
        versions = {path: self._version(host, path) for host, path in logs}
        known = {log for log in logs if self._is_counted(log[1], versions[log[1]])}
        self._found_usage = bool(known)
        progress(total_size(known))
        unread = [log for log in logs if log not in known]
        self._count(unread, self._budgets, progress)
        disputed = [(host, path) for host, path in unread if self._findings[path].is_disputed]
        for budget in self._budgets.all:
            self._count(disputed, Budgets((budget,)), lambda size: None)
        whole = [path for path, found in self._findings.items() if found.is_whole]
        for each in () if self._dry_run or self._selection.sessions else self._counted:
            each.save({str(path): versions[path] for path in whole if versions[path]})
        if logs:
            self._note_result({host.name for host, _ in logs})
        return self._write([], self._budgets)

    def _version(self, host: Host, path: Path) -> str:
        """Return text that changes when a log or its parser does, or none while it is in use."""
        with suppress(OSError):
            age = self._budgets.context.now().timestamp() - os.path.getmtime(path)
            # A database that is open keeps its newest rows in a second file.
            if age > _SETTLING_SECONDS and not os.path.exists(f"{path}-wal"):
                return f"{__version__} {host.name} {version_of(path)}"
        return ""

    def _is_counted(self, path: Path, version: str) -> bool:
        return all(each.versions.get(str(path)) == version for each in self._counted)

    def _count(self, logs: Sequence[Log], budgets: Budgets, progress: Progress) -> None:
        for branch, batch in self._reader.batches(logs, budgets.all, progress):
            self._write(batch, budgets, branch)
            for each in self._counted:
                each.note_write()

    def _write(
        self, entries: Sequence[Entry], budgets: Budgets, branch: str | None = None
    ) -> Judgement:
        request = self._request._replace(change=branch or self._request.change)
        if self._dry_run:
            outcome = self._dry_run.record(budgets, request, entries)
        else:
            outcome = record(budgets, request, entries, repeatable=True)
        if budgets.main is self._budgets.main:
            records = (event for event in outcome.events if event["event"] == events.RECORD)
            self.added = total_spend([self.added, *map(events.spend_of, records)])
        self._found_usage |= bool(entries)
        return outcome.judgement

    def _note_result(self, hosts: Collection[str]) -> None:
        context, names = self._budgets.context, " or ".join(sorted(hosts))
        findings = self._findings.items()
        damage = [(path, each.damaged_lines) for path, each in findings if each.damaged_lines]
        for path, damaged in damage[:_MAX_FILES_NOTED]:
            numbers = ", ".join(map(str, damaged[:5])) + (", ..." if damaged[5:] else "")
            lines = counted(len(damaged), "damaged line")
            context.note(f"{path}: left out {lines} (line {numbers})")
        unmetered = [f"{path} {each.unmetered}" for path, each in findings if each.unmetered]
        for note in unmetered[:_MAX_FILES_NOTED]:
            context.note(note)
        if unnamed := len(unmetered[_MAX_FILES_NOTED:]):
            context.note(
                f"there is also spend that cannot be counted in {counted(unnamed, 'other log')}"
            )
        if foreign := self._reader.foreign_sessions:
            context.note(
                f"{counted(len(foreign), 'session')} in these logs came from "
                "outside this project. "
                f"To take only its own, name no path: forge budget import {names}"
            )
        if self.unreadable:
            for reason in self.unreadable[:_MAX_FILES_NOTED]:
                context.note(reason)
        elif not self._found_usage and self._selection.own_only:
            context.note(f"none of the sessions in the logs of {names} worked in this project")
        elif not self._found_usage:
            context.note(f"these files hold no {names} usage: is that the right host?")
        elif not self.added.records:
            context.note("all of it is already counted, in the change that had it first")


def total_size(logs: Collection[Log]) -> int:
    """Return how many bytes some logs take up, leaving out any that cannot be found."""
    return sum(os.path.getsize(path) for _, path in logs if os.path.exists(path))
