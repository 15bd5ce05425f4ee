"""Keeps the spend of a write in an outbox for as long as any store may lack it.

With two budgets, a note of the spend goes into the personal outbox before either store is written,
and is removed once both have it. After a crash in between, the next write delivers that note.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forge.budget import delivery
from forge.budget.budgets import Request
from forge.budget.sides import Side, entries_to_count
from forge.core.entries import Entry
from forge.core.errors import StoreError
from forge.store.base import UnconfirmedError
from forge.store.outbox import Parcel


class Waiting:
    """Decides where the spend of one write must wait."""

    def __init__(self, sides: Sequence[Side], request: Request, entries: Sequence[Entry]) -> None:
        self._sides, self._request, self._entries = sides, request, entries
        self._main, self._personal = sides[0], sides[1] if sides[1:] else None
        self._note: tuple[Path, Parcel] | None = None

    def write_ahead(self) -> None:
        """Note the spend before either of two stores is written."""
        main, personal = self._main, self._personal
        has_spend = any(side.decision and side.decision.drafts for side in self._sides)
        is_needed = has_spend or any(side.error for side in self._sides)
        can_be_kept = main.decision or main.workspace.shared_url or (personal and personal.decision)
        if personal and self._entries and is_needed and can_be_kept:
            with personal.noting_failure():
                parcel = self._parcel(self._entries)._replace(
                    project=main.workspace.project_key,
                    project_name=personal.workspace.origin.project,
                )
                self._note = personal.workspace.outbox.put(parcel), parcel

    def settle(self) -> None:
        """Remove the note if both stores have the spend, and otherwise leave it where it is due."""
        main, personal = self._main, self._personal
        if main.error and main.workspace.shared_url:
            with main.noting_failure():
                self._keep_for_server(main.error)
        if not (personal and self._note):
            return
        path, parcel = self._note
        if personal.is_kept:
            with suppress(OSError):  # A note that stays behind is found to be delivered later.
                if main.is_kept:
                    path.unlink(missing_ok=True)
                else:
                    delivery.hand_over(personal.workspace, path, parcel)
        main.is_kept = personal.is_kept = True

    def _keep_for_server(self, error: StoreError) -> None:
        entries = entries_to_count(self._sides, self._entries)
        sent = error.events if isinstance(error, UnconfirmedError) else ()
        # The commit in doubt may have been that of an earlier parcel, or of joining the server.
        own = {entry.id for entry in entries}
        unconfirmed = sent if any(event["id"] in own for event in sent) else ()
        if entries:
            self._main.workspace.outbox.put(self._parcel(entries)._replace(unconfirmed=unconfirmed))
        self._main.is_kept = True

    def _parcel(self, entries: Sequence[Entry]) -> Parcel:
        workspaces = [side.workspace for side in self._sides]
        now = workspaces[0].context.timestamp()
        kept = [
            entry._replace(spent_at=entry.spent_at or now, needs_admission=False)
            for entry in entries
        ]
        places = {each.name: each.folder.readable().timeline.end() for each in workspaces}
        return Parcel(self._request.change, self._request.session, kept, places=places)
