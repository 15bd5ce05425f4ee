"""Counts a host's existing logs. Keys make it safe to repeat, and to mix with hooks."""

import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from forge.budget import recording
from forge.budget.workspace import Workspace
from forge.core import events
from forge.core.entries import MAX_LABEL_BYTES
from forge.core.errors import InputError
from forge.core.spend import Spend
from forge.core.text import clip, counted
from forge.core.verdict import Judgement
from forge.hooks.baseline import Baseline
from forge.hooks.collecting import Collector
from forge.hosts import log_format_of
from forge.hosts.logs import Logged, LogReader
from forge.policy.config import refuse
from forge.policy.layers import Policy
from forge.store.local import memos

BATCH_ENTRIES = 4000
_MAX_FILES_NOTED = 20


def find_logs(host: str, paths: Sequence[str]) -> list[Path]:
    found: list[Path] = []
    log_format = log_format_of(host)
    for path in map(Path, paths):
        if path.is_dir():
            found += sorted(_logs_below(path, log_format.patterns))
        elif path.is_file():
            # A session's own file stands for its subagents' too.
            related = *log_format.related(path, path.stem), *log_format.searched(path.resolve())
            found += [path, *sorted(related)]
        else:
            raise InputError(f"{path} is not a file or a folder. Name a log, or a folder of logs")
    if not found:
        raise InputError(f"there are no {host} logs in {', '.join(paths)}. Check the folder")
    return list(dict.fromkeys(path.resolve() for path in found))


class Import:
    def __init__(self, workspace: Workspace, policy: Policy, host: str) -> None:
        refuse(policy.problems)
        self._workspace, self._policy, self._host = workspace, policy, host
        self._collector = Collector(host)
        self._baselines: dict[str, Baseline | None] = {}
        self._damaged_files = 0
        self.added = Spend()
        self.found = 0
        self.damaged_lines = 0

    def run(self, logs: Sequence[Path], progress: Callable[[int], object]) -> Judgement:
        """`progress` is told each further number of bytes read."""
        for path in logs:
            self._read(path, progress)
        judgement = self._write()
        if not self.found:
            self._workspace.note(f"these files hold no {self._host} usage: is that the right host?")
        elif not self.added.records:
            self._workspace.note("all of it is already counted, in the change that had it first")
        return judgement

    def _read(self, path: Path, progress: Callable[[int], object]) -> None:
        reader, reported = LogReader(log_format_of(self._host), path), 0
        for offset, item in reader.read(finished=True):
            if item.response or not self._hooks_counted(item, path, offset):
                self._collector.add(item, item.session)
            if len(self._collector) >= BATCH_ENTRIES:
                self._write()
                progress(offset - reported)
                reported = offset
        progress(reader.offset - reported)
        if damaged := reader.damaged_lines:
            self.damaged_lines += len(damaged)
            self._damaged_files += 1
            if self._damaged_files <= _MAX_FILES_NOTED:
                numbers = ", ".join(map(str, damaged[:5])) + (", ..." if damaged[5:] else "")
                lines = counted(len(damaged), "damaged line")
                self._workspace.note(f"{path}: left out {lines} (line {numbers})")

    def _hooks_counted(self, item: Logged, log: Path, offset: int) -> bool:
        """Hooks count a watched session's tool calls: not all have ids, and some were refused."""
        if (name := str(item.session)) not in self._baselines:
            started = memos.history(
                self._workspace.folder, clip(name, MAX_LABEL_BYTES), self._workspace.notes
            ).started
            self._baselines[name] = Baseline.of(started) if started else None
        if not (baseline := self._baselines[name]):
            return False
        return offset >= baseline.earlier_bytes(log) and not baseline.predates(item)

    def _write(self) -> Judgement:
        entries = self._collector.take()
        # In an outage the logs themselves are the outbox: the import can simply be repeated.
        outcome = recording.record(self._workspace, self._policy, entries, keep_in_outage=False)
        records = [event for event in outcome.events if event["event"] == events.RECORD]
        amounts = [sum(event[name] for event in records) for name in Spend._fields[:3]]
        self.added = self.added.plus(Spend._make([*amounts, len(records)]))
        self.found += len(entries)
        return outcome.judgement


def _logs_below(folder: Path, patterns: Sequence[str]) -> Iterator[Path]:
    def refuse_unreadable(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse_unreadable):
        folders[:] = [name for name in folders if name != ".forge"]
        for name in names:
            if any(fnmatch(name, pattern) for pattern in patterns):
                yield Path(parent, name)
