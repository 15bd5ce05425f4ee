"""Raises ceilings by a grant, so that a stopped agent can go on without an edit of the policy."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from forge.budget.budgets import Budgets, Request
from forge.budget.check import check
from forge.budget.corrections import deliver_waiting_spend
from forge.budget.decision import read_totals
from forge.budget.renames import follow_renames
from forge.core import events
from forge.core.amounts import MAX_TOTAL, NANOS_PER_USD
from forge.core.entries import labels
from forge.core.errors import InputError
from forge.core.events import Event
from forge.core.plans import USED_UP
from forge.core.scopes import CHANGE, PLAN, SHARED_SCOPES
from forge.core.spend import PERCENT, Measure
from forge.core.verdict import Standing
from forge.core.wording import by_approver, described
from forge.timeline.publishing import Publisher

#: What `--scope` takes. With `--actor` or `--model`, a period means that one's own.
SCOPE_NAMES = (CHANGE.name, *dict.fromkeys(x.table for x in SHARED_SCOPES), "rolling", PLAN.name)


class GrantRequest(NamedTuple):
    """What a person asks to have raised."""

    amounts: Mapping[Measure, int]
    reason: str = ""
    scope: str | None = None
    #: Which of "session", "agent", "actor" and "model" the person has named.
    named: frozenset[str] = frozenset()


def grant(budgets: Budgets, request: Request, asked: GrantRequest) -> list[Event]:
    """Raise the chosen ceilings in every budget, and return one event for each."""
    # A grant that is refused creates nothing.
    _chosen(_meant(check(budgets, request).standings, budgets, asked), asked)
    with Publisher(budgets.context) as publisher, ExitStack() as locks:
        deliver_waiting_spend(budgets, publisher)
        follow_renames(budgets.main, request.change, publisher)
        writes = []
        for budget in budgets.all:
            writer = locks.enter_context(budget.writing(publisher))
            totals = read_totals(budget, writer.transaction, request, writer.now)
            writes.append(
                (writer, totals.ledger, _meant(totals.judgement().standings, budgets, asked))
            )
        chosen = _chosen([each for *_, standings in writes for each in standings], asked)
        refusals = {each: why for each in chosen if (why := _objection(each, asked))}
        for budget, (writer, _, standings) in zip(budgets.all, writes, strict=True):
            own = [each for each in standings if each in chosen]
            if own and (budget.member or not writer.transaction.may_approve()):
                refusals |= dict.fromkeys(own, _for_approver(request.change, own))
        if len(refusals) == len(chosen):
            *others, last = dict.fromkeys(refusals.values())
            for why in others:
                budgets.context.note(why)
            raise InputError(last)
        for why in refusals.values():
            budgets.context.note(why)
        stored = []
        for writer, ledger, standings in sorted(
            writes, key=lambda x: not x[0].transaction.rides_along
        ):
            own = [each for each in standings if each in chosen and each not in refusals]
            drafts = [_draft(request.change, standing, asked) for standing in own]
            stored += writer.append([*events.adoption(request.change, ledger), *drafts])
    return [event for event in stored if event["event"] == events.GRANT]


def _meant(standings: Sequence[Standing], budgets: Budgets, asked: GrantRequest) -> list[Standing]:
    """An approver who grants for the organisation does not mean their own allowance."""
    is_for_others = budgets.main.config.kind == "organisation" and "actor" not in asked.named
    return [x for x in standings if not (is_for_others and x.limit.scope.parent == "actors")]


def _for_approver(change: str, standings: Sequence[Standing]) -> str:
    return (
        f"{' and '.join(map(described, standings))} was not raised, because that needs the role "
        f"forge_approver. To raise it, {by_approver(change, standings)}"
    )


def _chosen(standings: Sequence[Standing], asked: GrantRequest) -> list[Standing]:
    """Return the ceilings that would stop the agent sooner, or else those that are named."""
    named = [each for each in standings if _is_named(each, asked)]
    if asked.scope and not named:
        flag = {"session": " Give --session, too.", "subagent": " Give --agent, too."}
        raise InputError(
            f"no {asked.scope} ceiling is in force here, so there is none to raise."
            f"{flag.get(asked.scope, '')} See the ceilings with: forge status"
        )
    crossed = [each for each in standings if each.status == "exceeded"]
    # Topping up one person must not raise a ceiling that holds the whole team.
    is_top_up = "actor" in asked.named and (not crossed or any(x in crossed for x in named))
    candidates = named if asked.scope or is_top_up else standings
    chosen = [each for each in candidates if _is_in_the_way(each, asked)]
    if (is_top_up and not crossed) or (not chosen and (asked.scope or not crossed)):
        chosen = [each for each in named if each.limit.measure in asked.amounts]
        chosen = [each for each in chosen if each.limit.budget == chosen[0].limit.budget]
    if chosen:
        return chosen
    if others := [each for each in crossed if each in candidates] or named:
        flags = sorted({each.limit.measure.amount_flag for each in others})
        raise InputError(f"those ceilings limit something else. Give {' or '.join(flags)}")
    raise InputError(
        "every ceiling here has that much room already. To raise one anyway, name it with "
        "--scope. For someone else's work, give --actor, --session or --change"
    )


def _is_in_the_way(standing: Standing, asked: GrantRequest) -> bool:
    measure, ceiling = standing.limit.measure, standing.limit.amount
    only_warns = measure is PERCENT and ceiling >= USED_UP
    return measure in asked.amounts and standing.room < asked.amounts[measure] and not only_warns


def _is_named(standing: Standing, asked: GrantRequest) -> bool:
    scope = standing.limit.scope
    if scope.parent:
        return scope.parent.removesuffix("s") in asked.named and asked.scope in (None, scope.table)
    if asked.scope:
        is_everyones = not scope.owner_field and asked.named & {"actor", "model"}
        return asked.scope in (scope.name, scope.table) and not is_everyones
    return scope.owner_field in asked.named


def _raised(standing: Standing, asked: GrantRequest) -> int:
    return max(standing.limit.amount, standing.spent) + asked.amounts[standing.limit.measure]


def _objection(standing: Standing, asked: GrantRequest) -> str | None:
    """Return why a ceiling may not be raised by so much, if it may not."""
    limit, measure, ceiling = standing.limit, standing.limit.measure, _raised(standing, asked)
    if limit.hard is not None and ceiling > limit.hard:
        return (
            f"{described(standing)} was not raised to {measure.format(ceiling)}, since no grant "
            f"passes {measure.format(limit.hard)}, the ceiling under [hard]. Ask for less, or "
            "raise that"
        )
    if ceiling > MAX_TOTAL:
        return f"this would raise {measure.key} past {MAX_TOTAL}. Ask for less"
    return None


def _readable(measure: Measure, amount: int) -> str:
    """Return an amount for the event's message. Its other fields are exact."""
    is_long = measure.is_money and amount >= NANOS_PER_USD
    return measure.format(round(amount, -7) if is_long else amount)


def _draft(change: str, standing: Standing, asked: GrantRequest) -> Event:
    limit, measure, ceiling = standing.limit, standing.limit.measure, _raised(standing, asked)
    title = "" if limit.scope is CHANGE else f"{standing.title()} "
    before, after = (_readable(measure, amount) for amount in (limit.amount, ceiling))
    return events.draft(events.GRANT, change) | {
        "scope": limit.scope.name,
        "period": standing.bucket.name,
        "measure": measure.name,
        "granted": asked.amounts[measure],
        "spent": standing.spent,
        "limit": ceiling,
        "base_limit": limit.amount - limit.granted,
        "raised_by": ceiling - limit.amount,
        "source": limit.source,
        "message": f"raised {title}{measure.key} from {before} to {after}",
        "reason": asked.reason,
        **labels(window=limit.scope.window, granted_to=standing.bucket.owner),
    }
