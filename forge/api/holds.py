"""The ways to report spend, which a budget and a hold share, and the block that takes a hold."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Generic, TypeVar

from forge.api.verdicts import Verdict, verdict_of
from forge.budget.holds import Held, Refusal
from forge.budget.reported import reported_entry
from forge.core.entries import Entry
from forge.core.errors import InputError, StoreError
from forge.core.spend import Spend
from forge.metering import background
from forge.metering.account import Account, is_reserving

Count = int | str
Dollars = Decimal | int | float | str
Result = TypeVar("Result")


class Recorder(ABC, Generic[Result]):
    """Checks what a caller reports, and makes an entry of it for a subclass to store."""

    def record(
        self,
        *,
        tokens: Count | None = None,
        usd: Dollars | None = None,
        tool_calls: Count | None = None,
        id: str | None = None,
        actor: str | None = None,
        session: str | None = None,
        model: str | None = None,
        tool: str | None = None,
        note: str | None = None,
    ) -> Result:
        """Store spend, and return where the budget stands.

        A retry with the same `id` counts once.
        """
        amounts = {"tokens": tokens, "usd": usd, "tool_calls": tool_calls}
        names = {"actor": actor, "session": session, "model": model, "tool": tool, "note": note}
        return self._store([reported_entry({"id": id, **amounts, **names}, str)])

    def record_usage(
        self,
        response: object = None,
        *,
        model: str | None = None,
        input_tokens: Count | None = None,
        output_tokens: Count | None = None,
        cache_read_tokens: Count | None = None,
        cache_write_tokens: Count | None = None,
        cache_write_1h_tokens: Count | None = None,
        web_searches: Count | None = None,
        tool_calls: Count | None = None,
        id: str | None = None,
        actor: str | None = None,
        session: str | None = None,
        tool: str | None = None,
        note: str | None = None,
    ) -> Result:
        """Price and add what a provider's SDK or a framework returned, or a model's token kinds.

        `input_tokens` leaves out cached tokens. The model's name may also come first.
        """
        if isinstance(response, str) and model is None:
            model, response = response, None
        kinds = {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cache_read_tokens": cache_read_tokens,
            "cache_write_tokens": cache_write_tokens,
            "cache_write_1h_tokens": cache_write_1h_tokens,
            "web_searches": web_searches,
        }
        names = {"actor": actor, "session": session, "model": model, "tool": tool, "note": note}
        given = {"id": id, "tool_calls": tool_calls, **kinds, **names}
        if response is not None:
            from forge.budget.responses import response_entries

            return self._store(response_entries(response, given, str))
        if all(count is None for count in kinds.values()):
            raise InputError("record_usage needs a response, or a model and its token kinds")
        return self._store([reported_entry(given, str)])

    @abstractmethod
    def _store(self, entries: list[Entry]) -> Result: ...


class Hold(Recorder[Result]):
    """An amount that is set aside. The first record ends the hold, and frees the rest of it.

    In a `with` block, a record returns its verdict. In `async with`, it returns None at once,
    and the end of the block waits until it is stored.
    """

    def __init__(self, store: Callable[[list[Entry]], Result]) -> None:
        self._store_entries = store

    def _store(self, entries: list[Entry]) -> Result:
        return self._store_entries(entries)


class Reservation:
    """Keeps an amount aside for one `with` or `async with` block."""

    def __init__(self, account: Account, amount: Spend, ttl_seconds: float) -> None:
        """Take the hold now, unless that would block an event loop."""
        self._account, self._amount, self._ttl_seconds = account, amount, ttl_seconds
        self._held: Held | None = None
        self._is_used = self._was_reserving = False
        #: The records that wait in the background, or None outside an `async with` block.
        self._queued: list[Future[Verdict]] | None = None
        if not _is_on_event_loop():
            self._take()

    def __enter__(self) -> Hold[Verdict]:
        self._use()
        self._take()
        is_reserving.set(True)
        return Hold(self._record)

    def __exit__(self, *_: object) -> None:
        is_reserving.set(self._was_reserving)
        self._release()

    async def __aenter__(self) -> Hold[None]:
        self._use()
        try:
            await _result(background.submit(self._take))
        except BaseException:
            background.submit(self._release)  # A cancelled wait may still get the hold.
            raise
        self._queued = []
        is_reserving.set(True)
        return Hold(self._queue)

    async def __aexit__(self, *_: object) -> None:
        is_reserving.set(self._was_reserving)
        queued, self._queued = self._queued or [], None
        await _result(background.submit(self._release))
        for record in queued:
            record.result()

    def _use(self) -> None:
        if self._is_used:
            raise InputError("a reservation serves one block. Call reserve again for the next")
        self._is_used, self._was_reserving = True, is_reserving.get()

    def _take(self) -> None:
        if self._held:
            return
        budgets = self._account.open()
        result = self._account.reserve(budgets, lambda _: self._amount, self._ttl_seconds)
        if isinstance(result, Refusal):
            raise self._account.refused(budgets, result, "the amount to reserve")
        self._held = result

    def _record(self, entries: list[Entry]) -> Verdict:
        judged = self._account.report(entries, self._held)
        self._held = None
        return verdict_of(judged)

    def _queue(self, entries: list[Entry]) -> None:
        if self._queued is None:  # The block is over, so nothing would report a failure.
            self._record(entries)
        else:
            self._queued.append(background.submit(partial(self._record, entries)))

    def _release(self) -> None:
        held, self._held = self._held, None
        if held:
            # The hold lapses by itself, and a fault here would hide the block's own outcome.
            with suppress(StoreError):
                self._account.release(held)


async def _result(future: Future[None]) -> None:
    if not await background.wait_async(future):
        raise StoreError("the budget's store did not answer in time. To see why, run: forge doctor")
    future.result()


def _is_on_event_loop() -> bool:
    if "asyncio" in sys.modules:
        with suppress(RuntimeError):
            return bool(sys.modules["asyncio"].get_running_loop())
    return False
