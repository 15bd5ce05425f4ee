"""Finds the changes whose branches are finished."""

from datetime import timedelta

from forge.budget.faults import storage_faults
from forge.budget.workspace import Workspace
from forge.core import clock
from forge.core.errors import InputError
from forge.core.events import CLOSED, RECORD, EventFilter
from forge.project.branches import read_branches
from forge.store.local.store import LocalStore

#: A branch that only a teammate has had may just not be pushed yet, so it gets this long.
_TEAMMATES_GRACE = timedelta(days=14)


def finished_changes(workspace: Workspace) -> dict[str, str]:
    """Return each open change whose branch is finished, with "merged" or "deleted" beside it."""
    worktree, context = workspace.project.worktree, workspace.context
    if not worktree:
        raise InputError("--merged needs a git repository. Name one change with --change instead")
    branches, store = read_branches(worktree, context), workspace.configured_store()
    were_branches, seen_here, active = set(), set(branches.once_checked_out), set()
    recently = clock.stamp(context.now() - _TEAMMATES_GRACE)
    with storage_faults():
        ledgers = store.ledgers().readable
        for event in store.events(EventFilter(kinds=(RECORD,))):
            if event.get("branch"):
                were_branches.add(event["change"])
            if event["timestamp"] > recently:
                active.add(event["change"])
        if workspace.shared_url:
            own = LocalStore(workspace.folder).events(EventFilter(kinds=(RECORD,)))
            seen_here |= {event["change"] for event in own if event.get("branch")}
    gone = seen_here | (were_branches - active if workspace.shared_url else were_branches)
    reasons = dict.fromkeys(gone - branches.existing, "deleted") | dict.fromkeys(
        branches.merged, "merged"
    )
    open_changes = [name for name, ledger in ledgers.items() if ledger.status != CLOSED]
    return {name: reasons[name] for name in sorted(open_changes) if name in reasons}
