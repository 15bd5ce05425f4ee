"""Raises ceilings by a grant, so that a stopped agent can go on without an edit of the policy."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forge.budget.budgets import Budgets, Request
from forge.budget.corrections import deliver_waiting_spend
from forge.budget.totals import ScopeTotals
from forge.core import events
from forge.core.amounts import MAX_TOTAL
from forge.core.entries import labels
from forge.core.errors import InputError
from forge.core.events import Event
from forge.core.measures import Measure
from forge.core.scopes import ACTOR_SCOPES, CHANGE, SESSION, SHARED_SCOPES
from forge.core.verdict import Standing
from forge.policy.config import refuse
from forge.timeline.outlet import Outlet

#: What `--scope` takes. With `--actor`, "daily" and "monthly" mean that actor's allowance.
SCOPE_NAMES = (CHANGE.name, *(scope.name for scope in SHARED_SCOPES), "rolling")


class Wish(NamedTuple):
    """What a person asks to have raised."""

    amounts: Mapping[Measure, int]
    reason: str
    scope: str | None = None
    #: Whether the person named the request's session, and its actor.
    names_session: bool = False
    names_actor: bool = False


def grant(budgets: Budgets, request: Request, wish: Wish) -> list[Event]:
    """Raise the chosen ceilings of the main budget, and return one event for each."""
    workspace = budgets.main
    policy = request.policy(workspace)
    refuse(policy.problems)
    with Outlet(workspace.context) as outlet:
        deliver_waiting_spend(budgets, outlet)
        with workspace.writing(outlet) as writer:
            totals = ScopeTotals(writer.transaction, policy, request.subject(), writer.now)
            chosen = _chosen(totals.judgement().standings, wish)
            drafts = [_draft(request.change, standing, wish) for standing in chosen]
            stored = writer.append([*events.adoption(request.change, totals.ledger), *drafts])
    return stored[-len(drafts) :]


def _chosen(standings: Sequence[Standing], wish: Wish) -> list[Standing]:
    """Return the ceilings that are crossed, or else those that the person has named."""
    named = [each for each in standings if _is_named(each, wish)]
    if wish.scope and not named:
        missing = " Give --session, too." if wish.scope == "session" else ""
        raise InputError(
            f"no {wish.scope} ceiling is in force here, so there is none to raise.{missing} "
            "See the ceilings with: forge budget status"
        )
    candidates = named if wish.scope else standings
    crossed = [each for each in candidates if each.status == "exceeded"]
    if wish.names_actor and any(each.status == "exceeded" for each in named):
        # Topping up one person must not raise a ceiling that holds the whole team.
        crossed = [each for each in crossed if each in named]
    chosen = [each for each in crossed or named if each.limit.measure in wish.amounts]
    if wish.scope and not chosen:
        chosen = [each for each in named if each.limit.measure in wish.amounts]
    if chosen:
        return chosen
    if crossed or named:
        flags = {f"--{each.limit.measure.name.replace('_', '-')}" for each in crossed or named}
        raise InputError(f"those ceilings limit something else. Give {' or '.join(sorted(flags))}")
    raise InputError(
        "no ceiling of this budget is crossed now. To raise one in advance, name it with --scope. "
        "For your personal budget, add --global"
    )


def _is_named(standing: Standing, wish: Wish) -> bool:
    scope = standing.limit.scope
    if scope in ACTOR_SCOPES:
        return wish.names_actor and wish.scope in (None, scope.table)
    if wish.scope:
        return scope.name == wish.scope and not (wish.names_actor and scope.owner_field is None)
    return scope is SESSION and wish.names_session


def _draft(change: str, standing: Standing, wish: Wish) -> Event:
    limit, measure = standing.limit, standing.limit.measure
    ceiling = max(limit.amount, standing.spent) + wish.amounts[measure]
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
        "granted": wish.amounts[measure],
        "spent": standing.spent,
        "limit": ceiling,
        "base_limit": limit.amount - limit.granted,
        "raised_by": ceiling - limit.amount,
        "source": limit.source,
        "message": f"raised {message}",
        **labels(window=limit.scope.window, granted_to=standing.bucket.owner, reason=wish.reason),
    }
