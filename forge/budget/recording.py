"""Records spend and checks budgets."""

from collections.abc import Sequence
from typing import NamedTuple

from forge.budget import delivery, run_link
from forge.budget.decision import Decision
from forge.budget.faults import storage_faults
from forge.budget.missing_policy import remember_policy
from forge.budget.totals import ScopeTotals
from forge.budget.workspace import Workspace
from forge.core.entries import Entry, labels
from forge.core.errors import PolicyError, StoreError
from forge.core.events import Event
from forge.core.verdict import Judgement
from forge.policy.config import refuse
from forge.policy.layers import Policy
from forge.timeline.outlet import Outlet


class Outcome(NamedTuple):
    """Holds the result of a record or a check."""

    judgement: Judgement
    totals: ScopeTotals
    #: The events that were stored.
    events: Sequence[Event] = ()


def check(workspace: Workspace, policy: Policy, session: str | None = None) -> Outcome:
    """Return where the budget stands, without taking a lock or writing anything."""
    refuse(policy.problems)
    subject = labels(session=session)
    with storage_faults():
        if workspace.undelivered():
            totals = delivery.totals_with_undelivered(workspace, policy, subject)
        else:
            totals = ScopeTotals(workspace.store, policy, subject, workspace.context.now())
    judgement = totals.judgement()
    if not judgement.standings and totals.ledger.status == "exceeded":
        workspace.context.note(
            "the last record crossed a ceiling, perhaps its session's. To judge one, give --session"
            if policy.limits
            else "no ceiling is in force, but the last record crossed one. Flags are not "
            "remembered: repeat the --max-* flag, or put the ceiling in forge.toml"
        )
    return Outcome(judgement, totals)


def record(
    workspace: Workspace,
    policy: Policy,
    entries: Sequence[Entry],
    session: str | None = None,
    *,
    session_start: Event | None = None,
    keep_in_outage: bool = True,
) -> Outcome:
    """Store the spend, even if it crosses a ceiling, and return where the budget now stands.

    After a failure, the error's `spend_kept` says whether the spend is stored all the same.
    """
    context, subject = workspace.context, labels(session=session)
    if policy.problems:
        entries = _entries_to_count_on_error(workspace, entries)
    try:
        with Outlet(context) as outlet, storage_faults():
            workspace.prepare_prices(entries)
            if workspace.shared_url:
                delivery.deliver(workspace, policy, outlet)
            with workspace.writing(outlet) as writer:
                decision = Decision(writer.transaction, policy, subject, writer.now)
                if session_start:
                    decision.start_session(session_start)
                decision.record(entries, workspace.price)
                decision.raise_alerts()
                stored = writer.append(decision.drafts)
    except StoreError as error:
        if workspace.shared_url and keep_in_outage:
            counting = _entries_to_count_on_error(workspace, entries)
            delivery.keep(workspace, policy.change, subject, counting, error)
        raise
    for note in decision.notes:
        context.note(note)
    remember_policy(workspace.config, workspace.folder)
    try:
        refuse(policy.problems)
    except PolicyError as error:
        error.spend_kept = True
        raise
    judgement = decision.totals.judgement()
    if judgement.status == "exceeded":
        run_link.send(run_link.report_of(workspace.project.root, judgement, session), context)
    return Outcome(judgement, decision.totals, stored)


def deliver_waiting_spend(workspace: Workspace, change: str) -> None:
    """Deliver the outbox before a correction, which must come after the spend that it corrects."""
    if workspace.undelivered():
        record(workspace, workspace.policy(change)._replace(problems=(), limits=()), [])


def _entries_to_count_on_error(workspace: Workspace, entries: Sequence[Entry]) -> list[Entry]:
    """When the budget cannot be checked, count a pending call only if `on_error` lets it run."""
    allowed = workspace.config.settings.on_error == "allow"
    return [e._replace(needs_admission=False) for e in entries if allowed or not e.needs_admission]
