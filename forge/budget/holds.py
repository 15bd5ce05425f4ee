"""Sets part of the budgets aside, so that requests which run side by side cannot overshoot."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import timedelta
from typing import NamedTuple

from forge.budget.budgets import Budgets, OpenBudget, Request, Writer
from forge.budget.check import current_totals
from forge.budget.decision import read_totals
from forge.budget.record import catch_up, combined
from forge.budget.totals import ScopeTotals
from forge.core import clock
from forge.core.entries import new_id
from forge.core.errors import storage_faults
from forge.core.spend import Spend, StoredHold
from forge.core.verdict import Judgement
from forge.policy.config import refuse
from forge.timeline.publishing import Publisher

#: Gives the amount to set aside in one budget. Each budget has prices of its own.
AmountFunction = Callable[[OpenBudget], Spend]


class Held(NamedTuple):
    """An amount that has been set aside in every budget."""

    id: str
    #: The hold that each store has, by the store's name.
    holds: Mapping[str, StoredHold]


class Refusal(NamedTuple):
    """Says why an amount does not fit."""

    #: The real ledger, with ceilings that are judged as if the amount had been spent.
    judgement: Judgement
    #: The amount, at the prices of the first budget that it does not fit.
    amount: Spend
    #: Whether only other holds keep the amount out. The ceilings then count those as well.
    may_fit_later: bool


def reserve(
    budgets: Budgets,
    request: Request,
    amount_in: AmountFunction,
    seconds: float,
    *,
    guess_of: str | None = None,
) -> Held | Refusal:
    """Set an amount aside in every budget if it fits in all of them, for at most `seconds`.

    With `guess_of`, the amount is only a guess at what that agent will spend. It replaces the
    agent's last one, and need not fit itself: only the other holds can keep it out.
    """
    hold_id = guess_of or new_id()
    with Publisher(budgets.context) as publisher, ExitStack() as locks, storage_faults():
        for budget in reversed(budgets.all):
            refuse(request.policy(budget).problems)
            budget.prepare_to_price()
            catch_up(budget, request, publisher)
        amounts = [amount_in(budget) for budget in budgets.all]
        writes, own, alone, together = [], {}, [], []
        for budget, amount in zip(budgets.all, amounts, strict=True):
            writer = locks.enter_context(budget.writing(publisher, only_holds=True))
            totals = read_totals(budget, writer.transaction, request, writer.now)
            hold = StoredHold(hold_id, _expiry(writer, seconds), amount, totals.subject)
            others = [each for each in writer.transaction.holds() if each.id != hold_id]
            now = clock.stamp(writer.now)
            own[budget.name] = hold
            writes.append((writer, [*others, hold]))
            alone.append(_after_adding(totals, [] if guess_of else [hold], now))
            together.append(_after_adding(totals, others, now))
        refusal = _refusal(request, alone, amounts, may_fit_later=False)
        refusal = refusal or _refusal(request, together, amounts, may_fit_later=True)
        # The project's store goes first. If its server fails, no personal hold is left behind.
        for writer, holds in sorted(writes, key=lambda each: not each[0].transaction.rides_along):
            if not refusal:
                writer.transaction.set_holds(holds)
            writer.append([])
    return refusal or Held(hold_id, own)


def renew(budgets: Budgets, held: Held, seconds: float) -> None:
    """Make a hold last for `seconds` from now. One that has lapsed or been lost comes back."""
    _replace(budgets, held, seconds)


def release(budgets: Budgets, held: Held) -> None:
    """End a hold without recording anything. To record as well, set `Request.ends_holds`."""
    _replace(budgets, held, None)


def standing_with_holds(budgets: Budgets, request: Request) -> Judgement:
    """Return where the ceilings would stand if every hold were spent. Nothing is written."""
    judgements = []
    with storage_faults():
        for budget in budgets.all:
            # Holds are read first. One that is recorded in between then counts twice, not never.
            holds = budget.configured_store().holds()
            totals = current_totals(budgets, budget, request)
            judgements.append(_after_adding(totals, holds, budget.context.timestamp()))
    return combined(request.change, judgements)


def _replace(budgets: Budgets, held: Held, seconds: float | None) -> None:
    with Publisher(budgets.context) as publisher:
        for budget in reversed(budgets.all):  # An outage must not strand the personal hold.
            if own := held.holds.get(budget.name):
                with budget.writing(publisher) as writer:
                    holds = [each for each in writer.transaction.holds() if each.id != held.id]
                    if seconds is not None:
                        holds.append(own._replace(expires_at=_expiry(writer, seconds)))
                    writer.transaction.set_holds(holds)
                    writer.append([])


def _expiry(writer: Writer, seconds: float) -> str:
    return clock.stamp(writer.now + timedelta(seconds=seconds))


def _after_adding(totals: ScopeTotals, holds: Iterable[StoredHold], now: str) -> Judgement:
    """Add holds to the totals, and judge them. The judgement keeps the stored ledger."""
    for hold in holds:
        totals.add(hold.amount, hold.spender, now)
    return totals.judgement()._replace(spend=totals.ledger.spend)


def _refusal(
    request: Request, judgements: list[Judgement], amounts: list[Spend], *, may_fit_later: bool
) -> Refusal | None:
    for judgement, amount in zip(judgements, amounts, strict=True):
        if judgement.status == "exceeded":
            return Refusal(combined(request.change, judgements), amount, may_fit_later)
    return None
