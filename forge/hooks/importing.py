"""Counts a host's existing logs. It is safe to repeat, and to mix with hooks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

from forge.budget import recording
from forge.budget.budgets import Budgets, Request
from forge.budget.dry_run import DryRun
from forge.core import events
from forge.core.context import Context
from forge.core.entries import Entry
from forge.core.errors import InputError
from forge.core.spend import Spend, total_spend
from forge.core.text import counted
from forge.core.verdict import Judgement
from forge.hooks.baselines import Baselines
from forge.hooks.collecting import Collector
from forge.hooks.folders import SessionFolders
from forge.hooks.receipts import Log, Receipts
from forge.hosts.base import Host
from forge.hosts.logs import size_of
from forge.hosts.usage import BaselineLookup, Logged
from forge.policy.config import refuse

#: The budget is locked for one batch at a time, so that live hooks get their turn in between.
BATCH_ENTRIES = 2000
_MAX_FILES_NOTED = 20

Progress = Callable[[int], object]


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
        self._dry_run = DryRun(budgets, request) if dry_run else None
        self._folders = SessionFolders(budgets.context)
        self._foreign_sessions: set[str] = set()
        self._damage: dict[Path, Sequence[int]] = {}
        self._found_usage = False
        #: The logs from which items were taken, and those with items of other projects left out.
        self._taken: set[Path] = set()
        self._passed_over: set[Path] = set()
        self.added = Spend()
        #: Why each log that could not be read was left out.
        self.unreadable: dict[Path, str] = {}

    @property
    def damaged_lines(self) -> int:
        """How many lines were left out of the logs that could be read."""
        return sum(map(len, self._damage.values()))

    def run(self, logs: Sequence[Log], progress: Progress) -> Judgement:
        """Import the logs. `progress` is told each further number of bytes that has been read."""
        receipts = Receipts(self._budgets, logs)
        known = receipts.already_counted()
        self._found_usage = bool(known)
        progress(sum(size_of(path) or 0 for _, path in known))
        unread = [log for log in logs if log not in known]
        if unread and not self._dry_run:
            receipts.begin()
        disputed = self._count(unread, self._budgets, progress)
        for workspace in self._budgets.all:
            self._count(disputed, Budgets((workspace,)), lambda size: None)
        if not self._dry_run:
            whole = self._taken - {*self._passed_over, *self._damage, *self.unreadable}
            receipts.give([(host, path) for host, path in unread if path in whole])
        if logs:
            self._note_result({host.name for host, _ in logs})
        return self._write([], self._budgets)

    def _count(self, logs: Sequence[Log], budgets: Budgets, progress: Progress) -> list[Log]:
        """Count logs in some budgets, and return those that each budget must read for itself."""
        baselines, disputed = Baselines(budgets), []
        for host, own_logs in groupby(logs, key=lambda log: log[0]):
            collector = Collector(host.name)
            for _, path in own_logs:
                disputes = baselines.disputes
                for item in self._read(host, path, baselines.of, progress):
                    self._collect(item, path, collector)
                    if len(collector) >= BATCH_ENTRIES:
                        self._write(collector.take(), budgets)
                if baselines.disputes > disputes:
                    disputed.append((host, path))
            if len(collector):
                self._write(collector.take(), budgets)
        return disputed

    def _read(
        self, host: Host, path: Path, baseline_of: BaselineLookup, progress: Progress
    ) -> Iterator[Logged]:
        """Yield a log's items. One log that cannot be read must not keep the others out."""
        try:
            for passage in host.usage().read_history(path, baseline_of):
                yield from passage.items
                progress(passage.size)
                if passage.damaged_lines:
                    self._damage[path] = passage.damaged_lines
        except InputError as error:
            self.unreadable[path] = str(error)
        except OSError as error:
            reason = f"{error.filename or path} cannot be read ({error.strerror})"
            self.unreadable[path] = f"{reason}. Check that it exists and that you may read it"

    def _collect(self, item: Logged, path: Path, collector: Collector) -> None:
        """Add an item to the batch, unless it is to be left out as another project's."""
        main, root = self._budgets.main, self._folders.root_of(item)
        project = None
        if main.config.personal:
            project = root.name if root else "unknown"
        elif root != main.project.main_root:
            if self._own_only:
                self._passed_over.add(path)
                return
            if root:
                self._foreign_sessions.add(str(item.session))
        collector.add(item, item.session, project)
        self._taken.add(path)

    def _write(self, entries: Sequence[Entry], budgets: Budgets) -> Judgement:
        if self._dry_run:
            outcome = self._dry_run.record(budgets, entries)
        else:
            outcome = recording.record(budgets, self._request, entries, repeatable=True)
        if budgets.main is self._budgets.main:
            records = (event for event in outcome.events if event["event"] == events.RECORD)
            self.added = total_spend([self.added, *map(events.spend_of, records)])
        self._found_usage |= bool(entries)
        return outcome.judgement

    def _note_result(self, hosts: Collection[str]) -> None:
        context, names = self._budgets.context, " or ".join(sorted(hosts))
        for path, damaged in islice(self._damage.items(), _MAX_FILES_NOTED):
            numbers = ", ".join(map(str, damaged[:5])) + (", ..." if damaged[5:] else "")
            lines = counted(len(damaged), "damaged line")
            context.note(f"{path}: left out {lines} (line {numbers})")
        if self._foreign_sessions:
            context.note(
                f"{counted(len(self._foreign_sessions), 'session')} in these logs came from "
                "outside this project. "
                f"To take only its own, name no path: forge budget import {names}"
            )
        if self.unreadable:
            for reason in islice(self.unreadable.values(), _MAX_FILES_NOTED):
                context.note(reason)
        elif not self._found_usage and self._own_only:
            context.note(f"none of the sessions in the logs of {names} worked in this project")
        elif not self._found_usage:
            context.note(f"these files hold no {names} usage: is that the right host?")
        elif not self.added.records:
            context.note("all of it is already counted, in the change that had it first")
