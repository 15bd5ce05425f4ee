"""Says where a store is, so that another process can open it too."""

from pathlib import Path
from typing import NamedTuple

from forge.core.context import Context
from forge.core.events import Origin
from forge.core.verdict import BudgetKind
from forge.store.base import Store
from forge.store.local.folder import Folder
from forge.store.local.store import LocalStore


class Place(NamedTuple):
    """All that it takes to add events to a store."""

    #: The server's URL. With None, the store is the folder.
    url: str | None
    origin: Origin
    folder: Path
    backup: Path | None
    kind: BudgetKind

    def open(self, context: Context) -> Store:
        """Return the store."""
        folder = Folder(self.folder, context, self.backup)
        if not self.url:
            return LocalStore(folder)
        from forge.store.postgres.organisation import OrganisationStore
        from forge.store.postgres.store import PostgresStore

        store = PostgresStore(self.url, self.origin, folder)
        return OrganisationStore(store.server) if self.kind == "organisation" else store
