"""Tells an import from when hooks have watched a session, and so have counted its tool calls."""

from forge.budget.budgets import Budgets
from forge.budget.workspace import Workspace
from forge.core.entries import label
from forge.hosts.usage import Baseline
from forge.store.local.sessions import session_history

#: With this baseline, every tool call counts as watched, and an import takes none.
_ALWAYS_WATCHED = Baseline(started_at="")


class Baselines:
    """Looks up sessions in some budgets.

    The budgets disagree about a session if one of them was set up after it began. Its tool calls
    are then held back, until each budget reads the log by its own baseline.
    """

    def __init__(self, budgets: Budgets) -> None:
        self._budgets = budgets
        self._by_session: dict[str, set[Baseline | None]] = {}
        #: How many tool calls have been held back.
        self.disputes = 0

    def of(self, session: object) -> Baseline | None:
        """Return the baseline of a session that hooks have watched, and None for any other."""
        name = str(session)
        if name not in self._by_session:
            self._by_session[name] = {_baseline_in(each, name) for each in self._budgets.all}
        baseline, *others = self._by_session[name]
        if others:
            self.disputes += 1
            return _ALWAYS_WATCHED
        return baseline


def _baseline_in(workspace: Workspace, session: str) -> Baseline | None:
    started = session_history(workspace.folder, label(session), may_write=False).started
    return Baseline.from_event(started) if started else None
