"""Counts a host's existing logs. It is safe to repeat, and to mix with hooks."""

import os
from collections.abc import Callable, Collection, Sequence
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
from forge.hooks.history import Findings, History, Log
from forge.hosts.base import Host
from forge.policy.config import refuse
from forge.reading_ahead import read_ahead

#: From this many bytes on, reading ahead makes up for the time that a second process takes.
_LONG_HISTORY_BYTES = 2_000_000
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
        self._findings: dict[Path, Findings] = {}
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
        self._count(logs, self._budgets, progress)
        disputed = [(host, path) for host, path in logs if self._findings[path].is_disputed]
        for workspace in self._budgets.all:
            self._count(disputed, Budgets((workspace,)), lambda size: None)
        if logs:
            self._note_result({host.name for host, _ in logs})
        return self._write([], self._budgets)

    def _count(self, logs: Sequence[Log], budgets: Budgets, progress: Progress) -> None:
        actor = self._request.actor or budgets.main.actor
        steps = History(budgets, self._budgets.main, actor, own_only=self._own_only).read(logs)
        is_long = total_size(logs) >= _LONG_HISTORY_BYTES
        for size, batch, findings in read_ahead(steps) if is_long else steps:
            progress(size)
            if findings:
                self._findings.setdefault(findings.path, findings).add_misses(findings)
            if batch:
                self._write(batch, budgets)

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
        findings = self._findings.values()
        damage = [(each.path, each.damaged_lines) for each in findings if each.damaged_lines]
        for path, damaged in damage[:_MAX_FILES_NOTED]:
            numbers = ", ".join(map(str, damaged[:5])) + (", ..." if damaged[5:] else "")
            lines = counted(len(damaged), "damaged line")
            context.note(f"{path}: left out {lines} (line {numbers})")
        if foreign := {name for each in findings for name in each.foreign_sessions}:
            context.note(
                f"{counted(len(foreign), 'session')} in these logs came from "
                "outside this project. "
                f"To take only its own, name no path: forge budget import {names}"
            )
        if self.unreadable:
            for reason in self.unreadable[:_MAX_FILES_NOTED]:
                context.note(reason)
        elif not self._found_usage and self._own_only:
            context.note(f"none of the sessions in the logs of {names} worked in this project")
        elif not self._found_usage:
            context.note(f"these files hold no {names} usage: is that the right host?")
        elif not self.added.records:
            context.note("all of it is already counted, in the change that had it first")


def total_size(logs: Collection[Log]) -> int:
    """Return how many bytes some logs take up, leaving out any that cannot be found."""
    return sum(os.path.getsize(path) for _, path in logs if os.path.exists(path))
