"""Counts a host's existing logs. It is safe to repeat, and to mix with hooks."""

from collections.abc import Callable, Sequence
from pathlib import Path

from forge.budget import recording
from forge.budget.workspace import Workspace
from forge.core import events
from forge.core.entries import label
from forge.core.errors import InputError
from forge.core.spend import Spend, total_spend
from forge.core.text import counted
from forge.core.verdict import Judgement
from forge.hooks.collecting import Collector
from forge.hosts.base import Host
from forge.hosts.usage import Baseline
from forge.policy.config import refuse
from forge.policy.layers import Policy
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


class Import:
    """Reads logs into one change, in batches, and keeps count of what it added."""

    def __init__(self, workspace: Workspace, policy: Policy, host: Host) -> None:
        refuse(policy.problems)
        self._workspace, self._policy, self._host = workspace, policy, host
        self._collector = Collector(host.name)
        self._baselines: dict[str, Baseline | None] = {}
        self._damaged_files = 0
        self._found = 0
        self.added = Spend()
        self.damaged_lines = 0

    def run(self, logs: Sequence[Path], progress: Callable[[int], object]) -> Judgement:
        """Import the logs. `progress` is told each further number of bytes that has been read."""
        source, context = self._host.usage(), self._workspace.context
        for path in logs:
            for passage in source.read_history(path, self._baseline_of):
                for item in passage.items:
                    self._collector.add(item, item.session)
                    if len(self._collector) >= BATCH_ENTRIES:
                        self._write()
                progress(passage.size)
                if passage.damaged_lines:
                    self._note_damage(path, passage.damaged_lines)
        judgement = self._write()
        if not self._found:
            context.note(f"these files hold no {self._host.name} usage: is that the right host?")
        elif not self.added.records:
            context.note("all of it is already counted, in the change that had it first")
        return judgement

    def _note_damage(self, path: Path, damaged: Sequence[int]) -> None:
        self.damaged_lines += len(damaged)
        self._damaged_files += 1
        if self._damaged_files <= _MAX_FILES_NOTED:
            numbers = ", ".join(map(str, damaged[:5])) + (", ..." if damaged[5:] else "")
            lines = counted(len(damaged), "damaged line")
            self._workspace.context.note(f"{path}: left out {lines} (line {numbers})")

    def _baseline_of(self, session: object) -> Baseline | None:
        name = str(session)
        if name not in self._baselines:
            started = session_history(self._workspace.folder, label(name)).started
            self._baselines[name] = Baseline.from_event(started) if started else None
        return self._baselines[name]

    def _write(self) -> Judgement:
        entries = self._collector.take()
        # Nothing needs keeping in an outage, because the import can simply be repeated.
        outcome = recording.record(self._workspace, self._policy, entries, keep_in_outage=False)
        records = [event for event in outcome.events if event["event"] == events.RECORD]
        self.added = total_spend([self.added, *map(events.spend_of, records)])
        self._found += len(entries)
        return outcome.judgement
