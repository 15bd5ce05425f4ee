"""The result of recording or checking, across all the budgets that apply."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from forge.budget.workspace import Workspace
from forge.core.errors import ForgeError
from forge.core.events import Event
from forge.core.spend import Spend
from forge.core.verdict import Judgement


class Fault(NamedTuple):
    """Says why one budget could not be checked."""

    workspace: Workspace
    error: ForgeError


class Outcome(NamedTuple):
    """Holds the verdict of the budgets that could be checked, and the faults of the others."""

    judgement: Judgement
    faults: Sequence[Fault] = ()
    #: The events that were stored in the main budget.
    events: Sequence[Event] = ()
    #: Whether every budget has the spend, or will get it from an outbox.
    kept_everywhere: bool = True

    @property
    def blocking_faults(self) -> list[Fault]:
        """The faults for which `on_error` says that an agent must stop."""
        return [fault for fault in self.faults if not fault.workspace.allows_on_error]

    def or_raise(self) -> Self:
        """Return this outcome, or raise the first fault if there is one."""
        if self.faults:
            raise self.faults[0].error
        return self


def combined(change: str, judgements: Sequence[Judgement]) -> Judgement:
    """Return one judgement with the first budget's ledger, and the ceilings of all."""
    standings = tuple(standing for each in judgements for standing in each.standings)
    return Judgement(change, judgements[0].spend if judgements else Spend(), standings)
