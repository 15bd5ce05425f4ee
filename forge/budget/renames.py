"""Lets a change's spend follow its branch when the branch is renamed."""

from collections.abc import Iterator
from typing import NamedTuple

from forge.budget.budgets import OpenBudget
from forge.core import events
from forge.core.errors import storage_faults
from forge.core.events import Event, EventFilter
from forge.core.spend import Spend, total_spend
from forge.core.text import shown
from forge.project.branches import Rename, renames_of
from forge.store.base import Reader
from forge.timeline.publishing import Publisher


class _Move(NamedTuple):
    """Spend that still stands under a branch's former name."""

    rename: Rename
    spend: Spend


def spend_to_follow(budget: OpenBudget, change: str, present: Spend) -> Spend:
    """Return what the next write will add to a change's ledger, from its branch's former names."""
    return _at_least(present, *(move.spend for move in _moves(budget, change))).minus(present)


def follow_renames(budget: OpenBudget, change: str, publisher: Publisher) -> None:
    """Move the spend of a branch's former names to its present one, once for each rename."""
    with storage_faults():
        moves = list(_moves(budget, change))
    for rename, spend in moves:
        with budget.writing(publisher) as writer:
            is_done = writer.transaction.stored_ids([rename.id])
            drafts = _drafts(writer.transaction, change, _Move(rename, spend))
            # Teammates may still be working under the former name, so there it keeps its spend.
            writer.append([] if is_done else drafts[: 1 if budget.shared_url else None])
        if any(spend):
            budget.context.note(
                f"the branch {shown(rename.former)} is now {shown(change)}, and its spend has "
                f"followed it ({spend.summary()}). Grants and its policy file keep the old name"
            )


def _moves(budget: OpenBudget, change: str) -> Iterator[_Move]:
    worktree = budget.project.worktree if budget.config.limits_changes else None
    for rename in renames_of(worktree, change, budget.context) if worktree else ():
        store, former = budget.store, rename.former
        spend = store.totals(former).ledger.spend
        if former != change and any(spend) and not store.stored_ids([rename.id]):
            # A new branch may have taken the former name since, and what it spent stays its own.
            since = EventFilter(former, (events.RECORD, events.VOID), since=rename.done_by)
            later = total_spend(map(events.spend_of, store.events(since)))
            yield _Move(rename, _at_least(Spend(), spend.minus(later)))


def _drafts(reader: Reader, change: str, move: _Move) -> list[Event]:
    """Return the event that gives the new name the spend, and those that take it from the old."""
    former = move.rename.former
    new, old = (reader.totals(name).ledger for name in (change, former))
    taken = events.draft(events.ADOPTED, change) | {"id": move.rename.id, "renamed_from": former}
    taken |= events.total_fields(_at_least(new.spend, move.spend), new.resets)
    left = _at_least(Spend(), old.spend.minus(move.spend))
    if any(left):
        given = events.draft(events.ADOPTED, former) | events.total_fields(left, old.resets)
    else:
        given = events.draft(events.RESET, former) | events.total_fields(left, old.resets + 1)
        given |= {f"cleared_{name}": amount for name, amount in old.spend._asdict().items()}
        given["closed"] = True
    return [taken, *events.adoption(former, old), given | {"renamed_to": change}]


def _at_least(*amounts: Spend) -> Spend:
    """Take the greatest and not the sum, since a branch that is renamed back has counted once."""
    return Spend(*map(max, zip(*amounts, strict=True)))
