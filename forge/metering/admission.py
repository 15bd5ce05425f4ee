"""Takes a request through the budget: its hold, its wait for room, and its record.

The queue, and a call's private methods, run only on the background thread, so they need no locks.
"""

import gc
import logging
import os
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from forge.budget.budgets import Budgets
from forge.budget.holds import Held, Refusal
from forge.core.entries import Entry, label, new_id
from forge.core.errors import ForgeError, InputError, StoreError, describe
from forge.core.responses import Response, Usage
from forge.metering import background
from forge.metering.account import Account
from forge.metering.endpoints import metered_endpoint, unmetered_name
from forge.metering.estimates import CostEstimate, estimate_of, size_of
from forge.metering.framing import json_object
from forge.metering.replies import ReplyReader
from forge.timeouts import BACKGROUND_SECONDS

#: How often waiting requests look for room that another process has freed.
_POLL_SECONDS = 0.1
_POLLS_BEFORE_COLLECTING = 10
_RENEWALS_PER_TTL = 3
_MOST_REMEMBERED = 10_000

_log = logging.getLogger("forge")


class Waiter(NamedTuple):
    """A request that wants room."""

    #: Tries once, and returns whether the request has its answer.
    attempt: Callable[[], bool]
    #: A time on the monotonic clock, after which an attempt always gives an answer.
    deadline: float
    tokens: int


class AdmissionQueue:
    """Where a change's requests wait for room. Only the first and the smallest poll the store."""

    def __init__(self) -> None:
        self._waiters: deque[Waiter] = deque()
        self._is_polling = False
        #: How many polls there have been since a request began to wait or a hold ended.
        self._idle_polls = 0
        self._unsaved: deque[Callable[[], None]] = deque()

    def join(self, waiter: Waiter) -> None:
        """Let a request try now, and again until it has an answer."""
        if not waiter.attempt():
            self._waiters.append(waiter)
            self._idle_polls = 0
            self._keep_polling()

    def wake(self) -> None:
        """Let waiting requests try again, because a hold has ended."""
        self._idle_polls = 0
        if self._waiters:
            background.submit(self._advance)

    def keep_unsaved(self, record: Callable[[], None]) -> None:
        """Keep a record that failed. No request is let in until it has been stored."""
        self._unsaved.append(record)

    def store_unsaved(self) -> None:
        """Store the records that failed, or raise the fault that still prevents it."""
        while self._unsaved:
            try:
                self._unsaved[0]()
            except ForgeError as error:
                if not error.spend_kept:
                    raise
            self._unsaved.popleft()

    def _advance(self) -> None:
        while self._waiters and self._waiters[0].attempt():
            self._waiters.popleft()
        while self._waiters:
            smallest = min(self._waiters, key=lambda each: each.tokens)
            if smallest is self._waiters[0] or not smallest.attempt():
                break
            self._waiters.remove(smallest)
        now = time.monotonic()
        self._waiters = deque(w for w in self._waiters if w.deadline > now or not w.attempt())

    def _keep_polling(self) -> None:
        if self._waiters and not self._is_polling:
            self._is_polling = True
            background.later(_POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        self._is_polling = False
        self._idle_polls += 1
        if self._idle_polls == _POLLS_BEFORE_COLLECTING:
            gc.collect()  # A stream that was dropped unclosed keeps its hold until it is collected.
        self._advance()
        self._keep_polling()


_queues: WeakValueDictionary[tuple[int, Path, str], AdmissionQueue] = WeakValueDictionary()


def _queue_of(account: Account) -> AdmissionQueue:
    """Return the queue that this process has for a change."""
    return _queues.setdefault((os.getpid(), account.project.root, account.change), AdmissionQueue())


class WrapOptions(NamedTuple):
    """The settings of `Budget.wrap`."""

    reserve: bool
    default_output_tokens: int
    wait_seconds: float
    ttl_seconds: float


class MeteredCall:
    """One attempt at a request. Admit it, send it, and then finish it whatever happened."""

    def __init__(self, meter: "ClientMeter", estimate: CostEstimate | None) -> None:
        """A call without an estimate cannot be metered, and only has the budget checked first."""
        self.estimate = estimate
        #: What has been seen of the reply. With None, the request costs nothing.
        self.reply: ReplyReader | None = None
        self._meter, self._account, self._options = meter, meter.account, meter.options
        self._queue, self._process = _queue_of(meter.account), os.getpid()
        self._deadline = time.monotonic() + self._options.wait_seconds
        self._admission: Future[None] = Future()
        self._ending: Future[None] | None = None
        self._held: Held | None = None
        self._entry: Entry | None = None
        self._is_settled = False

    def admit(self) -> None:
        """Return once the request may be sent, or raise the reason why it may not."""
        self._conclude(background.wait(*self._join()))

    async def admit_async(self) -> None:
        """Do the same as `admit` on an event loop."""
        self._conclude(await background.wait_async(*self._join()))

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
        self._queue.store_unsaved()
        background.add_duty(self._hand_in)
        if not (self.estimate and self._options.reserve):
            self._account.require()
            return True
        budgets, ttl = self._account.open(), self._options.ttl_seconds
        result = self._account.reserve(budgets, self.estimate.worst_case, ttl)
        if not isinstance(result, Refusal):
            self._held = result
            background.later(ttl / _RENEWALS_PER_TTL, self._renew)
            _log_notes(budgets)
            return True
        if result.may_fit_later and time.monotonic() < self._deadline:
            return False
        size = self.estimate.size
        advice = f"It allows for {size.most_input_tokens} input and {size.most_output_tokens} "
        advice += "output tokens. A shorter input or a lower output limit may fit."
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
        held, self._held = self._held, None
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

    def _store(self, held: Held | None) -> None:
        self._entry = self._entry or self._new_entry()
        if self._entry:
            budgets = self._account.open()
            entry = self._under_priced_name(self._entry, budgets)
            try:
                self._account.record(budgets, entry, held)
            except InputError:  # The reply's figures are absurd, so no retry could store them.
                self._account.record(budgets, self._at_worst(entry), held)
            _log_notes(budgets)
        elif held:
            self._account.release(held)
        background.drop_duty(self._hand_in)

    def _new_entry(self) -> Entry | None:
        if not (self.reply and self.estimate and (spend := self.reply.spend(self.estimate))):
            return None
        response, is_exact = spend
        response = response._replace(model=label(response.model))
        if is_exact:
            self._meter.learn(self.estimate.endpoint.model, self.reply.fields.get("id"), response)
        cause = "unreported" if self.reply.is_final or self.reply.is_over else "interrupted"
        names = {} if is_exact else {"usage_estimated": cause}
        return Entry(new_id(), names, 0, None, self.reply.tool_calls, response)

    def _under_priced_name(self, entry: Entry, budgets: Budgets) -> Entry:
        """Let `[prices]` for the name that was asked for apply, if the reply gives another name."""
        if entry.response and self.estimate and not entry.response.passes:
            requested, own_price = self.estimate.endpoint.model, budgets.main.pricer.own_price_for
            if own_price(requested) and not own_price(entry.response.model):
                return entry._replace(response=entry.response._replace(model=label(requested)))
        return entry

    def _at_worst(self, entry: Entry) -> Entry:
        if not self.estimate:
            return entry
        size = self.estimate.size
        response = self.estimate.as_response(Usage(size.most_input_tokens, size.most_output_tokens))
        return entry._replace(labels={"usage_estimated": "unreported"}, response=response)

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

    def call_for(self, host: str, path: str, content: bytes) -> MeteredCall | None:
        """Return the call that a POST makes, or None if it costs nothing."""
        body = json_object(content)
        if endpoint := metered_endpoint(host, path, body):
            default_output = self.options.default_output_tokens
            size = size_of(body, endpoint.model, default_output, self._reply_tokens)
            served_by = self._served_by.get(endpoint.model)
            return MeteredCall(self, estimate_of(endpoint, size, body, content, served_by))
        if name := unmetered_name(path, body):
            self._warn(name)
            return MeteredCall(self, None)
        return None

    def learn(self, requested: str, reply_id: object, response: Response) -> None:
        """Remember which model answered and how large its reply was, for later estimates."""
        self._served_by[requested] = response.model
        if isinstance(reply_id, str):
            self._reply_tokens[reply_id] = response.usage.tokens()
        for memory in (self._served_by, self._reply_tokens):
            if len(memory) > _MOST_REMEMBERED:
                memory.popitem(last=False)
