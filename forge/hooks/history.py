"""Reads hosts' old logs into batches of entries. It writes nothing."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from forge.budget.budgets import Budgets
from forge.budget.workspace import Workspace
from forge.core.entries import Entry
from forge.core.errors import InputError
from forge.hooks.baselines import Baselines
from forge.hooks.collecting import Collector
from forge.hooks.folders import SessionFolders
from forge.hosts.base import Host
from forge.hosts.usage import Logged, Passage

Log = tuple[Host, Path]

#: The budget is locked for one batch at a time, so that live hooks get their turn in between.
BATCH_ENTRIES = 2000


class Findings:
    """Holds what reading one log has shown, besides its spend."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged_lines: Sequence[int] = ()
        #: Why it could not be read, if it could not.
        self.problem: str | None = None
        #: The sessions that were taken although they worked in another project.
        self.foreign_sessions: set[str] = set()
        #: Whether tool calls were held back, so that each budget must read it for itself.
        self.is_disputed = False

    def add_misses(self, later: "Findings") -> None:
        """Take in what a further reading of the same log could not take."""
        self.problem = self.problem or later.problem


class Step(NamedTuple):
    """One piece of news from the reading."""

    #: How many more bytes have been read.
    size: int = 0
    batch: Sequence[Entry] = ()
    #: This is set at the end of a log, whose last entries may come in a later batch.
    findings: Findings | None = None


class History:
    """Reads logs for some budgets."""

    def __init__(self, budgets: Budgets, main: Workspace, actor: str, *, own_only: bool) -> None:
        """`own_only` leaves out the sessions that did not work in the project of `main`."""
        self._main, self._actor, self._own_only = main, actor, own_only
        self._baselines, self._folders = Baselines(budgets), SessionFolders(main.context)

    def read(self, logs: Sequence[Log]) -> Iterator[Step]:
        """Yield all that the logs hold. A batch may span several logs of one host."""
        for host, own_logs in groupby(logs, key=lambda log: log[0]):
            collector = Collector(host.name, self._actor)
            for _, path in own_logs:
                findings = Findings(path)
                for passage in self._passages(host, findings):
                    for item in passage.items:
                        self._collect(item, findings, collector)
                        if len(collector) >= BATCH_ENTRIES:
                            yield Step(batch=collector.take())
                    yield Step(passage.size)
                yield Step(findings=findings)
            yield Step(batch=collector.take())

    def _passages(self, host: Host, findings: Findings) -> Iterator[Passage]:
        """Yield a log's passages. One log that cannot be read must not keep the others out."""
        path, disputes = findings.path, self._baselines.disputes
        try:
            for passage in host.usage().read_history(path, self._baselines.of):
                findings.damaged_lines = passage.damaged_lines or findings.damaged_lines
                yield passage
        except InputError as error:
            findings.problem = str(error)
        except OSError as error:
            reason = f"{error.filename or path} cannot be read ({error.strerror})"
            findings.problem = f"{reason}. Check that it exists and that you may read it"
        findings.is_disputed = self._baselines.disputes > disputes

    def _collect(self, item: Logged, findings: Findings, collector: Collector) -> None:
        """Add an item to the batch, unless it is to be left out as another project's."""
        root, project = self._folders.root_of(item), None
        if self._main.config.personal:
            project = root.name if root else "unknown"
        elif root != self._main.project.main_root:
            if self._own_only:
                return
            if root:
                findings.foreign_sessions.add(str(item.session))
        collector.add(item, item.session, project)
