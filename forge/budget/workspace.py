"""Brings together what one call needs: the project, its configuration and its store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from forge.budget.faults import storage_faults
from forge.budget.missing_policy import notice_missing_policy
from forge.budget.store_choice import choose_store
from forge.core.clock import stamp
from forge.core.context import Context
from forge.core.entries import Entry, label
from forge.core.events import Event, Origin
from forge.core.responses import Price, Response, Usage
from forge.policy.config import load_config, refuse
from forge.policy.layers import Overrides, Policy, resolve
from forge.project.roots import Project
from forge.project.user import user_name
from forge.store.base import Store, Transaction
from forge.store.local.folder import Folder
from forge.store.local.store import LocalStore
from forge.store.outbox import Outbox
from forge.timeline.outlet import Outlet

if TYPE_CHECKING:
    from forge.pricing.pricer import Pricer

_PRICE_WAIT_SECONDS = 10.0


class Workspace:
    """Gives one call access to a budget.

    It is made afresh for each call, so that an edit of the policy takes effect at once.
    """

    def __init__(self, project: Project, context: Context, *, had_policy: bool = False) -> None:
        """Read forge.toml. `had_policy` says that the work in hand began under that file."""
        self.project, self.context = project, context
        self.config = load_config(project.policy_roots)
        self.folder = Folder(project.state_dir, context)
        self.outbox = Outbox(self.folder)
        self.shared_url, self.store_problems = choose_store(self.config.document, context)
        self._missing_policy = notice_missing_policy(
            self.config, self.folder, had_policy=had_policy
        )

    @cached_property
    def store(self) -> Store:
        """The store that takes new spend. It is the local one if the server is misconfigured."""
        if not self.shared_url:
            return LocalStore(self.folder)
        from forge.store.postgres.store import PostgresStore

        return PostgresStore(self.shared_url, self.origin, self.folder)

    def configured_store(self) -> Store:
        """Return the store, for work that must not fall back on the local one."""
        refuse(self.store_problems)
        return self.store

    @contextmanager
    def writing(self, outlet: Outlet) -> Iterator["Writer"]:
        """Lock the budget, and give the block a way to read it and add events to it."""
        prepare_to_write()
        with storage_faults(), self.store.transaction() as transaction:
            yield Writer(self, transaction, outlet)

    def undelivered(self) -> int:
        """Return how many writes are waiting to be sent to PostgreSQL."""
        return len(self.outbox.waiting()) if self.shared_url else 0

    @cached_property
    def pricer(self) -> "Pricer":
        """The pricer for this budget's `[prices]`."""
        from forge.pricing.pricer import Pricer

        prices, cache = self.config.table("prices"), self.folder.path / "rates.json"
        return Pricer(prices, cache, wait_seconds=self.context.seconds_left(_PRICE_WAIT_SECONDS))

    def price(self, response: Response, spent_at: str) -> list[tuple[str, Usage, Price]]:
        """Price a response. Passing this method around does not load the pricer."""
        return self.pricer.price_by_model(response, spent_at)

    def prepare_prices(self, entries: Sequence[Entry]) -> None:
        """Look up rates before a transaction, so that no lock is held during a slow import."""
        unpriced = [(e.response, e.spent_at) for e in entries if e.response and e.usd_nanos is None]
        if unpriced:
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
        machine, actor = socket.gethostname(), user_name(self.context)
        return Origin(label(project), label(machine), label(actor), bool(self.shared_url))

    def policy(self, change: str, overrides: Overrides | None = None) -> Policy:
        """Return a change's policy, with every problem that keeps it from being checked."""
        policy = resolve(self.config, change, overrides or {}, self.context)
        problems = (*policy.problems, *self.store_problems, *self._missing_policy)
        return policy._replace(problems=tuple(dict.fromkeys(problems)))


class Writer:
    """Reads a budget and adds events to it, while no one else can."""

    def __init__(self, workspace: Workspace, transaction: Transaction, outlet: Outlet) -> None:
        self.transaction = transaction
        self.now = workspace.context.now()
        self._origin, self._outlet = workspace.origin, outlet

    def append(self, drafts: Sequence[Event], already_stored: Sequence[Event] = ()) -> list[Event]:
        """Finish the drafts and store them, and return the finished events. Call it only once."""
        from forge.timeline.pipeline import emit

        timestamp = stamp(self.now)
        lines = emit(drafts, self._origin, timestamp)
        earlier = emit(already_stored, self._origin, timestamp)
        self.transaction.append(lines, earlier)
        self._outlet.add([*earlier, *lines])
        return [line.event for line in lines]


def prepare_to_write() -> None:
    """Load the timeline's pipeline. That is slow, so do it before others wait for a lock."""
    import_module("forge.timeline.pipeline")
