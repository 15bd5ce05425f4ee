"""Finds the sessions in hosts' logs without reading all their spend, and counts chosen ones."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from forge.budget.budgets import Budgets, Request
from forge.core import clock
from forge.core.context import Context
from forge.core.entries import label
from forge.core.errors import InputError, StoreError
from forge.hosts import host_named
from forge.hosts.base import Host
from forge.importing.importer import Import, find_usual_logs
from forge.importing.reader import Selection, folder_of


class LoggedSession(NamedTuple):
    """A session that has spent something, as one of its logs shows it."""

    host: str
    name: str
    folder: str
    log: str
    #: The time and the key of its first response.
    began: str
    first_key: str
    #: Whether the log is a subagent's, and so does not show when the session began.
    is_subagents: bool = False


class Stretch(NamedTuple):
    """The part of a session between two timestamps."""

    session: LoggedSession
    since: str = ""
    until: str = "~"


def changed_logs(host: Host, since: str, context: Context) -> list[tuple[str, Path]]:
    """Return the logs that were written at or after a time, with that time, oldest first."""
    seconds, found = datetime.fromisoformat(since).timestamp(), []
    for log in find_usual_logs(host, context):
        with suppress(OSError):  # The host may have tidied it away just now.
            written = os.stat(log).st_mtime
            # A database that is open keeps its newest rows in a second file.
            if log.suffix == ".db" and os.path.exists(f"{log}-wal"):
                written = max(written, os.stat(f"{log}-wal").st_mtime)
            if written >= seconds:
                found.append((clock.stamp(datetime.fromtimestamp(written, UTC)), log))
    return sorted(found, key=lambda each: each[0])


def sessions_in(host: Host, log: Path, since: str) -> Iterator[LoggedSession]:
    """Yield the sessions in a log. Those that have spent nothing `since` may be left out."""
    for first in host.usage().first_responses(log, since):
        began, folder = clock.restamp(first.timestamp), folder_of(first)
        if first.session and began and folder:
            name, key = label(first.session), label(first.key)
            yield LoggedSession(host.name, name, folder, str(log), began, key, bool(first.agent))


def count(
    stretches: Collection[Stretch], budgets: Budgets, request: Request, *, by_branch: bool = False
) -> None:
    """Import some sessions with their subagents, and nothing else. It is safe to repeat."""
    sessions = {session.name: (since, until) for session, since, until in stretches}

    def stop_when_late(size: int) -> None:
        if budgets.context.out_of_time():
            raise StoreError("there was no time to read all of the logs")

    named = {(host_named(session.host), Path(session.log)) for session, *_ in stretches}
    logs = {(host, log) for host, main in named for log in host.usage().find_history(main)}
    in_order = sorted(logs, key=lambda log: (log[0].name, log[1]))
    job = Import(budgets, request, Selection(by_branch=by_branch, sessions=sessions))
    job.run([log for log in in_order if os.path.exists(log[1])], stop_when_late)
    if job.unreadable:
        raise InputError(job.unreadable[0])
