"""Keeps what one agent session must remember between its hooks, and finds its budgets."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.budget import run_link
from forge.budget.budgets import Budgets, OpenBudget
from forge.budget.opening import (
    open_budgets,
    open_personal,
    open_project,
    policy_memory,
    project_folder,
)
from forge.core.context import Context
from forge.core.errors import StoreError, describe
from forge.core.names import folder_name, path_of
from forge.core.plans import NO_PLAN, Plan, account_of
from forge.core.scopes import RECENT
from forge.core.spend import MEASURES
from forge.hooks.agents import Agent
from forge.hooks.breaker import BreakerCounts
from forge.hooks.tool_calls import Calls, Tracked
from forge.hosts.base import UNKNOWN_SESSION, Baseline, Cursor, Host
from forge.policy.config import GoodFile, PolicyMemory
from forge.project.git import find_worktree
from forge.project.roots import Project, find_project
from forge.project.supplied import file_that_sets
from forge.project.user import is_personal, sandbox_folder, state_folder
from forge.timeouts import LOCK_SECONDS

_DAYS_KEPT = 30
_MAX_STATE_BYTES = 16 * 1024 * 1024
_UNREADABLE = (OSError, ValueError, TypeError, LookupError, AttributeError)
#: Any of these variables makes a folder a Forge project.
_PROJECT_VARIABLES = ("FORGE_ROOT", *(measure.variable for measure in MEASURES))
#: These name a place that Forge writes to.
_PLACE_VARIABLES = ("FORGE_ROOT", run_link.VARIABLE)


class SessionState(NamedTuple):
    """All that is remembered about a session. Losing it makes Forge read the logs again."""

    #: The root in which the session began, and the same folder in the main worktree.
    root: str | None = None
    main_root: str | None = None
    #: Whether that root is a Forge project, and not just a folder under the personal budget.
    in_project: bool = False
    baseline: Baseline | None = None
    #: The stores that have its `session.started` event.
    announced_in: Sequence[str] = ()
    #: The change that it last spent on.
    change: str | None = None
    #: The last good version of each policy file that it has run under.
    policies: Mapping[str, GoodFile] | None = None
    cursor: Cursor | None = None
    calls: Calls = Calls()
    #: The breaker's counts for each agent.
    habits: Mapping[str, BreakerCounts] | None = None
    #: The warnings and notes that it has already been shown.
    notices: Sequence[str] = ()
    #: Its host and its id, which the name of its file may not give back.
    host: str = ""
    name: str = UNKNOWN_SESSION
    agents: Mapping[str, Agent] | None = None
    #: What its host last said of its subscription, as `windows_text` gives it.
    plan_windows: str = ""
    #: The percent of each of its windows at which the run that it is inside stops it.
    run_ceilings: Mapping[str, int] = {}
    #: When a ceiling last stopped it, and the model that it was using then.
    stopped_at: str = ""
    stopped_model: str | None = None
    #: That stop, if it took the place of a response. Later hooks need not repeat it.
    last_words: str = ""

    def plan(self, budgets: Budgets) -> Plan:
        """Return the subscription that the session is on."""
        if not self.plan_windows:
            return NO_PLAN
        account = account_of(self.host, budgets.main.actor)
        return Plan.read(account, self.plan_windows, budgets.context.timestamp())

    def to_json(self) -> str:
        """Return the state as its file holds it."""
        return json.dumps(self._asdict() | {"baseline": self.baseline and self.baseline._asdict()})

    @classmethod
    def from_json(cls, content: bytes) -> "SessionState":
        """Read back what `to_json` returned."""
        fields = json.loads(content)
        recent, *others = fields["calls"]
        fields["calls"] = Calls([Tracked(*each) for each in recent], *others)
        fields["baseline"] = fields["baseline"] and Baseline(**fields["baseline"])
        for name, kind in (("policies", GoodFile), ("habits", BreakerCounts), ("agents", Agent)):
            fields[name] = {key: kind(*each) for key, each in (fields.get(name) or {}).items()}
        return cls(**fields)


class Session:
    """Owns one session's state, which is private because it holds a copy of the personal policy.

    The state is read before any budget is opened, since it says which budgets the session has.
    """

    def __init__(self, context: Context, host: str = "", name: str = UNKNOWN_SESSION) -> None:
        self.name, self._host, self._context = name, host, context
        self._file_name = folder_name(f"{host}-{name}")
        # The file is read again under the lock, and has then seldom changed.
        self._parse = lru_cache(maxsize=1)(SessionState.from_json)
        self.state, self._source = SessionState(), None
        if name != UNKNOWN_SESSION:
            self.state, self._source = self._load(self._folders())
        #: Whether this call is the first to save a state for the session.
        self.is_new = False

    def was_active_since(self, seconds: float) -> bool:
        """Return whether a hook has saved the state since a time, in seconds from the epoch."""
        with suppress(OSError):
            return bool(self._source and self._file(self._source).stat().st_mtime >= seconds)
        return False

    def budgets(self) -> Budgets | None:
        """Return the budgets that apply to the session, or None if there are none."""
        project, context, memory = self.place(self._context)
        was_project = self.state.in_project and self._began_in(project)
        has_variable = any(name in context.env for name in _PROJECT_VARIABLES)
        if was_project or has_variable or project.uses_forge(context):
            return open_budgets(project, context, memory)
        personal = open_personal(project, context, memory)
        return Budgets((personal,)) if personal else None

    def place(self, context: Context) -> tuple[Project, Context, PolicyMemory]:
        """Return the session's project, its context there, and its last good policy files."""
        state = self.state
        has_lost_root = state.in_project and state.root and not os.path.isdir(state.root)
        if has_lost_root and not context.env.get("FORGE_ROOT"):
            project, context = self._successor(context)
        else:
            project = find_project(context, state.root) if state.root else self._project_here
        policies = state.policies if self._began_in(project) else None
        return project, context, policy_memory(project, context, policies)

    def settle_in(self, budget: OpenBudget) -> None:
        """Remember the place and the policy files of the session's main budget."""
        state, project, memory = self.state, budget.project, budget.config.memory
        if state.main_root != str(project.main_root):
            state = state._replace(
                root=str(project.root),
                main_root=str(project.main_root),
                announced_in=[name for name in state.announced_in if name == "personal"],
            )
        self.state = state._replace(
            host=self._host,
            name=self.name,
            in_project=not budget.config.spans_projects,
            policies=memory.files if memory else None,
        )

    @contextmanager
    def locked(self, budget: OpenBudget) -> Iterator[None]:
        """Let the block update the state, and save it afterwards, also if the block fails.

        The hooks of one session run side by side, so they take turns here.
        """
        with self._lock(budget):
            self.state, source = self._load(self._folders(budget))
            saved = self.state
            self.is_new |= source is None
            self.settle_in(budget)
            try:
                yield
            finally:
                if self.state != saved:
                    self._save(budget, source)

    def take_new_notices(self, notices: Sequence[str]) -> list[str]:
        """Return the notices that this session has not been shown yet, and mark them as shown."""
        new = [notice for notice in notices if notice not in self.state.notices]
        if new:
            self.state = self.state._replace(notices=[*self.state.notices, *new])
        return new

    @cached_property
    def _project_here(self) -> Project:
        return find_project(self._context)

    def _began_in(self, project: Project) -> bool:
        state = self.state
        return state.main_root == str(project.main_root) or state.root == str(project.root)

    def _successor(self, context: Context) -> tuple[Project, Context]:
        """Return the project that the session goes on in once its first folder has gone."""
        state = self.state
        if context.folder and os.path.isdir(context.folder):
            here = find_project(context)
            store = open_project(here, context.with_own_notes()).local_store
            if self._began_in(here) or store.session_history(self.name).started:
                return here, context
        if state.main_root and os.path.isdir(state.main_root):
            # The main worktree is on another branch, whose ceilings were never this session's.
            env = {"FORGE_CHANGE": state.change or "", **context.env}
            return find_project(context, state.main_root), context._replace(env=env)
        raise StoreError(
            f"the folder {state.root}, whose budget this session had, has been moved or "
            "removed. Start a new session in the project's present folder"
        )

    def _folders(self, budget: OpenBudget | None = None) -> Iterator[Path]:
        """Yield the folders that may hold the state. Those that outlast a cleaning come first."""
        # Calls that name no session may come from any project, so each store has its own state.
        is_named = self.name != UNKNOWN_SESSION
        if is_named:
            yield path_of(state_folder(self._context), "sessions")
        if is_named and (refuge := sandbox_folder(self._context)):
            yield refuge / "sessions"
        project = budget.project if budget else self._project_here
        if is_named and project.worktree:
            yield project.worktree.forge_dir / "sessions"
        quiet = self._context.with_own_notes()
        yield (budget.folder if budget else project_folder(project, quiet)).path / "sessions"

    def _prepare(self, folder: Path, budget: OpenBudget) -> None:
        if is_personal(folder, self._context):
            files.make_private(state_folder(self._context))
        elif folder.parent == budget.folder.path:
            budget.folder.prepare()  # This makes git ignore the folder.
        files.make_private(folder)

    def _file(self, folder: Path, ending: str = "json") -> Path:
        return path_of(folder, f"{self._file_name}.{ending}")

    def _lock(self, budget: OpenBudget) -> ExitStack:
        """Take the lock in the first folder that can hold it."""
        lock, failures = ExitStack(), []
        for folder in self._folders(budget):
            try:
                self._prepare(folder, budget)
                wait = self._context.seconds_left(LOCK_SECONDS)
                lock.enter_context(files.locked(self._file(folder, "lock"), wait))
                return lock
            except OSError as error:
                failures.append(error)
        raise failures[-1]

    def _load(self, folders: Iterable[Path]) -> tuple[SessionState, Path | None]:
        """Return the saved state, and the folder in which it was found."""
        found: tuple[SessionState, Path | None] = SessionState(), None
        for folder in folders:
            with suppress(*_UNREADABLE):
                if content := files.read_bytes(self._file(folder), _MAX_STATE_BYTES):
                    found = self._parse(content), folder
                    if os.access(folder, os.W_OK):  # Otherwise a newer state may be further on.
                        break
        return found

    def _save(self, budget: OpenBudget, source: Path | None) -> None:
        """Save the state in the first folder that takes it, and remove it from where it was."""
        content, failures = self.state.to_json().encode(), []
        for folder in self._folders(budget):
            try:
                if folder != source:
                    self._prepare(folder, budget)
                files.replace(self._file(folder), content, sync=False)
            except OSError as error:
                failures.append(error)
                continue
            with suppress(OSError):
                if not source:
                    _forget_old_sessions(folder)
                elif source != folder:
                    self._file(source).unlink()
            return
        self._context.note(
            "this session's state cannot be saved, so the breaker is off and a deleted policy may "
            f"go unnoticed: {describe(failures[0])}"
        )


def latest_here(context: Context, *, prefer_stopped: bool) -> SessionState | None:
    """Return the session that last worked in the caller's project, or was lately stopped there."""
    session, files_found = Session(context, name=""), []
    for folder in session._folders():
        with suppress(OSError):
            files_found += [(path.stat().st_mtime, path) for path in folder.glob("*.json")]
    root = str(session._project_here.root)
    found: list[SessionState] = []
    for saved_at, path in sorted(files_found, reverse=True):
        if found and saved_at < time.time() - RECENT.total_seconds():
            break
        with suppress(*_UNREADABLE):
            state = SessionState.from_json(files.read_bytes(path, _MAX_STATE_BYTES) or b"")
            found += [state] if state.root == root and state.name != UNKNOWN_SESSION else []
    return max(found, key=lambda state: state.stopped_at * prefer_stopped, default=None)


def _forget_old_sessions(folder: Path) -> None:
    """Keep the sessions of the latest days that had any. A wrong clock adds only one such day."""
    days = {entry.path: entry.stat().st_mtime // (24 * 3600) for entry in os.scandir(folder)}
    for path in days:  # A lock is never written, so it is as old as its state.
        days[path] = days.get(f"{path.removesuffix('.lock')}.json", days[path])
    kept = sorted(set(days.values()))[-_DAYS_KEPT:]
    for path, day in days.items():
        if day < kept[0]:
            os.unlink(path)


def session_context(host: Host, context: Context, cwd: str | None = None) -> Context:
    """Return the context in which a host's session is judged.

    Its folder is the one in which the session began. Its environment also has the variables that
    reached the hook under the host's prefix.
    """
    prefix = host.kept_prefix
    hidden = {
        name.removeprefix(prefix): value
        for name, value in (context.env.items() if prefix else ())
        # A host leaves a reference such as $NAME as it is when that variable is not set.
        if name.startswith(prefix) and not value.startswith("$")
    }
    hints = [hint for hint in (context.env.get(host.project_variable), cwd, context.folder) if hint]
    folders = [os.path.join(context.folder or os.sep, hint) for hint in hints if "\0" not in hint]
    folder = next(filter(os.path.isdir, folders), None) or next(iter(folders), None)
    env = {**hidden, **context.env} if hidden else context.env
    return _without_supplied_places(context._replace(env=env, folder=folder))


def _without_supplied_places(context: Context) -> Context:
    """Drop each variable by which a repository's settings would have Forge write outside it."""
    for name in _PLACE_VARIABLES:
        if not (context.env.get(name) and context.folder):
            continue
        folder = Path(os.path.realpath(context.folder))
        worktree, place = find_worktree(folder), os.path.realpath(folder / context.env[name])
        is_inside = Path(place).is_relative_to(worktree.main_top if worktree else folder)
        is_harmless = is_inside and name == "FORGE_ROOT"
        if not is_harmless and (source := file_that_sets(name, folder, context)):
            context.note(f"{name} is ignored, because the repository sets it, in {source}")
            context = context._replace(env={k: v for k, v in context.env.items() if k != name})
    return context
