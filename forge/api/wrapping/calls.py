"""Takes one request through the budget: its hold, its wait for room, and its record.

The private methods run on the clerk's thread, so they need no locks.
"""

import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from forge.api import clerk
from forge.api.account import Account
from forge.api.verdicts import BudgetExceeded, refused
from forge.api.wrapping.demands import Demand
from forge.api.wrapping.lines import Waiter, line_of
from forge.api.wrapping.replies import Reply
from forge.budget import reserving
from forge.budget.budgets import Budgets
from forge.budget.reserving import Held, Refusal
from forge.core.entries import Entry, label, new_id
from forge.core.errors import ForgeError, InputError, StoreError, describe
from forge.core.responses import Response, Usage

_log = logging.getLogger("forge")
_RENEWALS_PER_TTL = 3


class Options(NamedTuple):
    """The settings of `Budget.wrap`."""

    reserve: bool
    default_output_tokens: int
    wait_seconds: float
    ttl_seconds: float


class Call:
    """One attempt at a request. Admit it, send it, and then finish it whatever happened."""

    def __init__(
        self,
        account: Account,
        options: Options,
        demand: Demand | None,
        learn: Callable[[str, object, Response], None],
    ) -> None:
        """A call without a `demand` cannot be metered, and only has the budget checked first."""
        self.demand = demand
        #: What has been seen of the reply. With None, the request costs nothing.
        self.reply: Reply | None = None
        self._account, self._options, self._learn = account, options, learn
        self._line, self._process = line_of(account), os.getpid()
        self._deadline = time.monotonic() + options.wait_seconds
        self._admission: Future[None] = Future()
        self._ending: Future[None] | None = None
        self._held: Held | None = None
        self._entry: Entry | None = None
        self._is_settled = False

    def admit(self) -> None:
        """Return once the request may be sent, or raise the reason why it may not."""
        self._conclude(clerk.wait(*self._join()))

    async def admit_async(self) -> None:
        """Do the same as `admit` on an event loop."""
        self._conclude(await clerk.wait_async(*self._join()))

    def finish(self) -> Future[None]:
        """Have the spend recorded and the hold freed, once. This never blocks."""
        if not self._ending:
            is_own = self._process == os.getpid()  # A forked child leaves it to its parent.
            self._ending = clerk.submit(self._settle if is_own else lambda: None)
        return self._ending

    def _join(self) -> tuple[Future[None], float]:
        size = self.demand and self.demand.size
        tokens = size.most_input_tokens + size.most_output_tokens if size else 0
        clerk.submit(lambda: self._line.join(Waiter(self._try, self._deadline, tokens)))
        return self._admission, self._options.wait_seconds + clerk.PATIENCE_SECONDS

    def _conclude(self, is_answered: bool) -> None:
        if not is_answered:
            raise StoreError(
                "the budget's store did not answer in time, so the request was not sent. "
                "To see why, run: forge doctor"
            )
        self._admission.result()

    def _try(self) -> bool:
        """Try to let the request in, and return whether it has its answer."""
        try:
            if not (self._ending or self._is_settled) and not self._take_hold():
                return False
        except Exception as error:
            self._admission.set_exception(error)
        else:
            self._admission.set_result(None)
        return True

    def _take_hold(self) -> bool:
        self._line.pay_arrears()
        clerk.add_duty(self._hand_in)
        if not (self.demand and self._options.reserve):
            if not (verdict := self._account.check()):
                raise BudgetExceeded(verdict)
            return True
        budgets, ttl = self._account.open(), self._options.ttl_seconds
        result = reserving.reserve(budgets, self._account.request(), self.demand.worst_case, ttl)
        if not isinstance(result, Refusal):
            self._held = result
            clerk.later(ttl / _RENEWALS_PER_TTL, self._renew)
            _log_notes(budgets)
            return True
        if result.may_fit_later and time.monotonic() < self._deadline:
            return False
        size = self.demand.size
        advice = f"It allows for {size.most_input_tokens} input and {size.most_output_tokens} "
        advice += "output tokens. A shorter input or a lower output limit may fit."
        raise refused(result, budgets.context, "the most that this request could cost", advice)

    def _renew(self) -> None:
        """Keep the hold for as long as the request takes, though it is short-lived by itself."""
        if self._held:
            clerk.later(self._options.ttl_seconds / _RENEWALS_PER_TTL, self._renew)
            with suppress(ForgeError):  # The next renewal may get through.
                reserving.renew(self._account.open(), self._held, self._options.ttl_seconds)

    def _settle(self) -> None:
        if self._is_settled:
            return
        self._is_settled = True
        held, self._held = self._held, None
        try:
            self._store(held)
        except Exception as error:
            # The reply is paid for, so the caller gets it. The next request meets the fault.
            if self._entry and not getattr(error, "spend_kept", False):
                self._line.owe(lambda: self._store(held))
                _log.warning("Forge has yet to record a call: %s", describe(error))
                return
            _log.warning("Forge met a fault after a call: %s", describe(error))
        finally:
            self.reply = None
            self._line.wake()
        clerk.drop_duty(self._hand_in)

    def _store(self, held: Held | None) -> None:
        self._entry = self._entry or self._new_entry()
        if self._entry:
            budgets = self._account.open()
            entry = self._under_priced_name(self._entry, budgets)
            try:
                self._account.record(entry, held, budgets)
            except InputError:  # The reply's figures are absurd, so no retry could store them.
                self._account.record(self._at_worst(entry), held, budgets)
            _log_notes(budgets)
        elif held:
            reserving.release(self._account.open(), held)
        clerk.drop_duty(self._hand_in)

    def _new_entry(self) -> Entry | None:
        spend = self.reply.spend(self.demand) if self.reply and self.demand else None
        if not (spend and self.reply and self.demand):
            return None
        response, is_exact = spend
        response = response._replace(model=label(response.model))
        if is_exact:
            self._learn(self.demand.endpoint.model, self.reply.fields.get("id"), response)
        cause = "unreported" if self.reply.is_final or self.reply.is_over else "interrupted"
        names = {} if is_exact else {"usage_estimated": cause}
        return Entry(new_id(), names, usd_nanos=None, response=response)

    def _under_priced_name(self, entry: Entry, budgets: Budgets) -> Entry:
        """Let `[prices]` for the name that was asked for apply, if the reply gives another name."""
        if entry.response and self.demand and not entry.response.passes:
            requested, own_price = self.demand.endpoint.model, budgets.main.pricer.own_price_for
            if own_price(requested) and not own_price(entry.response.model):
                return entry._replace(response=entry.response._replace(model=label(requested)))
        return entry

    def _at_worst(self, entry: Entry) -> Entry:
        if not self.demand:
            return entry
        size = self.demand.size
        response = self.demand.as_response(Usage(size.most_input_tokens, size.most_output_tokens))
        return entry._replace(labels={"usage_estimated": "unreported"}, response=response)

    def _hand_in(self) -> None:
        self._settle()
        try:
            self._line.pay_arrears()
        except ForgeError as error:
            _log.error("Forge could not record a call before the process ended: %s", error)


def _log_notes(budgets: Budgets) -> None:
    for note in budgets.context.notes:
        _log.warning("Forge: %s", note)
