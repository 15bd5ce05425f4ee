"""Reads hosts' old logs into batches of entries. It writes nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from forge.budget.budgets import OpenBudget
from forge.core.entries import Entry, label
from forge.core.errors import InputError
from forge.hosts.base import Baseline, Host, LogChunk, Logged
from forge.hosts.entries import Collector
from forge.project.roots import project_around

Log = tuple[Host, Path]
#: This is told each further number of bytes that has been read.
Progress = Callable[[int], object]

#: The budget is locked for one batch at a time, so that live hooks get their turn in between.
BATCH_ENTRIES = 2000
#: With this baseline, every tool call counts as watched, and an import takes none.
_ALWAYS_WATCHED = Baseline(started_at="")


class Findings:
    """Holds what reading one log has shown, besides its spend."""

    def __init__(self) -> None:
        self.damaged_lines: Sequence[int] = ()
        #: Why it could not be read, if it could not.
        self.problem: str | None = None
        #: Whether any item was taken, and whether any was left out as another project's.
        self.has_taken = self.has_passed_over = False
        #: Whether the budgets disagree about which of its tool calls hooks have counted. That
        #: happens if one was set up after a session began. Each must then read the log for itself.
        self.is_disputed = False

    @property
    def is_whole(self) -> bool:
        """Whether the log holds spend, and all of that was taken."""
        return self.has_taken and not (self.has_passed_over or self.damaged_lines or self.problem)


class HistoryReader:
    """Reads the logs of one import."""

    def __init__(self, main: OpenBudget, actor: str, *, own_only: bool) -> None:
        """`own_only` leaves out the sessions that did not work in the project of `main`."""
        self._main, self._actor, self._own_only = main, actor, own_only
        # Only a session's place matters here, so no policy is read from a ref.
        env = {key: value for key, value in main.context.env.items() if key != "FORGE_POLICY_REF"}
        self._context = main.context._replace(env=env)
        self._baselines: dict[str, dict[OpenBudget, Baseline | None]] = {}
        self._root_by_session: dict[str, Path] = {}
        self._root_by_folder: dict[str, Path] = {}
        self.findings: dict[Path, Findings] = {}
        #: The sessions that were taken although they worked in another project.
        self.foreign_sessions: set[str] = set()

    def batches(
        self, logs: Sequence[Log], budgets: Sequence[OpenBudget], progress: Progress
    ) -> Iterator[list[Entry]]:
        """Yield what the logs hold for some budgets. A batch may span several logs of one host."""
        for host, own_logs in groupby(logs, key=lambda log: log[0]):
            collector = Collector(host.name, self._actor)
            for _, path in own_logs:
                findings = self.findings.setdefault(path, Findings())
                for chunk in self._chunks(host, path, budgets):
                    for item in chunk.items:
                        self._collect(item, findings, collector)
                        if len(collector) >= BATCH_ENTRIES:
                            yield collector.take()
                    progress(chunk.size)
            if len(collector):
                yield collector.take()

    def _chunks(self, host: Host, path: Path, budgets: Sequence[OpenBudget]) -> Iterator[LogChunk]:
        """Yield a log's chunks. One log that cannot be read must not keep the others out."""
        findings = self.findings[path]

        def baseline_of(session: object) -> Baseline | None:
            baseline, *others = {self._baseline(str(session), each) for each in budgets}
            findings.is_disputed |= bool(others)
            return _ALWAYS_WATCHED if others else baseline

        try:
            for chunk in host.usage().read_history(path, baseline_of):
                findings.damaged_lines = chunk.damaged_lines or findings.damaged_lines
                yield chunk
        except InputError as error:
            findings.problem = str(error)
        except OSError as error:
            reason = f"{error.filename or path} cannot be read ({error.strerror})"
            findings.problem = f"{reason}. Check that it exists and that you may read it"

    def _baseline(self, session: str, budget: OpenBudget) -> Baseline | None:
        """Return from when hooks have watched a session, and so have counted its tool calls."""
        known = self._baselines.setdefault(session, {})
        if budget not in known:
            started = budget.local_store.session_history(label(session)).started
            known[budget] = Baseline.from_event(started) if started else None
        return known[budget]

    def _collect(self, item: Logged, findings: Findings, collector: Collector) -> None:
        """Add an item to the batch, unless it is to be left out as another project's."""
        root, project = self._root_of(item), None
        if self._main.config.spans_projects:
            project = root.name if root else "unknown"
        elif root != self._main.project.main_root:
            if self._own_only:
                findings.has_passed_over = True
                return
            if root:
                self.foreign_sessions.add(str(item.session))
        collector.add(item, item.session, project)
        findings.has_taken = True

    def _root_of(self, item: Logged) -> Path | None:
        """Return the main root of the project around the first folder that a session names."""
        session, folder = str(item.session), item.folder
        if item.session and session in self._root_by_session:
            return self._root_by_session[session]
        if not (isinstance(folder, str) and os.path.isabs(folder) and "\0" not in folder):
            return None
        if folder not in self._root_by_folder:
            try:
                root = project_around(Path(os.path.realpath(folder)), self._context).main_root
            except (OSError, ValueError):  # The log may come from another machine or user.
                root = Path(folder)
            self._root_by_folder[folder] = root
        self._root_by_session[session] = self._root_by_folder[folder]
        return self._root_by_folder[folder]
