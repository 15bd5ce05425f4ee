"""Takes a request through the budget: its hold, its wait for room, and its record.

A call's private methods run only on the background thread, so they need no locks.
"""

import logging
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from forge.budget.budgets import Budgets
from forge.budget.holds import Held, Refusal
from forge.budget.responses import growing
from forge.core.entries import Entry, label, new_id
from forge.core.errors import ForgeError, InputError, StoreError, describe
from forge.core.responses import Response, Usage
from forge.metering import background
from forge.metering.account import Account, is_reserving
from forge.metering.endpoints import Endpoint, endpoint_of, name_of
from forge.metering.estimates import CostEstimate, estimate_of, size_of
from forge.metering.framing import json_object
from forge.metering.queue import Waiter, queue_of
from forge.metering.replies import ReplyReader, reply_reader
from forge.timeouts import BACKGROUND_SECONDS

_RENEWALS_PER_TTL = 3
_MOST_REMEMBERED = 10_000
#: How long a background response keeps its hold if nobody fetches its end.
_LONGEST_RUN_SECONDS = 3600

#: The calls whose replies go on in the background, by the process and the reply's id.
_running: dict[tuple[int, str], "MeteredCall"] = {}

_log = logging.getLogger("forge")


class WrapOptions(NamedTuple):
    """The settings of `Budget.wrap`."""

    reserve: bool
    default_output_tokens: int
    wait_seconds: float
    ttl_seconds: float


class MeteredCall:
    """One attempt at a request. Admit it, send it, and then finish it whatever happened."""

    def __init__(
        self, meter: "ClientMeter", endpoint: Endpoint, estimate: CostEstimate | None = None
    ) -> None:
        """A call without an estimate holds nothing, and counts only if its reply has the usage."""
        self.endpoint, self.estimate = endpoint, estimate
        #: What has been seen of the reply. With None, the request costs nothing.
        self.reply: ReplyReader | None = None
        self._meter, self._account, self._options = meter, meter.account, meter.options
        self._queue, self._process = queue_of(meter.account), os.getpid()
        self._deadline = time.monotonic() + self._options.wait_seconds
        self._admission: Future[None] = Future()
        self._ending: Future[None] | None = None
        self._held: Held | None = None
        self._entry: Entry | None = None
        self._is_settled = False
        self._caller_records = endpoint.api == "other" and is_reserving.get()
        #: The id of the background response that this call starts or fetches.
        self._background_id: str | None = None

    def admit(self) -> None:
        """Return once the request may be sent, or raise the reason why it may not."""
        self._conclude(background.wait(*self._join()))

    async def admit_async(self) -> None:
        """Do the same as `admit` on an event loop."""
        self._conclude(await background.wait_async(*self._join()))

    def begin_reply(self, headers: Mapping[str, str]) -> None:
        """Start to follow a successful reply, unless it is one that tells Forge nothing."""
        is_text = any(kind in headers.get("content-type", "") for kind in ("json", "event-stream"))
        if self.estimate:
            self.reply = reply_reader(self.endpoint.api, headers, self._account.credit.add)
        elif is_text and not self._caller_records:
            self.reply = reply_reader(self.endpoint.api, headers)

    def finish(self) -> Future[None]:
        """Have the spend recorded and the hold freed, once. This never blocks."""
        if not self._ending:
            is_own = self._process == os.getpid()  # A forked child leaves it to its parent.
            self._ending = background.submit(self._settle if is_own else lambda: None)
        return self._ending

    def _join(self) -> tuple[Future[None], float]:
        size = self.estimate and self.estimate.size
        tokens = size.most_input_tokens + size.most_output_tokens if size else 0
        background.submit(lambda: self._queue.join(Waiter(self._try, self._deadline, tokens)))
        return self._admission, self._options.wait_seconds + BACKGROUND_SECONDS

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
        if self.endpoint.fetches:  # What is already paid for is never refused.
            background.add_duty(self._hand_in)
            return True
        self._queue.store_unsaved()
        background.add_duty(self._hand_in)
        account = self._account
        account = account.using(self.estimate.own_runs[0].model) if self.estimate else account
        if not (self.estimate and self._options.reserve):
            judged = account.check()
            if judged.judgement.having("exceeded"):
                account.log_refusal(account.open(), judged.judgement)
                raise account.stop_error(judged, "")
            return True
        budgets, ttl = account.open(), self._options.ttl_seconds
        result = account.reserve(budgets, self.estimate.worst_case, ttl)
        if not isinstance(result, Refusal):
            self._held = result
            background.later(ttl / _RENEWALS_PER_TTL, self._renew)
            _log_notes(budgets)
            return True
        if result.may_fit_later and time.monotonic() < self._deadline:
            return False
        account.log_refusal(budgets, result.judgement)
        size = self.estimate.size
        advice = f"It allows for {size.most_input_tokens} input and {size.most_output_tokens} "
        advice += "output tokens. A shorter input or a lower output limit may fit."
        if size.most_input_tokens > size.most_prompt_tokens or self.estimate.other_runs:
            advice += " So may fewer fallbacks, or a lower max_uses or max_tool_calls."
        what = "the most that this request could cost"
        raise self._account.refused(budgets, result, what, advice)

    def _renew(self) -> None:
        """Keep the hold for as long as the request takes, though it is short-lived by itself."""
        if self._held:
            background.later(self._options.ttl_seconds / _RENEWALS_PER_TTL, self._renew)
            with suppress(ForgeError):  # The next renewal may get through.
                self._account.renew(self._held, self._options.ttl_seconds)

    def _settle(self) -> None:
        if self._is_settled:
            return
        self._is_settled = True
        held = self._hold_to_end()
        try:
            self._store(held)
        except Exception as error:
            # The reply is paid for, so the caller gets it. The next request meets the fault.
            if self._entry and not getattr(error, "spend_kept", False):
                self._queue.keep_unsaved(lambda: self._store(held))
                _log.warning("Forge has yet to record a call: %s", describe(error))
                return
            _log.warning("Forge met a fault after a call: %s", describe(error))
        finally:
            self.reply = None
            self._queue.wake()
        background.drop_duty(self._hand_in)

    def _hold_to_end(self) -> Held | None:
        """A background response goes on spending, so its hold lasts until its end is fetched."""
        reply, ending = self.reply, self
        fields = reply.fields if reply else {}
        if self.endpoint.in_background and fields.get("id"):
            self._background_id = str(fields["id"])
            if reply and reply.is_running:
                _running[self._process, self._background_id] = self
                background.later(_LONGEST_RUN_SECONDS, self._give_up)
                background.add_duty(self._give_up)
                return None
        if reply and reply.is_final and not reply.is_running and (fetched := self.endpoint.fetches):
            ending = _running.pop((self._process, fetched), self)
            background.drop_duty(ending._give_up)
            if ending is not self:  # It is billed as the request that started it.
                self.endpoint, self._account = ending.endpoint, ending._account
                self._account.credit.add(reply.tool_calls)
            if ending is not self or fields.get("background") is True:
                self._background_id = fetched
        held, ending._held = ending._held, None
        return held

    def _give_up(self) -> None:
        background.drop_duty(self._give_up)
        if _running.pop((self._process, self._background_id or ""), None):
            _log.warning(
                "Forge has counted only the start of the background response %s. "
                "To count the rest, fetch it through a wrapped client once it has ended",
                self._background_id,
            )
            held, self._held = self._held, None
            if held:
                self._account.release(held)

    def _store(self, held: Held | None) -> None:
        self._entry = self._entry or self._new_entry()
        if self._entry:
            budgets = self._account.open()
            entry = self._under_priced_name(self._entry, budgets)
            try:
                self._account.record(budgets, [entry], held)
            except InputError:  # The reply's figures are absurd, so no retry could store them.
                self._account.record(budgets, [self._at_worst(entry)], held)
            _log_notes(budgets)
        elif held:
            self._account.release(held)
        background.drop_duty(self._hand_in)

    def _new_entry(self) -> Entry | None:
        reply, endpoint = self.reply, self.endpoint
        if not reply or (endpoint.fetches and not self._background_id):
            return None  # Any other reply was counted when it was made.
        if not (spend := reply.spend(endpoint, self.estimate)):
            return None
        response, is_exact = spend
        response = response._replace(model=label(response.model))
        if is_exact:
            self._meter.learn(endpoint, reply.fields.get("id"), response)
        has_ended = (reply.is_final or reply.is_over) and not reply.is_running
        cause = "unreported" if has_ended else "interrupted"
        names = {} if is_exact else {"usage_estimated": cause}
        # The end of a background response lists all of its tool calls again.
        tool_calls = reply.tool_calls if has_ended or not self._background_id else 0
        entry = Entry(new_id(), names, 0, None, tool_calls, response)
        return growing(entry, self._background_id) if self._background_id else entry

    def _under_priced_name(self, entry: Entry, budgets: Budgets) -> Entry:
        """Let `[prices]` for the name that was asked for apply, if the reply gives another name."""
        if entry.response and not entry.response.passes:
            requested, own_price = self.endpoint.model, budgets.main.pricer.own_price_for
            if own_price(requested) and not own_price(entry.response.model):
                return entry._replace(response=entry.response._replace(model=label(requested)))
        return entry

    def _at_worst(self, entry: Entry) -> Entry:
        response = None
        if self.estimate:
            size = self.estimate.size
            usage = Usage(size.most_input_tokens, size.most_output_tokens)
            response = self.estimate.as_response(usage)
        names = entry.labels | {"usage_estimated": "unreported"}
        return entry._replace(labels=names, response=response)

    def _hand_in(self) -> None:
        self._settle()
        try:
            self._queue.store_unsaved()
        except ForgeError as error:
            _log.error("Forge could not record a call before the process ended: %s", error)


def _log_notes(budgets: Budgets) -> None:
    for note in budgets.context.notes:
        _log.warning("Forge: %s", note)


class ClientMeter:
    """Turns the requests of a client and its copies into calls, and learns from their replies."""

    def __init__(self, account: Account, options: WrapOptions, warn: Callable[[str], None]) -> None:
        """`warn` is given the name of each paid request that cannot be metered, and may raise."""
        self.account, self.options, self._warn = account, options, warn
        #: The hosts that have refused to add usage to a chat stream.
        self.hosts_without_usage: set[str] = set()
        self._served_by: OrderedDict[str, str] = OrderedDict()
        self._reply_tokens: OrderedDict[str, int] = OrderedDict()

    def call_for(self, method: str, host: str, path: str, content: bytes) -> MeteredCall | None:
        """Return the call that a request makes, or None if it has nothing to do with spend."""
        body = json_object(content)
        if not (endpoint := endpoint_of(method, host, path, body)):
            return None
        if endpoint.api == "other":
            self._warn(name_of(path))
        if endpoint.api == "other" or endpoint.fetches:
            return MeteredCall(self, endpoint)
        default_output = self.options.default_output_tokens
        size = size_of(body, endpoint, default_output, self._reply_tokens)
        served_by = self._served_by.get(endpoint.asked_for)
        estimate = estimate_of(endpoint, size, body, content, served_by, default_output)
        return MeteredCall(self, endpoint, estimate)

    def learn(self, endpoint: Endpoint, reply_id: object, response: Response) -> None:
        """Remember which model answered and how large its reply was, for later estimates."""
        self._served_by[endpoint.asked_for] = response.model
        if isinstance(reply_id, str):
            self._reply_tokens[reply_id] = response.usage.tokens()
        for memory in (self._served_by, self._reply_tokens):
            if len(memory) > _MOST_REMEMBERED:
                memory.popitem(last=False)
