"""An open budget, the list of those that apply to a call, and what is asked of them."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from forge import files
from forge.core.clock import stamp
from forge.core.context import Context
from forge.core.entries import Entry, label, labels
from forge.core.errors import StoreError, storage_faults
from forge.core.events import ALERTS, OF_ORGANISATION, Event, Line, Origin
from forge.core.names import folder_name, path_of
from forge.core.plans import NO_PLAN, Plan
from forge.core.responses import Price, Response, Usage
from forge.core.spend import StoredHold
from forge.core.text import checksum, storable
from forge.policy.config import (
    Config,
    notice_missing,
    refuse,
)
from forge.policy.layers import Overrides, Policy, resolve
from forge.project.git import git
from forge.project.roots import Project
from forge.project.user import (
    is_personal,
    keep_private,
    state_folder,
    user_name,
)
from forge.store.alerts import Addresses, take_turns
from forge.store.base import Store, Transaction
from forge.store.local.folder import Folder
from forge.store.local.store import LocalStore
from forge.store.outbox import Outbox
from forge.store.places import Place
from forge.timeline.publishing import Publisher

if TYPE_CHECKING:
    from forge.pricing.pricer import Pricer
    from forge.store.postgres.organisation import OrganisationStore
    from forge.store.postgres.store import PostgresStore

_PRICE_WAIT_SECONDS = 10.0


class StoreChoice(NamedTuple):
    """Says which store to use."""

    #: The server's URL. With None, the embedded store is used.
    url: str | None = None
    #: Why the configured store cannot be used. Spend is then kept locally, and adopted later.
    problems: tuple[str, ...] = ()


EMBEDDED = StoreChoice()


class OpenBudget:
    """Gives one call the policy, the store and the prices of one budget.

    It is made afresh for each call, so that an edit of the policy takes effect at once.
    """

    def __init__(
        self, project: Project, config: Config, folder: Folder, choice: StoreChoice = EMBEDDED
    ) -> None:
        self.project, self.config, self.folder = project, config, folder
        self.context = context = folder.context
        self.shared_url, self.store_problems = choice
        #: Why the server cannot be used, if this call has found that out already.
        self.outage: StoreError | None = None
        #: The project's budget, if this is that of its organisation.
        self.member: OpenBudget | None = None
        self.outbox = Outbox(folder)
        #: Where writes wait for this store. The last may be one that another budget keeps for it.
        self.outboxes = [] if self.name == "local" else [self.outbox]
        #: Until this is set, not even a cache is written, because `check` must change no file.
        self.may_write = False
        #: Whether a sandbox lets the store be read and not written, so that new spend must wait.
        self.is_shut_out = False
        self._policies: dict[object, Policy] = {}
        self._missing_policy: Sequence[str] = ()
        if config.roots and not (config.has_settings or config.document.problems):
            had_policy = os.path.exists(folder.readable().policy_mark)
            self._missing_policy = notice_missing(config, folder.policy_mark, had_policy, context)

    @property
    def name(self) -> str:
        """Which store this is. It is "local", "shared", "organisation" or "personal"."""
        if self.config.kind == "project":
            return "shared" if self.shared_url else "local"
        return self.config.kind

    @property
    def project_key(self) -> str:
        """A name for the project that no other project on this machine has."""
        return project_key(self.project)

    @property
    def id_prefix(self) -> str:
        """What a budget that spans projects puts before this project's `--id`s."""
        return f"shared-{self.origin.project}" if self.shared_url else self.project_key

    @property
    def allows_on_error(self) -> bool:
        """Whether an agent may go on while this budget cannot be checked."""
        return self.config.settings.on_error == "allow"

    @property
    def alert_addresses(self) -> Addresses:
        """Where alerts go. A repository can set variables, so none counts for a personal alert."""
        if self.config.kind != "project":
            urls = self.config.table("alerts").get("to", ())
            return Addresses(urls, self.config.source("alerts"))
        url = self.context.env.get("FORGE_WEBHOOK_URL", "").strip()
        return Addresses((url,) if url else (), "FORGE_WEBHOOK_URL", only_web=True)

    @property
    def place(self) -> Place:
        """Where the store is."""
        backup = self.folder.backup.path if self.folder.backup else None
        return Place(self.shared_url, self.origin, self.folder.path, backup, self.config.kind)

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
        return self.shared_store if self.shared_url else self.local_store

    @cached_property
    def shared_store(self) -> "PostgresStore":
        """The project's store on the server, which it must have."""
        from forge.store.postgres.store import PostgresStore

        return PostgresStore(self.shared_url or "", self.origin, self.folder, self.outage)

    @cached_property
    def local_store(self) -> Store:
        """This machine's own files. For a shared budget they are a copy of its own events."""
        return LocalStore(self.folder)

    def configured_store(self) -> Store:
        """Return the store, for work that must not fall back on the local one."""
        refuse(self.store_problems)
        return self.store

    @contextmanager
    def writing(self, publisher: Publisher, *, only_holds: bool = False) -> Iterator["Writer"]:
        """Lock the budget, and give the block a way to read it and add events to it."""
        if not only_holds:
            prepare_to_write()
        with storage_faults():
            self._keep_private()
        with storage_faults(), self.store.transaction() as transaction:
            yield Writer(self, transaction, publisher)
            self._remember_policy()
            if self.project.trusted:
                self.project.trusted.save()
            if self.project.worktree:
                self.project.worktree.note_if_main()

    def _keep_private(self) -> None:
        if is_personal(self.folder.path, self.context):
            keep_private(self.context)

    def _remember_policy(self) -> None:
        """Leave a mark that says this project has had a forge.toml."""
        config, mark = self.config, self.folder.policy_mark
        if config.has_settings and config.kind == "project" and not os.path.exists(mark):
            with suppress(OSError):
                mark.touch()
        if self.shared_url and not config.prices_from:
            with suppress(OSError):
                settings_copy(self.shared_url, self.context).unlink()

    def is_paused(self) -> bool:
        """Return whether a person has suspended this budget's ceilings and breaker for now."""
        return self.store.totals("").paused_until > self.context.timestamp()

    def undelivered(self) -> dict[Path, Outbox]:
        """Return each write that this budget's store has yet to receive, oldest first."""
        found = [(path, outbox) for outbox in self.outboxes for path in outbox.waiting()]
        return dict(sorted(found, key=lambda each: each[0].name))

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

    def prepare_to_price(self) -> None:
        """Create the folder in which rates are cached."""
        self.may_write = True
        with suppress(OSError):  # Prices do without a cache, and a write reports its own fault.
            self._keep_private()
            self.folder.prepare()

    def prepare_prices(self, entries: Sequence[Entry]) -> None:
        """Look up rates before a transaction, so that no lock is held during a slow import."""
        unpriced = [(e.response, e.spent_at) for e in entries if e.response and e.usd_nanos is None]
        self.may_write = True
        if unpriced:
            self.prepare_to_price()
            now = self.context.timestamp()
            for response, spent_at in unpriced:
                self.pricer.prepare(response, spent_at or now)
            self.pricer.save()

    @cached_property
    def origin(self) -> Origin:
        """Who is writing events, and where."""
        import _socket  # All of `socket` would add 3 ms to a hook.

        project = self.config.table("store").get("project") or self.project.main_root.name
        machine = _socket.gethostname()
        return Origin(label(project), label(machine), self.actor, bool(self.shared_url))

    def policy(
        self, change: str, overrides: Overrides | None = None, actor: str | None = None
    ) -> Policy:
        """Return a change's policy, with every problem that keeps it from being checked."""
        actor = (actor or self.actor) if self.config.table("actors") else None
        key = change, actor, *(overrides or {}).items()
        if key not in self._policies:
            policy = resolve(self.config, change, overrides or {}, self.context, actor)
            problems = (*policy.problems, *self.store_problems, *self._missing_policy)
            self._policies[key] = policy._replace(problems=tuple(dict.fromkeys(problems)))
        return self._policies[key]


class OrganisationBudget(OpenBudget):
    """The organisation's budget. It judges what its projects store, and stores no spend itself."""

    def __init__(
        self, project: Project, folder: Folder, config: Config, store: "OrganisationStore", url: str
    ) -> None:
        super().__init__(project, config, folder, StoreChoice(url))
        self.outboxes = []
        self.store = self.organisation = store

    @cached_property
    def actor(self) -> str:
        """Who is spending, unless the caller names someone."""
        return self.member.actor if self.member else super().actor

    @cached_property
    def origin(self) -> Origin:
        """Who is writing events, and where."""
        return (
            self.member.origin if self.member else super().origin._replace(project="all projects")
        )

    @cached_property
    def pricer(self) -> "Pricer":
        """The project's pricer, which has the organisation's prices."""
        return self.member.pricer if self.member else super().pricer

    def prepare_to_price(self) -> None:
        """Leave that to the project."""

    def _remember_policy(self) -> None:
        """Keep the settings that say what to do while the server is out of reach."""
        if self.member and self.shared_url:
            path, settings = (
                settings_copy(self.shared_url, self.context),
                self.member.config.settings,
            )
            on_error = self.config.settings.on_error
            content = f'[settings]\non_error = "{on_error}"\nactor = "{settings.actor}"\n'.encode()
            with suppress(OSError):
                if files.read_bytes(path, len(content) * 2) != content:
                    files.make_private(state_folder(self.context))
                    files.replace(path, content, sync=False)


def settings_copy(url: str, context: Context) -> Path:
    """Return where this machine keeps the organisation's settings for an outage."""
    from forge.store.postgres.connection import address

    return path_of(state_folder(context), f"organisation-{checksum(address(url))}.toml")


class Writer:
    """Reads a budget and adds events to it, while no one else can."""

    def __init__(self, budget: OpenBudget, transaction: Transaction, publisher: Publisher) -> None:
        self.transaction = transaction
        self.now = budget.context.now()
        self._budget, self._publisher = budget, publisher

    def append(self, drafts: Sequence[Event], already_stored: Sequence[Event] = ()) -> list[Event]:
        """Finish the drafts and store them, and return the finished events. Call it only once."""
        budget, timestamp, addresses = self._budget, stamp(self.now), self._budget.alert_addresses
        if budget.config.kind == "organisation":
            own = (draft for draft in drafts if draft["event"] in OF_ORGANISATION)
            drafts = [draft | {"budget": "organisation"} for draft in own]
        # A project's address is in a variable, which a later writer may have.
        if addresses.urls or budget.config.kind == "project":
            drafts = [x | {"waits": True} if x["event"] in ALERTS else x for x in drafts]
        lines = self._finished(drafts, timestamp)
        earlier = self._finished(already_stored, timestamp)
        turns = self._take_turns(addresses, drafts) if addresses.urls else []
        self.transaction.append(lines, earlier)
        self._publisher.add([*earlier, *lines])
        if turns:
            self._publisher.afterwards.append(partial(self._send, addresses, turns))
        return [line.event for line in lines]

    def _finished(self, drafts: Sequence[Event], timestamp: str) -> list[Line]:
        if not drafts:
            return []
        from forge.timeline.writing import emit

        return emit(drafts, self._budget.origin, timestamp)

    def _take_turns(self, addresses: Addresses, drafts: Sequence[Event]) -> list[StoredHold]:
        has_new = any("waits" in draft for draft in drafts)
        turns, blocking = take_turns(self.transaction, addresses, self.now, has_new=has_new)
        if any(hold.spender.get("cause") for hold in blocking):
            self._budget.context.note(
                f"an alert has not reached {addresses.source} yet. To see why, run: forge doctor"
            )
        return turns

    def _send(self, addresses: Addresses, turns: Sequence[StoredHold]) -> None:
        from forge.store.courier import Errand

        Errand(self._budget.place, addresses, turns).start(self._budget.context)


def project_key(project: Project) -> str:
    """Return a name for a project that no other project on this machine has."""
    root = project.main_root
    return folder_name(f"{storable(root.name)}-{checksum(str(root))}")


def prepare_to_write() -> None:
    """Load the timeline's pipeline. That is slow, so do it before others wait for a lock."""
    import_module("forge.timeline.writing")


class Budgets(NamedTuple):
    """The budgets that spend counts against. There is at least one."""

    #: The project's comes first and the personal one last. They are locked in that order.
    all: tuple[OpenBudget, ...]

    @property
    def main(self) -> OpenBudget:
        """The budget whose ledger a verdict shows. It is the project's if that is among them."""
        return self.all[0]

    @property
    def context(self) -> Context:
        """The context of the call."""
        return self.main.context

    def storing_spend(self) -> "Budgets":
        """Return the budgets without the organisation's, if that comes with a project's."""
        return Budgets(tuple(each for each in self.all if each.member not in self.all))

    def without_unused_project(self) -> "Budgets":
        """Return only the personal budget, if there is one and this folder has none of its own."""
        if self.all[1:] and not self.main.project.uses_forge(self.context):
            return Budgets(self.all[1:])
        return self


class Request(NamedTuple):
    """Says whose spend is to be recorded or judged."""

    change: str
    overrides: Overrides = MappingProxyType({})
    session: str | None = None
    #: With None, the budget's own rule names the actor.
    actor: str | None = None
    #: Further event fields that choose ceilings, such as the subagent and the model that it uses.
    about: Mapping[str, str] = MappingProxyType({})
    #: The subscription that the session is on.
    plan: Plan = NO_PLAN
    #: The stores that have logged this session's start. One that no longer knows it has been lost.
    announced_in: Collection[str] = ()
    #: The ids of the holds that end with this write.
    ends_holds: Collection[str] = ()
    #: Whether an earlier try at this write may have stored some of its entries.
    may_be_stored: bool = False
    #: For a budget that spans projects: what it calls this one, and puts before its `--id`s.
    project_name: str | None = None
    id_prefix: str | None = None
    #: Where the project is, for spend that has waited. Only the personal budget stores it.
    project_root: str | None = None

    def policy(self, budget: OpenBudget) -> Policy:
        """Return the policy that one budget has for this request."""
        return budget.policy(self.change, self.overrides, self.actor)

    def subject(self) -> dict[str, str]:
        """Return the event fields that say who is spending, as far as they are given."""
        return labels(session=self.session, actor=self.actor, **self.about)
