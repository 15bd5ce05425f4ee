"""Raises ceilings by a grant, so that a stopped agent can go on without an edit of the policy."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forge.budget.budgets import Budgets, Request
from forge.budget.corrections import deliver_waiting_spend
from forge.budget.renames import follow_renames
from forge.budget.totals import ScopeTotals
from forge.core import events
from forge.core.amounts import MAX_TOTAL
from forge.core.entries import labels
from forge.core.errors import InputError
from forge.core.events import Event
from forge.core.scopes import ACTOR_SCOPES, CHANGE, SESSION, SHARED_SCOPES
from forge.core.spend import Measure
from forge.core.verdict import Standing
from forge.policy.config import refuse
from forge.timeline.publishing import Publisher

#: What `--scope` takes. With `--actor`, "daily" and "monthly" mean that actor's allowance.
SCOPE_NAMES = (CHANGE.name, *(scope.name for scope in SHARED_SCOPES), "rolling")


class GrantRequest(NamedTuple):
    """What a person asks to have raised."""

    amounts: Mapping[Measure, int]
    reason: str
    scope: str | None = None
    #: Whether the person named the request's session, and its actor.
    names_session: bool = False
    names_actor: bool = False


def grant(budgets: Budgets, request: Request, asked: GrantRequest) -> list[Event]:
    """Raise the chosen ceilings of the main budget, and return one event for each."""
    budget = budgets.main
    policy = request.policy(budget)
    refuse(policy.problems)
    with Publisher(budget.context) as publisher:
        deliver_waiting_spend(budgets, publisher)
        follow_renames(budget, request.change, publisher)
        with budget.writing(publisher) as writer:
            totals = ScopeTotals(writer.transaction, policy, request.subject(), writer.now)
            chosen = _chosen(totals.judgement().standings, asked)
            drafts = [_draft(request.change, standing, asked) for standing in chosen]
            stored = writer.append([*events.adoption(request.change, totals.ledger), *drafts])
    return stored[-len(drafts) :]


def _chosen(standings: Sequence[Standing], asked: GrantRequest) -> list[Standing]:
    """Return the ceilings that are crossed, or else those that the person has named."""
    named = [each for each in standings if _is_named(each, asked)]
    if asked.scope and not named:
        missing = " Give --session, too." if asked.scope == "session" else ""
        raise InputError(
            f"no {asked.scope} ceiling is in force here, so there is none to raise.{missing} "
            "See the ceilings with: forge budget status"
        )
    candidates = named if asked.scope else standings
    crossed = [each for each in candidates if each.status == "exceeded"]
    if asked.names_actor and any(each.status == "exceeded" for each in named):
        # Topping up one person must not raise a ceiling that holds the whole team.
        crossed = [each for each in crossed if each in named]
    chosen = [each for each in crossed or named if each.limit.measure in asked.amounts]
    if asked.scope and not chosen:
        chosen = [each for each in named if each.limit.measure in asked.amounts]
    if chosen:
        return chosen
    if crossed or named:
        flags = {f"--{each.limit.measure.name.replace('_', '-')}" for each in crossed or named}
        raise InputError(f"those ceilings limit something else. Give {' or '.join(sorted(flags))}")
    raise InputError(
        "no ceiling of this budget is crossed now. To raise one in advance, name it with --scope. "
        "For your personal budget, add --global"
    )


def _is_named(standing: Standing, asked: GrantRequest) -> bool:
    scope = standing.limit.scope
    if scope in ACTOR_SCOPES:
        return asked.names_actor and asked.scope in (None, scope.table)
    if asked.scope:
        return scope.name == asked.scope and not (asked.names_actor and scope.owner_field is None)
    return scope is SESSION and asked.names_session


def _draft(change: str, standing: Standing, asked: GrantRequest) -> Event:
    limit, measure = standing.limit, standing.limit.measure
    ceiling = max(limit.amount, standing.spent) + asked.amounts[measure]
    if limit.hard is not None and ceiling > limit.hard:
        raise InputError(
            f"this would raise {measure.key} to {measure.format(ceiling)}, and no grant passes "
            f"{measure.format(limit.hard)}, the ceiling under [hard]. Ask for less, or raise that"
        )
    if ceiling > MAX_TOTAL:
        raise InputError(f"this would raise {measure.key} past {MAX_TOTAL}. Ask for less")
    title = "" if limit.scope is CHANGE else f"{standing.title()} "
    message = (
        f"{title}{measure.key} from {measure.format(limit.amount)} to {measure.format(ceiling)}"
    )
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
        "message": f"raised {message}",
        **labels(window=limit.scope.window, granted_to=standing.bucket.owner, reason=asked.reason),
    }
