"""Keeps a run from going on while its host's hooks say nothing."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from forge.core import clock, system
from forge.core.context import Context
from forge.core.errors import InputError, StoreError
from forge.hooks.session import Session
from forge.hosts import HOSTS, host_named
from forge.hosts.base import Baseline, Cursor, HookCall
from forge.hosts.install.diagnosis import diagnose, find_program
from forge.hosts.install.installer import Installer
from forge.hosts.launching import LAUNCHES
from forge.importing.sessions import LoggedSession, changed_logs, sessions_in
from forge.project.roots import Project
from forge.run.processes import Family

_LONGEST_REST_SECONDS = 3.0


def refuse_unhooked(command: Sequence[str], project: Project, context: Context) -> None:
    """Raise an error if the command is a host that would start without Forge's hooks."""
    name, flags = system.program_name(command[0]), {word.partition("=")[0] for word in command}
    if name not in HOSTS or not find_program(command[0], context):
        return
    launch, installer = LAUNCHES[name], Installer(host_named(name), project, context)
    if flags.intersection(launch.changes_hooks):  # Only its logs can tell.
        return
    if flag := next((flag for flag in launch.skips_hooks if flag in flags), None):
        cause, fix = f"{flag} skips Forge's hooks", "leave that flag out"
    elif failure := next((each for each in diagnose(installer) if each.level == "failure"), None):
        cause, fix = failure.text, failure.fix
    elif not installer.is_connected():
        cause, fix = "Forge's hooks are not installed in it", f"forge hooks install {name}"
    else:
        return
    raise StoreError(
        f"{installer.host.title} was not started, because no ceiling would hold: {cause}. "
        f"To fix that: {fix}"
    )


class Silence:
    """Looks in the logs of a run's hosts for spend that no hook knows of."""

    def __init__(self, command: Sequence[str], project: Project, context: Context) -> None:
        self._root, self._context = project.root, context
        self.since = context.timestamp()
        #: The hosts that the command names, or has been seen to start.
        self.hosts = _hosts_among(command)
        self._cursors: dict[LoggedSession, Cursor] = {}
        self._rests_until = 0.0

    def finds_spend(self, family: Family, reported: Collection[str]) -> bool:
        """Return whether a command spends unseen. With many logs, not every call looks."""
        if (began := time.monotonic()) < self._rests_until:
            return False
        self.hosts |= _hosts_among(family.first_words())  # A script may start any host.
        found = self.spenders(reported)
        self._rests_until = began + min(_LONGEST_REST_SECONDS, 10 * (time.monotonic() - began))
        return bool(found)

    def spenders(self, reported: Collection[str]) -> list[LoggedSession]:
        """Return the sessions that have spent unseen, of the hosts that have not reported."""
        found: list[LoggedSession] = []
        for host in map(host_named, self.hosts.difference(reported)):
            with suppress(OSError):
                for _, log in changed_logs(host, self.since, self._context):
                    with suppress(InputError, OSError, UnicodeError):  # The log may be half made.
                        found += filter(self._spends_unseen, sessions_in(host, log, self.since))
        return found

    def _spends_unseen(self, session: LoggedSession) -> bool:
        if not Path(os.path.realpath(session.folder)).is_relative_to(self._root):
            return False
        # One that hooks see, but that does not report here, was started from somewhere else.
        began = datetime.fromisoformat(self.since).timestamp()
        if Session(self._context, session.host, session.name).was_active_since(began):
            return False
        call = HookCall("", session.name, session.folder, (session.log,), None, {})
        baseline, cursor = Baseline(self.since, replays=True), self._cursors.get(session, {})
        quiet = self._context.with_own_notes()
        reading = host_named(session.host).usage().read(call, baseline, cursor, quiet)
        times = (clock.restamp(item.timestamp) or "" for item in reading.items if item.response)
        if any(spent_at >= self.since for spent_at in times):
            return True
        self._cursors[session] = reading.cursor
        return False


def _hosts_among(words: Sequence[str]) -> set[str]:
    return {system.program_name(word).removesuffix(".js") for word in words}.intersection(HOSTS)
