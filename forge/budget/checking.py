"""Judges budgets without taking a lock or writing anything."""

from forge.budget import delivery
from forge.budget.budgets import Budgets, Request
from forge.budget.faults import storage_faults
from forge.budget.outcome import Fault, Outcome, combined
from forge.budget.renames import spend_to_follow
from forge.budget.totals import ScopeTotals
from forge.budget.workspace import Workspace
from forge.core.errors import PolicyError, StoreError
from forge.core.text import counted
from forge.core.verdict import Judgement
from forge.policy.config import refuse
from forge.store.outbox import Parcel


def check(budgets: Budgets, request: Request) -> Judgement:
    """Return where the budgets stand, or raise an error if one of them cannot be checked."""
    return try_check(budgets, request).or_raise().judgement


def try_check(budgets: Budgets, request: Request) -> Outcome:
    """Return where the budgets stand. A fault in one does not keep the other from being judged."""
    judgements, faults = [], []
    for workspace in budgets.all:
        try:
            with storage_faults():
                totals = current_totals(budgets, workspace, request)
                judgements.append(totals.explained())
        except (PolicyError, StoreError) as error:
            faults.append(Fault(workspace, error))
            continue
        is_unjudged = not (judgements[-1].standings or workspace.config.personal)
        if is_unjudged and totals.ledger.status == "exceeded":
            workspace.context.note(_forgotten_ceiling(has_limits=bool(totals.ceilings)))
    return Outcome(combined(request.change, judgements), faults)


def current_totals(budgets: Budgets, workspace: Workspace, request: Request) -> ScopeTotals:
    """Return one budget's totals, including spend that is still on its way to the store."""
    policy = request.policy(workspace)
    refuse(policy.problems)
    parcels, now = _parcels_for(workspace, budgets), workspace.context.now()
    knows_session = not workspace.shared_url and workspace.name in request.announced_in
    totals = ScopeTotals(
        workspace.store, policy, request.subject(), now, knows_session=knows_session
    )
    followed = spend_to_follow(workspace, request.change, totals.change_total)
    totals.add(followed, {"change": request.change}, spent_at="")  # Periods have counted it.
    if parcels:
        delivery.add_undelivered(totals, workspace, parcels)
    if parcels and workspace.shared_url:
        workspace.context.note(
            f"these figures include {counted(len(parcels), 'write')} that PostgreSQL has not "
            "received yet. The next write delivers that spend"
        )
    return totals


def _parcels_for(workspace: Workspace, budgets: Budgets) -> list[Parcel]:
    """Return a budget's own parcels, and those that the personal outbox will pass on to it."""
    parcels = []
    for source in reversed(budgets.all):
        if source is workspace or source.config.personal:
            found = filter(None, map(source.outbox.read, source.undelivered()))
            parcels += [
                p for p in found if source is workspace or p.project == workspace.project_key
            ]
    # A parcel that is being passed on may be listed in both outboxes.
    return list({each.entries[0].id if each.entries else "": each for each in parcels}.values())


def _forgotten_ceiling(*, has_limits: bool) -> str:
    if has_limits:
        return (
            "the last record crossed a ceiling, perhaps its session's. To judge one, give --session"
        )
    return (
        "no ceiling is in force, but the last record crossed one. Flags are not remembered, so "
        "repeat the --max-* flag, or put the ceiling in forge.toml"
    )
