"""Sets part of the budgets aside, so that requests which run side by side cannot overshoot."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import timedelta
from typing import NamedTuple

from forge.budget import checking, recording
from forge.budget.budgets import Budgets, Request
from forge.budget.faults import storage_faults
from forge.budget.outcome import combined
from forge.budget.sides import Side
from forge.budget.totals import ScopeTotals
from forge.budget.workspace import Workspace
from forge.core import clock
from forge.core.entries import new_id
from forge.core.holds import Hold
from forge.core.spend import Spend
from forge.core.verdict import Judgement
from forge.policy.config import refuse
from forge.timeline.outlet import Outlet


class Reservation(NamedTuple):
    """Says whether an amount has been set aside."""

    #: The id of the hold, or None if the amount does not fit.
    hold: str | None
    #: Where the budgets would stand if the amount and every other hold were spent.
    judgement: Judgement
    #: Whether only other holds keep the amount out, so that it may fit once they end.
    may_fit_later: bool = False


def reserve(
    budgets: Budgets, request: Request, amount_in: Callable[[Workspace], Spend], seconds: float
) -> Reservation:
    """Set an amount aside in every budget if it fits in all of them, for at most `seconds`.

    Each budget has prices of its own, so `amount_in` gives the amount for one budget.
    """
    sides = [Side(workspace, request) for workspace in budgets.all]
    hold_id = new_id()
    with Outlet(budgets.context) as outlet, ExitStack() as locks, storage_faults():
        for side in reversed(sides):
            refuse(side.policy.problems)
            side.prepare((), outlet)
            if side.error:
                raise side.error
        amounts = [amount_in(side.workspace) for side in sides]
        writers, alone, together = [], [], []
        for side, amount in zip(sides, amounts, strict=True):
            writer = locks.enter_context(side.workspace.writing(outlet))
            totals = ScopeTotals(writer.transaction, side.policy, request.subject(), writer.now)
            expires_at = clock.stamp(writer.now + timedelta(seconds=seconds))
            others, own = (
                writer.transaction.holds(),
                Hold(hold_id, expires_at, amount, totals.subject),
            )
            writers.append((writer, [*others, own]))
            alone.append(_with_holds(totals, [own], clock.stamp(writer.now)))
            together.append(_with_holds(totals, others, clock.stamp(writer.now)))
        judgement = combined(request.change, together)
        fits = judgement.status != "exceeded"
        for writer, holds in reversed(writers):
            if fits:
                writer.transaction.set_holds(holds)
            writer.append([])
    if fits:
        return Reservation(hold_id, judgement)
    return Reservation(None, judgement, combined(request.change, alone).status != "exceeded")


def release(budgets: Budgets, request: Request, hold: str) -> None:
    """End a hold without recording anything. To record as well, set `Request.ends_hold`."""
    recording.record(budgets, request._replace(ends_hold=hold), [])


def standing_with_holds(budgets: Budgets, request: Request) -> Judgement:
    """Return where the budgets would stand if every hold were spent. Nothing is written."""
    judgements = []
    with storage_faults():
        for workspace in budgets.all:
            # Holds are read first. One that is recorded in between then counts twice, not never.
            holds = workspace.configured_store().holds()
            totals = checking.current_totals(budgets, workspace, request)
            judgements.append(_with_holds(totals, holds, workspace.context.timestamp()))
    return combined(request.change, judgements)


def _with_holds(totals: ScopeTotals, holds: Sequence[Hold], now: str) -> Judgement:
    for hold in holds:
        totals.add(hold.amount, hold.spender, now)
    return totals.judgement()
