"""Binds the budget's operations to one caller's project, change, ceilings and labels."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import NamedTuple

from forge.budget import holds
from forge.budget.budgets import Budgets, Request
from forge.budget.check import check
from forge.budget.holds import AmountFunction, Held, Refusal
from forge.budget.opening import open_budgets
from forge.budget.record import record
from forge.budget.refusals import log_refusal
from forge.core.context import Context, Notes
from forge.core.entries import Entry
from forge.core.verdict import Judgement
from forge.metering.tool_calls import ToolCallCredit
from forge.policy.layers import Overrides
from forge.project.roots import Project, with_trusted_policy

#: Whether the caller is in a `reserve` block, where it records for itself what is not metered.
is_reserving = ContextVar("forge_is_reserving", default=False)


class Judged(NamedTuple):
    """A judgement, and the notes of the operation that made it."""

    judgement: Judgement
    notes: Notes


class Account(NamedTuple):
    """Says whose budget a call uses. Its methods block on locks and disks."""

    project: Project
    change: str
    overrides: Overrides
    labels: dict[str, str]
    #: Gives each operation its context.
    new_context: Callable[[], Context]
    #: Makes the error that stops the caller, from a judgement and an explanation that may be empty.
    stop_error: Callable[[Judged, str], Exception]
    credit: ToolCallCredit

    def open(self) -> Budgets:
        """Read the policy afresh, and return the budgets that apply."""
        context = self.new_context()
        return open_budgets(with_trusted_policy(self.project, context), context)

    def check(self) -> Judged:
        """Return where the budgets stand."""
        budgets = self.open()
        return Judged(check(budgets, self._request()), budgets.context.notes)

    def using(self, model: str) -> "Account":
        """Return the account of a call to one model, whose own ceilings then apply too."""
        return self._replace(labels=self.labels | {"model": model})

    def require(self) -> Judged:
        """Check the budgets, and stop the caller if a ceiling is crossed."""
        judged = self.check()
        if judged.judgement.having("exceeded"):
            raise self.stop_error(judged, "")
        return judged

    def log_refusal(self, budgets: Budgets, judgement: Judgement) -> None:
        """Tell the timeline and its alerts that a request was not sent."""
        log_refusal(budgets, self._request(), judgement)

    def with_holds(self) -> Judgement:
        """Return where the budgets would stand if every hold were spent."""
        return holds.standing_with_holds(self.open(), self._request())

    def record(self, budgets: Budgets, entries: list[Entry], ending: Held | None = None) -> Judged:
        """Store spend, and end a hold in the same step."""
        entries = [entry._replace(labels=self.labels | entry.labels) for entry in entries]
        request = self._request(entries[0].labels)._replace(
            ends_holds=[ending.id] if ending else ()
        )
        return Judged(record(budgets, request, entries).judgement, budgets.context.notes)

    def report(self, entries: list[Entry], ending: Held | None = None) -> Judged:
        """Store what the program itself reports."""
        # The calls beside a response are those of a reply that no wrapped client saw.
        if not entries[0].response:
            entries = [self.credit.deduct(entry) for entry in entries]
        return self.record(self.open(), entries, ending)

    def reserve(self, budgets: Budgets, amount_in: AmountFunction, ttl: float) -> Held | Refusal:
        """Set an amount aside for `ttl` seconds, or say why it does not fit."""
        return holds.reserve(budgets, self._request(), amount_in, ttl)

    def renew(self, held: Held, ttl: float) -> None:
        """Make a hold last for `ttl` seconds from now."""
        holds.renew(self.open(), held, ttl)

    def release(self, held: Held) -> None:
        """End a hold without recording anything."""
        holds.release(self.open(), held)

    def refused(self, budgets: Budgets, refusal: Refusal, what: str, advice: str = "") -> Exception:
        """Return the error for an amount that does not fit. `what` names it, such as "the hold"."""
        crossed = dict.fromkeys(each.limit.measure for each in refusal.judgement.having("exceeded"))
        amounts = ", ".join(
            f"{measure.name} {measure.format(measure.of(refusal.amount))}"
            for measure in crossed
            if measure.of(refusal.amount)
        )
        line = f"Those figures include {what} ({amounts or 'nothing'}), which was refused"
        if refusal.may_fit_later:
            line += ", and the holds of calls that are under way. It may fit once those end."
        else:
            line = f"{line}. {advice}".rstrip() if amounts else ""
        return self.stop_error(Judged(refusal.judgement, budgets.context.notes), line)

    def _request(self, labels: Mapping[str, str] | None = None) -> Request:
        """Return the request for this caller, or for the session and actor that `labels` name."""
        names = {**self.labels, **(labels or {})}
        about = {"model": names["model"]} if "model" in names else {}
        return Request(self.change, self.overrides, names.get("session"), names.get("actor"), about)
