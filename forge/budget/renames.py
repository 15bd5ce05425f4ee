"""Lets a change's spend follow its branch when the branch is renamed."""

from collections.abc import Iterator
from typing import NamedTuple

from forge.budget.budgets import OpenBudget
from forge.core import events
from forge.core.errors import storage_faults
from forge.core.events import Event, EventFilter
from forge.core.spend import Ledger, Spend, total_spend
from forge.core.text import shown
from forge.project.branches import Rename, renames_of
from forge.store.base import Reader, Store
from forge.timeline.publishing import Publisher

_MOVING_KINDS = (events.RECORD, events.VOID, events.RESET, events.ADOPTED)


class _Move(NamedTuple):
    """Spend that still stands under a branch's former name."""

    rename: Rename
    spend: Spend


def spend_to_follow(budget: OpenBudget, change: str) -> Spend:
    """Return what the next write will add to a change's ledger, from its branch's former names."""
    return total_spend(move.spend for move in _moves(budget, change))


def follow_renames(budget: OpenBudget, change: str, publisher: Publisher) -> None:
    """Move the spend of a branch's former names to its present one, once for each rename."""
    with storage_faults():
        moves = list(_moves(budget, change))
    for move in moves:
        with budget.writing(publisher) as writer:
            is_done = writer.transaction.stored_ids([move.rename.id])
            drafts = _taking(writer.transaction, change, move)
            # Teammates may still be working under the former name, so there it keeps its spend.
            drafts += [] if budget.shared_url else _giving(writer.transaction, change, move)
            writer.append([] if is_done else drafts)
        if any(move.spend):
            budget.context.note(
                f"the branch {shown(move.rename.former)} is now {shown(change)}, and its spend has "
                f"followed ({move.spend.summary()}). Grants and its policy file keep the old name"
            )


def later_adoption(store: Store, record: Event) -> Event | None:
    """Return the last event by which a record's spend has followed its branch, if it has."""
    change, adoption = record["change"], None
    since = EventFilter(kinds=(events.RESET, events.ADOPTED), since=record["timestamp"])
    for event in store.events(since):
        if event.get("renamed_from") == change:
            change, adoption = event["change"], event
        elif (event["event"], event["change"]) == (events.RESET, change):
            break
    return adoption


def refund_after_rename(reader: Reader, adoption: Event, refund: Spend) -> list[Event]:
    """Return the event that takes a voided record off the ledger of its branch's present name."""
    change = adoption["change"]
    ledger = reader.totals(change).ledger
    if ledger.resets != adoption["total_resets"]:
        return []
    return [_adoption(change, ledger, refund) | {"renamed_from": adoption["renamed_from"]}]


def _moves(budget: OpenBudget, change: str) -> Iterator[_Move]:
    worktree = budget.project.worktree if budget.config.limits_changes else None
    renames = renames_of(worktree, change, budget.context) if worktree else []
    for rename in renames:
        store = budget.store
        ledger = store.totals(rename.former).ledger
        if rename.former == change or not any(ledger.spend) or store.stored_ids([rename.id]):
            continue
        spend = _spend_at_rename(store, rename, ledger)
        if any(store.events(EventFilter(change, (events.RESET,), since=rename.done_by))):
            spend = Spend()
        elif budget.shared_url and change in (each.former for each in renames):
            # The branch has its first name back, which there has kept what it spent under it.
            spend = _not_negative(spend.minus(store.totals(change).ledger.spend))
        yield _Move(rename, spend)


def _spend_at_rename(store: Store, rename: Rename, ledger: Ledger) -> Spend:
    """Another branch may have taken the former name since, and what it spent stays its own."""
    spend, before = ledger.spend, None
    for event in store.events(EventFilter(rename.former, _MOVING_KINDS)):
        if "total_tokens" not in event:
            continue
        totals = events.totals_of(event)
        is_later = event["timestamp"] >= rename.done_by
        if is_later and event["event"] == events.RECORD:
            spend = spend.minus(events.spend_of(event))
        elif is_later and "renamed_from" in event:
            spend = spend.minus(totals.minus(before or Spend()))
        before = totals
    return _not_negative(spend)


def _taking(reader: Reader, change: str, move: _Move) -> list[Event]:
    taken = _adoption(change, reader.totals(change).ledger, move.spend)
    return [taken | {"id": move.rename.id, "renamed_from": move.rename.former}]


def _giving(reader: Reader, change: str, move: _Move) -> list[Event]:
    former = move.rename.former
    ledger = reader.totals(former).ledger
    given = _adoption(former, ledger, move.spend.negated())
    if not any(events.totals_of(given)):
        given = events.reset(former, ledger, close=True)
    return [*events.adoption(former, ledger), given | {"renamed_to": change}]


def _adoption(change: str, ledger: Ledger, added: Spend) -> Event:
    total = _not_negative(ledger.spend.plus(added))
    return events.draft(events.ADOPTED, change) | events.total_fields(total, ledger.resets)


def _not_negative(spend: Spend) -> Spend:
    return Spend._make(max(0, amount) for amount in spend)
