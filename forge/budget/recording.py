"""Records spend in every budget that applies."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from forge.budget import run_link
from forge.budget.budgets import Budgets, Request
from forge.budget.decision import record_together
from forge.budget.outcome import Fault, Outcome, combined
from forge.budget.sides import Side, entries_to_count
from forge.budget.waiting import Waiting
from forge.core.entries import Entry
from forge.core.errors import PolicyError, StoreError
from forge.core.events import Event
from forge.policy.config import refuse
from forge.timeline.outlet import Outlet


def record(
    budgets: Budgets, request: Request, entries: Sequence[Entry], *, repeatable: bool = False
) -> Outcome:
    """Store the spend, even if it crosses a ceiling, and return where the budgets now stand.

    After a failure, the error's `spend_kept` says whether the spend is stored all the same.
    """
    with Outlet(budgets.context) as outlet:
        return try_record(budgets, request, entries, outlet, repeatable=repeatable).or_raise()


def try_record(
    budgets: Budgets,
    request: Request,
    entries: Sequence[Entry],
    outlet: Outlet,
    *,
    announcements: Mapping[str, Sequence[Event]] | None = None,
    repeatable: bool = False,
) -> Outcome:
    """Store the spend in every budget that can take it, and report the faults of the others.

    `announcements` are further events to log in each budget. `repeatable` says that the caller will
    report the same spend again after a failure, so that none of it needs to wait in an outbox.
    """
    actor = {"actor": request.actor or budgets.main.actor}
    entries = [e if "actor" in e.labels else e._replace(labels=actor | e.labels) for e in entries]
    sides = [Side(workspace, request) for workspace in budgets.all]
    for side in reversed(sides):  # The personal outbox may pass parcels on to the project's.
        side.prepare(entries, outlet)
    with ExitStack() as locks:
        for side in sides:
            side.open(locks, entries, (announcements or {}).get(side.workspace.name, ()), outlet)
        admitted = record_together(
            [s.decision for s in sides if s.decision], entries_to_count(sides, entries)
        )
        waiting = Waiting(sides, request, [] if repeatable else admitted)
        waiting.write_ahead()
        for side in reversed(sides):
            side.commit()
            if budgets.main.shared_url:  # A slow server must not hold up the user's other projects.
                side.unlock()
        waiting.settle()
    return _outcome(sides, request)


def _outcome(sides: Sequence[Side], request: Request) -> Outcome:
    main, faults = sides[0], []
    for note in main.decision.notes if main.decision else ():
        main.workspace.context.note(note)
    for side in sides:
        try:
            if side.error:
                raise side.error
            refuse(side.policy.problems)
        except (PolicyError, StoreError) as error:
            error.spend_kept = main.is_kept
            faults.append(Fault(side.workspace, error))
    judgement = combined(request.change, [side.judgement for side in sides if side.judgement])
    if judgement.status == "exceeded":
        report = run_link.report_of(main.workspace.project.root, judgement, request.session)
        run_link.send(report._replace(actor=request.actor), main.workspace.context)
    return Outcome(judgement, faults, main.stored, all(side.is_kept for side in sides))
