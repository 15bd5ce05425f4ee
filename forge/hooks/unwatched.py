"""Finds the sessions that a hook should have seen and did not, and counts their spend.

There are too many ways to switch hooks off to list them all, so this goes by the hosts' own logs.
Each look reads only the logs that have changed since the last one.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from functools import cache
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.budget import run_link
from forge.budget.budgets import Budgets, Request
from forge.budget.opening import open_budgets
from forge.core import clock
from forge.core.context import Context
from forge.core.errors import ForgeError, describe
from forge.core.scopes import BY_SESSION, Span
from forge.core.spend import MEASURES, total_spend
from forge.core.text import checksum, counted
from forge.hooks.coverage import NEVER, Coverage
from forge.hosts import HOSTS, host_named
from forge.hosts.base import Host
from forge.importing.sessions import LoggedSession, Stretch, changed_logs, count, sessions_in
from forge.project.user import state_folder
from forge.timeouts import LOCK_SECONDS

FOR_THE_CAUSE = "For the cause, run: forge doctor"

#: Older sessions are neither looked for nor remembered.
_HORIZON = timedelta(days=30)
#: File times are coarse, so each look goes back this far before the last one.
_OVERLAP = timedelta(seconds=2)
#: A first hook that comes this soon after a session's first response is not late.
_GRACE = timedelta(seconds=10)
#: A host may log a response only when its tool has ended, so one call proves nothing for so long.
_FIRST_TOOL = timedelta(minutes=1)
#: A hook waits this long for another look to end, and then reads logs for this long.
_BRIEF_SECONDS = 0.4
#: These describe the caller's own work, and must not hold for another session's spend.
_OWN_VARIABLES = ("FORGE_CHANGE", run_link.VARIABLE, *(each.variable for each in MEASURES))


class Unwatched(NamedTuple):
    """A session that spent with no hook, and what has been done about it."""

    session: LoggedSession
    #: The main root of the project that it worked in.
    root: str
    #: The kinds of budget that it belongs to, and those of them that lack some of its spend.
    owed: Sequence[str]
    uncounted: Sequence[str]
    #: When hooks took over, if it was resumed with them.
    until: str = NEVER
    is_told: bool = False


class Lookout:
    """Looks for unwatched sessions on behalf of one call, and remembers them for the user."""

    def __init__(self, budgets: Budgets) -> None:
        self._budgets, self._context = budgets, budgets.context
        self._root = str(budgets.main.project.main_root)
        self._has_personal = any(each.config.kind == "personal" for each in budgets.all)
        self._path = state_folder(self._context) / "unwatched.json"
        self._horizon = clock.stamp(self._context.now() - _HORIZON)
        #: Says what applies in a folder.
        self.coverage = cache(lambda folder: Coverage(folder, self._context))
        #: What kept each host's sessions from being looked at or counted.
        self.problems: dict[str, str] = {}
        #: Up to when the logs in each set of places have been read.
        self._looked: dict[str, str] = {}
        #: The start and the name of the latest watched session, by host and then by project.
        self._watched: dict[str, dict[str, list[str]]] = {}
        self._found: dict[str, Unwatched] = {}

    def catch_up(self) -> None:
        """Look at every host's logs and count what is found, however long that takes."""
        if any(host_named(name).usage().usual_places(self._context) for name in HOSTS):
            with self._remembering(LOCK_SECONDS):
                self._look(self._context)
                self._count()
        else:
            self._load()

    def greet(self, host: str, session: str) -> list[Unwatched]:
        """Note that a watched session begins, look briefly, and return what no hook has told of."""
        with self._remembering(_BRIEF_SECONDS) as can_keep:
            if not can_keep:  # Every session would be told again.
                return []
            self._note_watched(host, self._root, self._context.timestamp(), session)
            self._look(self._context.with_deadline(_BRIEF_SECONDS))
            untold = [each for each in self.found() if not each.is_told]
            for each in untold:
                self._keep(each._replace(is_told=True))
            return untold

    def count_briefly(self) -> None:
        """Count what `greet` has found, as far as the call's deadline allows."""
        if any(map(self._due, self.found())):
            with self._remembering(_BRIEF_SECONDS):
                self._count()

    def found(self) -> list[Unwatched]:
        """Return the unwatched sessions that concern the caller's budgets, oldest first."""
        own = (each for each in self._found.values() if self._can_count(each, each.owed))
        return sorted(own, key=lambda each: each.session.began)

    def latest(self) -> list[Unwatched]:
        """Return each host's latest session, if it is unwatched and the host is still connected."""
        found = []
        for host, each in {each.session.host: each for each in self.found()}.items():
            if each.session.began > self._last_watched(host)[0]:
                with self._noting_problem(host):
                    if self.coverage(each.session.folder).connected_at(host) != NEVER:
                        found.append(each)
        return found

    def without_tokens(self) -> dict[str, str]:
        """Return each host's latest watched session, if it reports tool calls but no tokens."""
        store, found = self._budgets.all[-1].local_store, {}
        settled = clock.stamp(self._context.now() - _FIRST_TOOL)
        for host in self._watched:
            began, name = self._last_watched(host)
            with self._noting_problem(host):
                sums = store.sums(Span(BY_SESSION, owner=name)) if name else ()
                spend = total_spend(each.spend for each in sums)
                if not spend.tokens and spend.tool_calls > (0 if began < settled else 1):
                    found[host] = name
        return found

    def describe(self, sessions: Sequence[Unwatched]) -> str:
        """Return a sentence about some unwatched sessions, which names the latest."""
        last, zone = sessions[-1].session, self._budgets.main.config.settings.timezone
        others = f", and so did {counted(len(sessions) - 1, 'earlier session')}"
        return (
            f"a session of {host_named(last.host).title} ran unwatched in {last.folder}, from "
            f"{clock.local(last.began, zone)} {zone}{others if sessions[1:] else ''}. "
            "No hook saw it, so no ceiling could stop it"
        )

    def _look(self, allowance: Context) -> None:
        """Read the logs that have changed. If the time runs out, the next look goes on."""
        for host in map(host_named, HOSTS):
            with self._noting_problem(host.name):
                self._look_at(host, allowance)

    def _look_at(self, host: Host, allowance: Context) -> None:
        # A variable can move a host's logs, so each call may see others.
        usual = host.usage().usual_places(self._context)
        if any(map(self._may_be_supplied, usual)):
            return
        places = checksum(f"{host.name} {usual}")
        began, since = clock.stamp(self._context.now() - _OVERLAP), self._looked.get(places, "")
        since = since if self._horizon < since <= began else self._horizon
        logs = changed_logs(host, since, self._context)
        for number, (written_at, log) in enumerate(logs):
            if number and allowance.out_of_time():
                self._looked[places] = min(written_at, began)
                return
            with self._noting_problem(host.name):
                for session in sessions_in(host, log, since):
                    with self._noting_problem(host.name):
                        self._judge(session)
        if logs:
            self._looked[places] = began

    def _may_be_supplied(self, place: Path) -> bool:
        """Return whether logs lie in the repository, whose settings may have pointed there."""
        project, home = self._budgets.main.project, self._context.home()
        top = project.worktree.top if project.worktree else project.root
        return place.resolve().is_relative_to(top) and not home.resolve().is_relative_to(top)

    def _judge(self, session: LoggedSession) -> None:
        coverage = self.coverage(session.folder)
        if known := self._found.get(_key(session)):
            if known.until == NEVER:  # It may have spent more, and no hook counts that.
                until = coverage.first_hook_at(session)
                self._keep(known._replace(uncounted=known.owed, until=until))
            return
        if session.is_subagents or not self._horizon < session.began <= self._context.timestamp():
            return
        if not (owed := coverage.budgets_owed(session)):
            return
        root, hooked = str(coverage.project.main_root), coverage.first_hook_at(session)
        if hooked != NEVER:
            self._note_watched(session.host, root, hooked, session.name)
            in_time = clock.stamp(datetime.fromisoformat(session.began) + _GRACE)
            if hooked <= in_time or coverage.began_with_a_copy(session):
                return
        self._keep(Unwatched(session, root, owed, owed, hooked))

    def _count(self) -> None:
        groups: dict[tuple[str, str, tuple[str, ...]], list[Unwatched]] = {}
        for each in filter(self._due, self.found()):
            host, _, folder, _, began, *_ = each.session
            with self._noting_problem(host):
                change = self.coverage(folder).change_at(began)
                groups.setdefault((host, change, self._due(each)), []).append(each)
        for (host, change, kinds), sessions in groups.items():
            with self._noting_problem(host):
                stretches = [Stretch(each.session, until=each.until) for each in sessions]
                count(stretches, self._open(kinds), Request(change), by_branch=True)
                for each in sessions:
                    self._keep(each._replace(uncounted=sorted({*each.uncounted} - {*kinds})))

    def _open(self, kinds: Sequence[str]) -> Budgets:
        """Open some of the caller's budgets again, without what holds for the caller alone."""
        env = {k: v for k, v in self._context.env.items() if k not in _OWN_VARIABLES}
        context = self._context.with_own_notes()._replace(env=env, attempt=None)
        budgets = open_budgets(self._budgets.main.project, context).all
        return Budgets(tuple(each for each in budgets if each.config.kind in kinds))

    def _due(self, found: Unwatched) -> tuple[str, ...]:
        return self._can_count(found, found.uncounted)

    def _can_count(self, found: Unwatched, kinds: Sequence[str]) -> tuple[str, ...]:
        """Keep the kinds of budget that the caller has. Another project has settings of its own."""
        at_hand = {"project": found.root == self._root, "personal": self._has_personal}
        return tuple(filter(at_hand.get, kinds))

    def _keep(self, found: Unwatched) -> None:
        self._found[_key(found.session)] = found

    def _note_watched(self, host: str, root: str, began: str, session: str) -> None:
        by_root = self._watched.setdefault(host, {})
        by_root[root] = max([began, session], by_root.get(root, []))

    def _last_watched(self, host: str) -> list[str]:
        by_root = self._watched.get(host, {}).items()
        own = (last for root, last in by_root if self._has_personal or root == self._root)
        return max(own, default=["", ""])

    @contextmanager
    def _noting_problem(self, host: str) -> Iterator[None]:
        try:
            yield
        except (ForgeError, OSError, UnicodeError) as error:  # A log may name any folder.
            self.problems.setdefault(host, describe(error))

    @contextmanager
    def _remembering(self, wait_seconds: float) -> Iterator[bool]:
        """Give the block what earlier looks found, and say whether its own findings can be kept."""
        with ExitStack() as lock:
            can_keep = False
            with suppress(OSError, ForgeError):
                lock.enter_context(files.locked(self._path.with_suffix(".lock"), wait_seconds))
                can_keep = True
            self._load()
            yield can_keep
            with suppress(OSError):
                if can_keep:
                    memory = [self._looked, self._watched, list(self._found.values())]
                    files.replace(self._path, json.dumps(memory).encode(), sync=False)

    def _load(self) -> None:
        """Read the memory. Without it the logs are read again, and nothing counts twice."""
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
            looked, watched, rows = json.loads(self._path.read_bytes())
            found = [Unwatched(LoggedSession(*session), *rest) for session, *rest in rows]
            now = self._context.timestamp()  # A later time comes from a clock that was wrong.
            self._looked, self._watched, self._found = (
                {places: at for places, at in looked.items() if at > self._horizon},
                {
                    host: {root: at for root, at in by_root.items() if self._horizon < at[0] <= now}
                    for host, by_root in watched.items()
                },
                {_key(s.session): s for s in found if s.session.began > self._horizon},
            )


def describe_silent(host: str, session: str) -> str:
    """Return a sentence about a session that reports tool calls but no tokens."""
    return (
        f"the latest session of {host_named(host).title}, {session}, reported tool calls but no "
        "tokens, so no ceiling on tokens or dollars could stop it"
    )


def tell_of_unwatched(budgets: Budgets) -> None:
    """Count any unwatched spend, and add a note for each host whose latest session is at fault."""
    lookout = Lookout(budgets)
    lookout.catch_up()
    notes = [lookout.describe([each]) for each in lookout.latest()]
    for note in (*notes, *starmap(describe_silent, lookout.without_tokens().items())):
        budgets.context.note(f"{note}. {FOR_THE_CAUSE}")


def _key(session: LoggedSession) -> str:
    return f"{session.host} {session.name}"
