"""Says since when hooks should have seen the sessions in a folder, and whether they saw one."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from forge.budget.budgets import OpenBudget
from forge.budget.opening import open_personal, open_project
from forge.core import clock, events
from forge.core.context import Context
from forge.core.events import EventFilter
from forge.core.scopes import BY_SESSION, Span
from forge.hooks.session import Session
from forge.hosts import host_named
from forge.hosts.install.installer import Installer
from forge.importing.sessions import LoggedSession
from forge.project.changes import DEFAULT_CHANGE
from forge.project.roots import project_around
from forge.project.user import personal_policy_path

#: This sorts after every timestamp.
NEVER = "~"
#: The change that gets a session's spend if nothing tells which branch it worked on.
UNKNOWN_CHANGE = "unwatched"
#: The caller's variables that begin with these say nothing about other sessions.
_CALLERS_OWN = ("FORGE_ROOT", "FORGE_POLICY_REF", "FORGE_STORE_URL", "FORGE_RUN_", "FORGE_MAX_")


class Coverage:
    """Describes one folder in which sessions began, as a hook that started there would find it."""

    def __init__(self, folder: str, context: Context) -> None:
        env = {k: v for k, v in context.env.items() if not k.startswith(_CALLERS_OWN)}
        self.context = context.with_own_notes()._replace(env=env, folder=os.path.realpath(folder))
        self.project = project_around(self.context.cwd(), self.context)
        self._connected: dict[str, str] = {}

    def installer(self, host: str) -> Installer:
        """Return what knows a host's hooks for this folder."""
        return Installer(host_named(host), self.project, self.context)

    def connected_at(self, host: str) -> str:
        """Return since when a host has had Forge's hooks for this folder, or `NEVER`."""
        if host not in self._connected:
            self._connected[host] = _connected_at(self.installer(host))
        return self._connected[host]

    def budgets_owed(self, session: LoggedSession) -> list[str]:
        """Return the kind of each budget that a hook should have charged for a session."""
        if session.began < self.connected_at(session.host):
            return []
        return [each.config.kind for each, since in self._budgets.items() if since <= session.began]

    def first_hook_at(self, session: LoggedSession) -> str:
        """Return when Forge first heard of a session, or `NEVER`."""
        state = Session(self.context, session.host, session.name).state
        if state.root:
            return state.baseline.started_at if state.baseline else session.began
        for store in (budget.local_store for budget in self._budgets):
            started, last_change = store.session_history(session.name)
            if started:
                return str(started.get("started_at") or started["timestamp"])
            # A script that reports a session's spend itself stands in for the hooks.
            sums = store.sums(Span(BY_SESSION, owner=session.name)) if last_change else ()
            if any(not each.labels["host"] for each in sums):
                return session.began
        return NEVER

    def began_with_a_copy(self, session: LoggedSession) -> bool:
        """Return whether a session's first response is counted already, as that of a fork is."""
        key = events.record_key("", session.first_key, session.host)
        return any(budget.local_store.seen([key]) for budget in self._budgets)

    def change_at(self, moment: str) -> str:
        """Return the change that the folder was on at a moment, as far as that can be known."""
        worktree = self.project.worktree
        if not worktree:
            return DEFAULT_CHANGE
        has_moved = _written_at(worktree.git_dir / "HEAD") > moment
        return UNKNOWN_CHANGE if has_moved else worktree.branch(self.context) or UNKNOWN_CHANGE

    @cached_property
    def _budgets(self) -> dict[OpenBudget, str]:
        """Each budget that has a policy file, and since when it is known to have applied."""
        project, context, found = self.project, self.context, {}
        if policy := project.project_file():
            found[open_project(project, context)] = policy
        if personal := open_personal(project, context):
            found[personal] = personal_policy_path(context)
        return {each: min(_written_at(path), _first_event_at(each)) for each, path in found.items()}


def _connected_at(installer: Installer) -> str:
    """Return the earliest time at which the hooks for a folder are known to have been in place.

    `install` leaves a memo, which outlasts edits and the loss of the hooks. Hooks that came with
    a checkout have none, so the time of their file has to do.
    """
    loaded = installer.loaded_files()
    memos = [installer.memo_path(scope) for scope, at in installer.paths.items() if at in loaded]
    hooked = [path for path in loaded if installer.read(path).commands]
    return min(map(_written_at, [*memos, *hooked]), default=NEVER)


def _written_at(path: Path) -> str:
    """Return when a file, or a link to it, last changed. A copy cannot make that look earlier."""
    with suppress(OSError):
        found = os.stat(path), os.lstat(path)
        seconds = max(time for each in found for time in (each.st_mtime, each.st_ctime))
        return clock.stamp(datetime.fromtimestamp(seconds, UTC))
    return NEVER


def _first_event_at(budget: OpenBudget) -> str:
    return next(
        (str(each["timestamp"]) for each in budget.local_store.events(EventFilter())), NEVER
    )
