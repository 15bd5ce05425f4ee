"""Counts a host's existing logs. It is safe to repeat, and to mix with hooks."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from pathlib import Path

from forge.budget import recording
from forge.budget.budgets import Budgets, Request
from forge.budget.dry_run import DryRun
from forge.core import events
from forge.core.context import Context
from forge.core.entries import Entry, label
from forge.core.errors import InputError
from forge.core.spend import Spend, total_spend
from forge.core.text import counted
from forge.core.verdict import Judgement
from forge.hooks.collecting import Collector
from forge.hooks.folders import SessionFolders
from forge.hosts.base import Host
from forge.hosts.usage import Baseline
from forge.policy.config import refuse
from forge.store.local.sessions import session_history

BATCH_ENTRIES = 4000
_MAX_FILES_NOTED = 20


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


class Import:
    """Reads logs into one change, in batches, and keeps count of what it added."""

    def __init__(
        self, budgets: Budgets, request: Request, *, own_only: bool = False, dry_run: bool = False
    ) -> None:
        """Prepare an import. `own_only` leaves out the sessions of other projects."""
        for workspace in budgets.all:
            refuse(request.policy(workspace).problems)
        self._budgets, self._request, self._own_only = budgets, request, own_only
        self._dry_run = DryRun(budgets.main, request) if dry_run else None
        self._folders = SessionFolders(budgets.context)
        self._baselines: dict[str, Baseline | None] = {}
        self._foreign_sessions: set[str] = set()
        self._damaged_files = self._found = 0
        self.added = Spend()
        self.damaged_lines = 0

    def run(
        self, logs: Sequence[tuple[Host, Path]], progress: Callable[[int], object]
    ) -> Judgement:
        """Import the logs. `progress` is told each further number of bytes that has been read."""
        for host, own_logs in groupby(logs, key=lambda log: log[0]):
            collector = Collector(host.name)
            for _, path in own_logs:
                self._read(host, path, collector, progress)
            self._write(collector.take())
        if logs:
            self._note_result({host.name for host, _ in logs})
        return self._write([])

    def _read(
        self, host: Host, path: Path, collector: Collector, progress: Callable[[int], object]
    ) -> None:
        main = self._budgets.main
        for passage in host.usage().read_history(path, self._baseline_of):
            for item in passage.items:
                root = self._folders.root_of(item)
                if main.config.personal:
                    collector.add(item, item.session, project=root.name if root else "unknown")
                elif root == main.project.main_root or not self._own_only:
                    collector.add(item, item.session)
                    if root not in (None, main.project.main_root):
                        self._foreign_sessions.add(str(item.session))
                if len(collector) >= BATCH_ENTRIES:
                    self._write(collector.take())
            progress(passage.size)
            if passage.damaged_lines:
                self._note_damage(path, passage.damaged_lines)

    def _note_result(self, hosts: Collection[str]) -> None:
        context, names = self._budgets.context, " or ".join(sorted(hosts))
        if self._foreign_sessions:
            context.note(
                f"{counted(len(self._foreign_sessions), 'session')} in these logs came from "
                "outside this project. "
                f"To take only its own, name no path: forge budget import {names}"
            )
        if not self._found and self._own_only:
            context.note(f"none of the sessions in the logs of {names} worked in this project")
        elif not self._found:
            context.note(f"these files hold no {names} usage: is that the right host?")
        elif not self.added.records:
            context.note("all of it is already counted, in the change that had it first")

    def _note_damage(self, path: Path, damaged: Sequence[int]) -> None:
        self.damaged_lines += len(damaged)
        self._damaged_files += 1
        if self._damaged_files <= _MAX_FILES_NOTED:
            numbers = ", ".join(map(str, damaged[:5])) + (", ..." if damaged[5:] else "")
            lines = counted(len(damaged), "damaged line")
            self._budgets.context.note(f"{path}: left out {lines} (line {numbers})")

    def _baseline_of(self, session: object) -> Baseline | None:
        name = str(session)
        if name not in self._baselines:
            folder = self._budgets.main.folder
            started = session_history(folder, label(name), may_write=False).started
            self._baselines[name] = Baseline.from_event(started) if started else None
        return self._baselines[name]

    def _write(self, entries: Sequence[Entry]) -> Judgement:
        if self._dry_run:
            judgement, records = self._dry_run.record(entries)
        else:
            outcome = recording.record(self._budgets, self._request, entries, repeatable=True)
            judgement = outcome.judgement
            records = [event for event in outcome.events if event["event"] == events.RECORD]
        self.added = total_spend([self.added, *map(events.spend_of, records)])
        self._found += len(entries)
        return judgement
