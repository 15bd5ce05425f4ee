"""Everything that one operation needs: the project, its configuration and its store."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from forge.core import clock
from forge.core.entries import MAX_LABEL_BYTES, Entry
from forge.core.errors import StoreError, describe
from forge.core.events import Origin
from forge.core.responses import Price, Response
from forge.core.text import clip, note_once
from forge.policy.config import load_config, refuse
from forge.policy.layers import Overrides, Policy, resolve
from forge.project import Project
from forge.store.base import Store
from forge.store.local.folder import Folder
from forge.store.local.store import LocalStore
from forge.store.outbox import Outbox

if TYPE_CHECKING:
    from forge.pricing.pricer import Pricer


class Workspace:
    """Made afresh for each operation, so that a policy edit takes effect at once."""

    def __init__(self, project: Project, notes: list[str], deadline: float | None = None) -> None:
        """`notes` collects whatever the person should be told besides the result."""
        self.project, self.notes = project, notes
        self.config = load_config(project.policy_roots)
        self.folder = Folder(project.state_dir, deadline)
        #: Why the configured store cannot be used. Spend is then kept locally, and adopted later.
        self.store_problems: list[str] = []
        self.shared_url = self._shared_url()
        if not (self.config.has_settings or self.config.document.problems):
            self._note_missing_policy()

    @cached_property
    def store(self) -> Store:
        if not self.shared_url:
            return LocalStore(self.folder, self.notes)
        from forge.store.postgres.store import SharedStore

        return SharedStore(self.shared_url, self.origin, self.folder, self.notes)

    def configured_store(self) -> Store:
        """The store, for work that must not fall back on the local one."""
        refuse(self.store_problems)
        return self.store

    @cached_property
    def outbox(self) -> Outbox:
        return Outbox(self.folder)

    def backlog(self) -> int:
        """How many writes wait for the shared store."""
        return len(self.outbox.waiting()) if self.shared_url else 0

    @cached_property
    def pricer(self) -> "Pricer":
        from forge.pricing.pricer import Pricer

        return Pricer(self.config.table("prices"), self.folder.path / "rates.json")

    def price(self, response: Response, spent_at: str) -> Price:
        """A method of its own, so that passing it around does not load the pricer."""
        return self.pricer.price(response, spent_at)

    def prepare_prices(self, entries: Sequence[Entry]) -> None:
        """Look up rates ahead of a transaction, which must not wait for a slow import."""
        now = None
        for entry in entries:
            if entry.response and entry.usd_nanos is None:
                now = now or clock.stamp(clock.now())
                self.pricer.prepare(entry.response, entry.spent_at or now)
        if now:
            self.folder.prepare()
            self.pricer.save()

    @cached_property
    def origin(self) -> Origin:
        import getpass
        import socket

        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # a container's user may have no name
            user = "unknown"
        project = self.config.table("store").get("project") or self.project.main_root.name
        names = project, socket.gethostname(), user
        return Origin(*(clip(name, MAX_LABEL_BYTES) for name in names))

    def policy(self, change: str, overrides: Overrides | None = None) -> Policy:
        policy = resolve(self.config, change, overrides or {}, clock.now())
        if self.store_problems:
            problems = dict.fromkeys((*policy.problems, *self.store_problems))
            return policy._replace(problems=tuple(problems))
        return policy

    def note(self, text: str) -> None:
        note_once(self.notes, text)

    def mark_policy(self) -> None:
        if self.config.has_settings and not os.path.exists(self.folder.policy_mark):
            with suppress(OSError):
                self.folder.policy_mark.touch()

    def _note_missing_policy(self) -> None:
        if os.path.exists(self.folder.policy_mark):
            self.note(
                "forge.toml is missing or empty here, so its ceilings do not apply. Restore it, or "
                f"merge it into this branch; to do without it, delete {self.folder.policy_mark}"
            )

    def _shared_url(self) -> str | None:
        document, url = self.config.document, os.environ.get("FORGE_STORE_URL", "").strip()
        table = document.values.get("store")
        if table is None:
            if url:  # a broken file may have been meant to name the shared store
                self.store_problems += document.problems
            return None
        if "project" not in table:
            problem = f'{document.name}: [store] needs a name, such as project = "shop"'
        elif not url and not table.get("required", True):
            self.note("FORGE_STORE_URL is not set, so this budget is local and not the team's")
            return None
        elif not url:
            problem = (
                f"{document.name} has a [store], but FORGE_STORE_URL is not set. Set it, or allow "
                "a local budget with required = false under [store]"
            )
        elif not _has_driver():
            problem = (
                "[store] needs the extra forge-budget[postgres]. In your clone of Forge, run: "
                "pip install '.[postgres]' (or: pipx inject forge-budget 'psycopg[binary]')"
            )
        else:
            return url
        self.store_problems.append(problem)
        return None


@contextmanager
def storage_faults() -> Iterator[None]:
    """Callers get a `StoreError`, whichever system call failed."""
    try:
        yield
    except OSError as error:
        raise StoreError(describe(error)) from error


def _has_driver() -> bool:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        return False
    return True
