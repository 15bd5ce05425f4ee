"""Brings together what one call needs: a policy, a store and prices."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from forge.budget.faults import storage_faults
from forge.budget.folders import project_folder, project_key
from forge.budget.missing_policy import notice_missing_policy, remember_policy
from forge.budget.store_choice import StoreChoice, choose_store
from forge.core.clock import stamp
from forge.core.context import Context
from forge.core.entries import Entry, label
from forge.core.events import Event, Origin
from forge.core.paths import path_of
from forge.core.responses import Price, Response, Usage
from forge.policy.config import Config, Trusted, load_config, load_personal_config, refuse
from forge.policy.layers import Overrides, Policy, resolve
from forge.policy.memory import PolicyMemory
from forge.project.git import git
from forge.project.roots import Project
from forge.project.supplied import check_policy_path
from forge.project.user import keep_private, personal_policy_path, state_folder, user_name
from forge.store.base import Store, Transaction
from forge.store.local.folder import Folder
from forge.store.local.store import LocalStore
from forge.store.outbox import Outbox
from forge.timeline.outlet import Addresses, Outlet

if TYPE_CHECKING:
    from forge.pricing.pricer import Pricer
    from forge.project.refs import RefFiles

_PRICE_WAIT_SECONDS = 10.0


class Workspace:
    """Gives one call access to one budget, which is a project's or the personal one.

    It is made afresh for each call, so that an edit of the policy takes effect at once.
    """

    def __init__(
        self,
        project: Project,
        context: Context,
        memory: PolicyMemory | None = None,
        *,
        personal: bool = False,
    ) -> None:
        """Open a project's budget, or the user's personal one for work in that project.

        `memory` holds the last good policy of the session or the run that this call belongs to.
        """
        self.project, self.context = project, context
        if personal:
            self.config = load_personal_config(personal_policy_path(context), memory)
            self.folder = Folder(state_folder(context), context)
            self.outbox = Outbox(self.folder)
            self.shared_url, self.store_problems = StoreChoice()
        else:
            self.config = project_config(project, context, memory)
            self.folder = project_folder(project, context)
            self.outbox = Outbox(self.folder, handover_folder(self.project_key, context))
            self.shared_url, self.store_problems = choose_store(self.config.document, context)
        #: Until this is set, not even a cache is written, because `check` must change no file.
        self.may_write = False
        self._missing_policy = notice_missing_policy(self.config, self.folder)

    @property
    def name(self) -> str:
        """Which store this is. It is "personal", "shared" or "local"."""
        return "personal" if self.config.personal else "shared" if self.shared_url else "local"

    @property
    def project_key(self) -> str:
        """A name for the project that no other project on this machine has."""
        return project_key(self.project)

    @property
    def allows_on_error(self) -> bool:
        """Whether an agent may go on while this budget cannot be checked."""
        return self.config.settings.on_error == "allow"

    @property
    def alert_addresses(self) -> Addresses:
        """Where alerts go. A repository can set variables, so none counts for a personal alert."""
        if self.config.personal:
            urls = self.config.table("alerts").get("to", ())
            return Addresses(urls, self.config.source("alerts"))
        url = self.context.env.get("FORGE_WEBHOOK_URL", "").strip()
        return Addresses((url,) if url else (), "FORGE_WEBHOOK_URL")

    @cached_property
    def actor(self) -> str:
        """Who is spending, unless the caller names someone."""
        name = self.context.env.get("FORGE_ACTOR", "").strip()
        if not name and self.config.settings.actor == "git":
            name = git(self.context, self.project.root, "config", "user.email")
        return label(name or user_name(self.context))

    @cached_property
    def store(self) -> Store:
        """The store that takes new spend. It is the local one if the server is misconfigured."""
        if not self.shared_url:
            return self.local_store
        from forge.store.postgres.store import PostgresStore

        return PostgresStore(self.shared_url, self.origin, self.folder)

    @cached_property
    def local_store(self) -> Store:
        """This machine's own files. For a shared budget they are a copy of its own events."""
        return LocalStore(self.folder)

    def configured_store(self) -> Store:
        """Return the store, for work that must not fall back on the local one."""
        refuse(self.store_problems)
        return self.store

    @contextmanager
    def writing(self, outlet: Outlet) -> Iterator["Writer"]:
        """Lock the budget, and give the block a way to read it and add events to it."""
        prepare_to_write()
        with storage_faults():
            self._keep_private()
        with storage_faults(), self.store.transaction() as transaction:
            yield Writer(self, transaction, outlet)
            remember_policy(self.config, self.folder)
            if self.project.trusted:
                self.project.trusted.save()
            if self.project.worktree:
                self.project.worktree.note_if_main()

    def _keep_private(self) -> None:
        if self.folder.path.is_relative_to(state_folder(self.context)):
            keep_private(self.context)

    def undelivered(self) -> list[Path]:
        """Return the parcels of spend that this budget's store has yet to receive."""
        waiting = self.outbox.waiting()
        if self.name == "local":  # What `.forge/outbox/` holds is meant for PostgreSQL.
            return [path for path in waiting if path.parent.name == self.project_key]
        return waiting

    @cached_property
    def pricer(self) -> "Pricer":
        """The pricer for this budget's `[prices]`."""
        from forge.pricing.pricer import Pricer

        prices, cache = self.config.table("prices"), path_of(self.folder.path, "rates.json")
        wait = self.context.seconds_left(_PRICE_WAIT_SECONDS)
        return Pricer(prices, cache, wait_seconds=wait, read_only=not self.may_write)

    def price(self, response: Response, spent_at: str) -> list[tuple[str, Usage, Price]]:
        """Price a response. Passing this method around does not load the pricer."""
        return self.pricer.price_by_model(response, spent_at)

    def prepare_prices(self, entries: Sequence[Entry]) -> None:
        """Look up rates before a transaction, so that no lock is held during a slow import."""
        unpriced = [(e.response, e.spent_at) for e in entries if e.response and e.usd_nanos is None]
        self.may_write = True
        if unpriced:
            self._keep_private()
            self.folder.prepare()
            now = self.context.timestamp()
            for response, spent_at in unpriced:
                self.pricer.prepare(response, spent_at or now)
            self.pricer.save()

    @cached_property
    def origin(self) -> Origin:
        """Who is writing events, and where."""
        import socket

        project = self.config.table("store").get("project") or self.project.main_root.name
        machine = socket.gethostname()
        return Origin(label(project), label(machine), self.actor, bool(self.shared_url))

    def policy(
        self, change: str, overrides: Overrides | None = None, actor: str | None = None
    ) -> Policy:
        """Return a change's policy, with every problem that keeps it from being checked."""
        actor = (actor or self.actor) if self.config.table("actors") else None
        policy = resolve(self.config, change, overrides or {}, self.context, actor)
        problems = (*policy.problems, *self.store_problems, *self._missing_policy)
        return policy._replace(problems=tuple(dict.fromkeys(problems)))


class Writer:
    """Reads a budget and adds events to it, while no one else can."""

    def __init__(self, workspace: Workspace, transaction: Transaction, outlet: Outlet) -> None:
        self.transaction = transaction
        self.now = workspace.context.now()
        self._origin, self._outlet = workspace.origin, outlet
        self._addresses = workspace.alert_addresses

    def append(self, drafts: Sequence[Event], already_stored: Sequence[Event] = ()) -> list[Event]:
        """Finish the drafts and store them, and return the finished events. Call it only once."""
        from forge.timeline.pipeline import emit

        timestamp = stamp(self.now)
        lines = emit(drafts, self._origin, timestamp)
        earlier = emit(already_stored, self._origin, timestamp) if already_stored else []
        self.transaction.append(lines, earlier)
        self._outlet.add([*earlier, *lines], self._addresses)
        return [line.event for line in lines]


def project_config(
    project: Project, context: Context, memory: PolicyMemory | None = None
) -> Config:
    """Read a project's forge.toml, from the trusted ref if there is one."""
    ref, check = project.trusted, partial(check_policy_path, context=context)
    if not ref:
        return load_config(project.policy_roots, memory=memory, check_path=check)
    return load_config(project.policy_roots, trusted_files(project, ref), check_path=check)


def trusted_files(project: Project, ref: "RefFiles") -> Trusted:
    """Return a git ref's policy files, as seen from a project's root."""

    def content(name: str) -> bytes | None:
        return ref.content(posixpath.normpath(f"{project.inside.as_posix()}/{name}"))

    return Trusted(ref.ref, content, ref.problem)


def handover_folder(project_key: str, context: Context) -> Path:
    """Return where the personal budget leaves the parcels that a project has yet to receive."""
    return path_of(state_folder(context), "for-projects", project_key)


def prepare_to_write() -> None:
    """Load the timeline's pipeline. That is slow, so do it before others wait for a lock."""
    import_module("forge.timeline.pipeline")
