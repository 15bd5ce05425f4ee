"""Records spend and checks budgets."""

from collections.abc import Sequence
from typing import NamedTuple

from forge.budget import delivery as backlog
from forge.budget import run_link
from forge.budget.decision import Decision
from forge.budget.totals import Books
from forge.budget.workspace import Workspace, storage_faults
from forge.core import clock
from forge.core.entries import Entry
from forge.core.errors import PolicyError, StoreError
from forge.core.events import Event
from forge.core.verdict import Judgement
from forge.policy.config import refuse
from forge.policy.layers import Policy


class Outcome(NamedTuple):
    judgement: Judgement
    books: Books
    #: What was stored.
    events: Sequence[Event] = ()


def check(workspace: Workspace, policy: Policy, session: str | None = None) -> Outcome:
    """The verdict, with no lock and no write."""
    refuse(policy.problems)
    with storage_faults():
        if workspace.backlog():
            books = backlog.books_including(workspace, policy, session)
        else:
            books = Books(workspace.store, policy, session, clock.now())
    judgement = books.judgement()
    if not judgement.standings and books.ledger.status == "exceeded":
        workspace.note(
            "the last record crossed a ceiling, perhaps its session's. To judge one, give --session"
            if policy.limits
            else "no ceiling is in force, but the last record crossed one. Flags are not "
            "remembered: repeat the --max-* flag, or put the ceiling in forge.toml"
        )
    return Outcome(judgement, books)


def record(
    workspace: Workspace,
    policy: Policy,
    entries: Sequence[Entry],
    session: str | None = None,
    *,
    session_start: Event | None = None,
    keep_in_outage: bool = True,
) -> Outcome:
    """Add first and judge second. A failure says in `spend_kept` whether the spend is stored."""
    if policy.problems:
        entries = _happening_without_verdict(workspace, entries)
    alerts: list[Event] = []
    try:
        with storage_faults():
            workspace.prepare_prices(entries)
            if workspace.shared_url:
                backlog.deliver(workspace, policy, alerts)
            with workspace.store.transaction() as transaction:
                decision = Decision(transaction, policy, session, workspace.origin, clock.now())
                if session_start:
                    decision.start_session(session_start)
                decision.record(entries, workspace.price)
                raised = decision.raise_alerts()
                transaction.append(decision.events)
        alerts += raised
    except StoreError as error:
        if workspace.shared_url and keep_in_outage:
            happening = _happening_without_verdict(workspace, entries)
            backlog.keep(workspace, policy.change, session, happening, error)
        raise
    finally:
        if alerts:
            from forge.timeline.webhook import post_alerts

            post_alerts(workspace, alerts)
    workspace.notes += decision.notes
    workspace.mark_policy()
    try:
        refuse(policy.problems)
    except PolicyError as error:
        error.spend_kept = True
        raise
    judgement = decision.books.judgement()
    if judgement.status == "exceeded":
        run_link.send(run_link.report_of(workspace.project.root, judgement, session))
    return Outcome(judgement, decision.books, decision.events)


def deliver_backlog(workspace: Workspace, change: str) -> None:
    """Deliver waiting spend ahead of a correction, which must come after it."""
    if workspace.backlog():
        record(workspace, workspace.policy(change)._replace(problems=(), limits=()), [])


def _happening_without_verdict(workspace: Workspace, entries: Sequence[Entry]) -> list[Entry]:
    """With no verdict, `on_error` decides whether a waiting tool call runs, and so counts."""
    allowed = workspace.config.settings.on_error == "allow"
    return [e._replace(needs_admission=False) for e in entries if allowed or not e.needs_admission]
