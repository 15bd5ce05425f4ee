"""The block that `Budget.reserve` opens, and the hold that it gives."""

import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from forge.api import clerk
from forge.api.account import Account
from forge.api.recorder import Recorder, Result
from forge.api.verdicts import Verdict, refused
from forge.budget import reserving
from forge.budget.reserving import Held, Refusal
from forge.core.entries import Entry
from forge.core.errors import InputError, StoreError
from forge.core.spend import Spend


class Hold(Recorder[Result]):
    """An amount that is set aside. The first record ends the hold, and frees the rest of it.

    In a `with` block, a record returns its verdict. In `async with`, it returns None at once,
    and the end of the block waits until it is stored.
    """

    def __init__(self, store: Callable[[Entry], Result]) -> None:
        self._store_entry = store

    def _store(self, entry: Entry) -> Result:
        return self._store_entry(entry)


class Reservation:
    """Keeps an amount aside for one `with` or `async with` block."""

    def __init__(self, account: Account, amount: Spend, ttl_seconds: float) -> None:
        """Take the hold now, unless that would block an event loop."""
        self._account, self._amount, self._ttl_seconds = account, amount, ttl_seconds
        self._held: Held | None = None
        self._is_used = False
        #: The records that wait for the clerk, or None outside an `async with` block.
        self._queued: list[Future[Verdict]] | None = None
        if not _is_on_event_loop():
            self._take()

    def __enter__(self) -> Hold[Verdict]:
        self._use()
        self._take()
        return Hold(self._record)

    def __exit__(self, *_: object) -> None:
        self._release()

    async def __aenter__(self) -> Hold[None]:
        self._use()
        try:
            await _result(clerk.submit(self._take))
        except BaseException:
            clerk.submit(self._release)  # A cancelled wait may still get the hold.
            raise
        self._queued = []
        return Hold(self._queue)

    async def __aexit__(self, *_: object) -> None:
        queued, self._queued = self._queued or [], None
        await _result(clerk.submit(self._release))
        for record in queued:
            record.result()

    def _use(self) -> None:
        if self._is_used:
            raise InputError("a reservation serves one block. Call reserve again for the next")
        self._is_used = True

    def _take(self) -> None:
        if self._held:
            return
        budgets, request = self._account.open(), self._account.request()
        result = reserving.reserve(budgets, request, lambda _: self._amount, self._ttl_seconds)
        if isinstance(result, Refusal):
            raise refused(result, budgets.context, "the amount to reserve")
        self._held = result

    def _record(self, entry: Entry) -> Verdict:
        verdict = self._account.record(entry, self._held)
        self._held = None
        return verdict

    def _queue(self, entry: Entry) -> None:
        if self._queued is None:  # The block is over, so nothing would report a failure.
            self._record(entry)
        else:
            self._queued.append(clerk.submit(partial(self._record, entry)))

    def _release(self) -> None:
        held, self._held = self._held, None
        if held:
            # The hold lapses by itself, and a fault here would hide the block's own outcome.
            with suppress(StoreError):
                reserving.release(self._account.open(), held)


async def _result(future: Future[None]) -> None:
    if not await clerk.wait_async(future):
        raise StoreError("the budget's store did not answer in time. To see why, run: forge doctor")
    future.result()


def _is_on_event_loop() -> bool:
    if "asyncio" in sys.modules:
        with suppress(RuntimeError):
            return bool(sys.modules["asyncio"].get_running_loop())
    return False
