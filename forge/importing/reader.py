"""Reads hosts' old logs into batches of entries. It writes nothing."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from forge.budget.budgets import OpenBudget
from forge.core import clock
from forge.core.entries import Entry, checked_change, label
from forge.core.errors import InputError
from forge.hosts.base import Baseline, Host, LogChunk, Logged
from forge.hosts.entries import Collector
from forge.project.roots import project_around

Log = tuple[Host, Path]
#: This is told each further number of bytes that has been read.
Progress = Callable[[int], object]
#: The entries that wait to be written, by branch.
_Collectors = defaultdict[str | None, Collector]

#: The budget is locked for one batch at a time, so that live hooks get their turn in between.
BATCH_ENTRIES = 2000
#: With this baseline, every tool call counts as watched, and an import takes none.
_ALWAYS_WATCHED = Baseline(started_at="")


class Selection(NamedTuple):
    """Says what an import takes from the logs, and which change it bills."""

    #: Whether to leave out the sessions of other projects.
    own_only: bool = False
    #: Whether spend goes to the branch that its log names, if it names one.
    by_branch: bool = False
    #: The only sessions to take, each from one timestamp until another. With None, all is taken.
    sessions: Mapping[str, tuple[str, str]] | None = None

    def is_wanted(self, item: Logged) -> bool:
        """Return whether an item belongs to the chosen part of a chosen session, and is its own."""
        if self.sessions is None:
            return True
        since, until = self.sessions.get(label(item.session), ("", ""))
        return not item.copied and since <= (clock.restamp(item.timestamp) or since) < until


class Findings:
    """Holds what reading one log has shown, besides its spend."""

    def __init__(self) -> None:
        self.damaged_lines: Sequence[int] = ()
        #: What to say of the spend that it shows, but gives no figures for.
        self.unmetered: str | None = None
        #: Why it could not be read, if it could not.
        self.problem: str | None = None
        #: Whether any item was taken, and whether any was left out.
        self.has_taken = self.has_passed_over = False
        #: Whether the budgets disagree about which of its tool calls hooks have counted. That
        #: happens if one was set up after a session began. Each must then read the log for itself.
        self.is_disputed = False

    @property
    def is_whole(self) -> bool:
        """Whether the log holds spend, and all of that was taken."""
        has_fault = self.damaged_lines or self.unmetered or self.problem
        return self.has_taken and not (self.has_passed_over or has_fault)


class HistoryReader:
    """Reads the logs of one import."""

    def __init__(self, main: OpenBudget, actor: str, selection: Selection) -> None:
        self._main, self._actor, self._selection = main, actor, selection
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
    ) -> Iterator[tuple[str | None, list[Entry]]]:
        """Yield what the logs hold for some budgets, with the branch that it goes to, if any.

        A batch may span several logs of one host.
        """
        for host, own_logs in groupby(logs, key=lambda log: log[0]):
            collectors = _Collectors(partial(Collector, host.name, self._actor))
            for _, path in own_logs:
                findings = self.findings.setdefault(path, Findings())
                for chunk in self._chunks(host, path, budgets):
                    for item in chunk.items:
                        branch = self._collect(item, findings, collectors)
                        if len(collectors[branch]) >= BATCH_ENTRIES:
                            yield branch, collectors[branch].take()
                    progress(chunk.size)
            yield from ((branch, each.take()) for branch, each in collectors.items() if len(each))

    def _chunks(self, host: Host, path: Path, budgets: Sequence[OpenBudget]) -> Iterator[LogChunk]:
        """Yield a log's chunks. One log that cannot be read must not keep the others out."""
        findings = self.findings[path]

        def baseline_of(session: object) -> Baseline | None:
            baseline, *others = {self._baseline(str(session), each) for each in budgets}
            findings.is_disputed |= bool(others)
            return _ALWAYS_WATCHED if others else baseline

        source, sessions = host.usage(), self._selection.sessions
        try:
            if sessions is None:
                chunks = source.read_history(path, baseline_of)
            else:
                chunks = source.read_sessions(path, baseline_of, sessions)
            for chunk in chunks:
                findings.damaged_lines = chunk.damaged_lines or findings.damaged_lines
                findings.unmetered = chunk.unmetered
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

    def _collect(self, item: Logged, findings: Findings, collectors: _Collectors) -> str | None:
        """Add an item to its branch's batch, unless it is to be left out. Return that branch."""
        root, main, selection = self._root_of(item), self._main, self._selection
        is_own = main.config.spans_projects or root == main.project.main_root
        if not selection.is_wanted(item) or (selection.own_only and not is_own):
            findings.has_passed_over = True
            return None
        if root and not is_own:
            self.foreign_sessions.add(str(item.session))
        place = {"project": root.name if root else "unknown"} if main.config.spans_projects else {}
        if main.config.kind == "personal":
            place["root"] = str(root or "")
        # Another project's branch is not this one's, although it may have the same name.
        is_named = selection.by_branch and is_own and isinstance(item.branch, str)
        branch = _change_for(item.branch) if is_named else None
        collectors[branch].add(item, item.session, place)
        findings.has_taken = True
        return branch

    def _root_of(self, item: Logged) -> Path | None:
        """Return the main root of the project around the first folder that a session names."""
        session = str(item.session)
        if item.session and session in self._root_by_session:
            return self._root_by_session[session]
        if not (folder := folder_of(item)):
            return None
        if folder not in self._root_by_folder:
            try:
                root = project_around(Path(os.path.realpath(folder)), self._context).main_root
            except (OSError, ValueError):  # The log may come from another machine or user.
                root = Path(folder)
            self._root_by_folder[folder] = root
        self._root_by_session[session] = self._root_by_folder[folder]
        return self._root_by_folder[folder]


def folder_of(item: Logged) -> str | None:
    """Return the folder that an item names, if a folder can have that name."""
    folder = item.folder
    is_path = isinstance(folder, str) and os.path.isabs(folder) and "\0" not in folder
    return str(folder) if is_path else None


@lru_cache(maxsize=256)
def _change_for(branch: str) -> str | None:
    """Return a branch's change. Claude Code writes HEAD where there is no branch."""
    with suppress(InputError):
        return None if branch == "HEAD" else checked_change(branch, "the branch")
    return None
