"""Wrapped clients in many tasks, threads and processes stay within one ceiling."""

import asyncio
import gc
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from forge import Budget, BudgetExceeded, files
from tests.support import REPOSITORY, configure, events, forge, in_parallel, sdks, totals, write
from tests.support.providers import COST_NANOS, PRICES
from tests.support.sdks import answer, ask, new_client

provider, priced = sdks.provider, sdks.priced
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("priced")]
#: There is room for one request at a time, and for a second once the first is paid or dropped.
ONE_AT_A_TIME = "0.0021"
PRELUDE = f"""
import sys; sys.path.insert(0, {str(REPOSITORY)!r})
from {__name__} import *
url = sys.argv[1]
"""


def from_tasks(url, calls):
    """Returns how many of the calls were answered. The others must have met the budget."""
    client = Budget("c").wrap(new_client("messages", url, True))

    async def call(stream):
        with suppress(BudgetExceeded):
            reply = await ask("messages", client, True, stream)
            return bool([chunk async for chunk in reply] if stream else reply)
        return False

    async def main():
        async with client:
            return sum(await asyncio.gather(*(call(number % 2) for number in range(calls))))

    return asyncio.run(main())


def from_threads(url, calls):
    client = Budget("c").wrap(new_client("chat", url))

    def call(number):
        with suppress(BudgetExceeded):
            return bool(answer("chat", client, stream=number % 2 == 1))
        return False

    with ThreadPoolExecutor(calls) as pool:
        return sum(pool.map(call, range(calls)))


def from_processes(url, calls):
    program = f"{PRELUDE}print(from_tasks(url, {calls // 4}))"
    return sum(map(int, in_parallel(program, [url] * 4)))


@pytest.mark.parametrize("callers", [from_tasks, from_threads, from_processes])
@pytest.mark.parametrize("ceiling_in", ["project", "personal"])
def test_200_calls_spend_most_of_the_ceiling_and_no_more(
    either_store, provider, callers, ceiling_in
):
    if ceiling_in == "project":
        configure("[budget]\nmax_usd = 0.05")
    else:
        write(Path.home() / ".config/forge-budget/forge.toml", f"{PRICES}[monthly]\nmax_usd = 0.05")
    provider.delay_seconds = 0.3
    answered = callers(provider.url, 200)
    assert totals() == provider.account()
    assert 40_000_000 <= totals().usd_nanos == answered * COST_NANOS <= 50_000_000
    assert Budget("c").remaining().usd == Decimal("0.05") - Budget("c").check().usd
    if ceiling_in == "personal":
        report = forge("budget report --global --json").json
        assert [row["usd_nanos"] for row in report] == [totals().usd_nanos]


def test_requests_that_only_holds_keep_out_wait_their_turn(either_store, provider):
    configure("[budget]\nmax_usd = 0.05")
    client = Budget("c").wrap(new_client("messages", provider.url))
    with ThreadPoolExecutor(20) as pool:  # Each holds 40% of the ceiling, and spends 2% of it.
        list(pool.map(lambda _: answer("messages", client, limit=2000), range(20)))
    assert (totals(), len(provider.served)) == (provider.account(), 20)


def test_a_small_request_does_not_wait_behind_one_that_has_no_room(provider):
    budget = Budget("c", max_usd=1)
    client = budget.wrap(new_client("chat", provider.url, True))

    async def main():
        async with client, budget.reserve(usd="0.5"):
            async with budget.reserve(usd="0.5"):
                large = asyncio.create_task(ask("chat", client, limit=60_000))
                await asyncio.wait([large], timeout=0.5)
                small = asyncio.create_task(ask("chat", client))
                await asyncio.wait([small], timeout=0.2)
            await asyncio.wait_for(small, 60)
            assert large.cancel()

    asyncio.run(main())
    assert [body["max_completion_tokens"] for _, body in provider.requests] == [100]


def test_the_wait_is_bounded(provider):
    budget = Budget("c", max_usd=1)
    client = budget.wrap(new_client("chat", provider.url), wait=0.2)
    with budget.reserve(usd=1), pytest.raises(BudgetExceeded, match="may fit once those end"):
        answer("chat", client)
    assert provider.requests == []


def test_a_waiting_task_can_be_cancelled_and_is_never_sent(provider):
    budget = Budget("c", max_usd=1)
    client = budget.wrap(new_client("chat", provider.url, True))

    async def main():
        async with budget.reserve(usd=1):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(ask("chat", client), 0.3)
        async with client:
            await ask("chat", client)

    asyncio.run(main())
    assert (len(provider.requests), budget.remaining().usd) == (1, Decimal("0.998988"))


@pytest.mark.parametrize("api", ["messages", "gemini"])
def test_the_event_loop_runs_while_the_store_is_locked(provider, api):
    budget = Budget("c")
    budget.record(usd=0)
    client = budget.wrap(new_client(api, provider.url, True))

    async def main():
        locked = ExitStack()

        def lock_until_the_loop_runs():
            locked.enter_context(files.locked(Path(".forge/lock"), 5))
            asyncio.get_running_loop().call_later(0.1, locked.close)

        provider.script.append("stall")
        lock_until_the_loop_runs()
        async for chunk in await ask(api, client, True, stream=True):
            if "Hello" in str(chunk):
                lock_until_the_loop_runs()
                provider.resume.set()

    asyncio.run(main())
    assert totals().usd_nanos == COST_NANOS


def test_a_stream_in_a_reference_cycle_does_not_keep_the_next_request_out(provider):
    client = Budget("c", max_usd=ONE_AT_A_TIME).wrap(new_client("chat", provider.url), wait=30)
    gc.disable()
    try:
        cycle = [ask("chat", client, stream=True)]
        cycle.append(cycle)
        del cycle
        answer("chat", client)
    finally:
        gc.enable()
    assert [event.get("usage_estimated") for event in events("record")] == ["interrupted", None]


def test_a_stream_that_is_collected_under_the_stores_lock_is_recorded(provider, caplog):
    budget = Budget("c")
    cycle = [ask("chat", budget.wrap(new_client("chat", provider.url)), stream=True)]
    next(cycle[0])
    cycle.append(cycle)
    with files.locked(Path(".forge/lock"), 5):
        del cycle
        gc.collect()
    assert (budget.check().records, caplog.text) == (1, "")


def test_a_hold_is_renewed_while_its_request_lasts(either_store, provider):
    budget = Budget("c", max_usd=1)
    provider.script.append("stall")
    with ask("chat", budget.wrap(new_client("chat", provider.url), ttl=1), stream=True):
        time.sleep(1.1)  # The first term is over after this, so any hold has been renewed.
        assert any(budget.remaining().usd < 1 for _ in range(1000))


def test_a_killed_process_frees_its_hold_after_the_ttl(either_store, provider, set_clock):
    program = f"{PRELUDE}ask('chat', Budget('c').wrap(new_client('chat', url)))"
    provider.script.append("pause")
    with subprocess.Popen([sys.executable, "-c", program, provider.url]) as caller:
        assert provider.arrived.acquire(timeout=100)
        caller.kill()
    client = Budget("c", max_usd=ONE_AT_A_TIME).wrap(new_client("chat", provider.url), wait=0)
    with pytest.raises(BudgetExceeded):
        answer("chat", client)
    set_clock((datetime.now(UTC) + timedelta(seconds=61)).isoformat())
    answer("chat", client)
    assert totals().usd_nanos == COST_NANOS


def test_a_stream_that_is_open_at_exit_is_recorded(either_store, provider):
    program = f"{PRELUDE}chunks = ask('chat', Budget('c').wrap(new_client('chat', url)), stream=1)"
    provider.script.append("stall")
    command = [sys.executable, "-c", f"{program}\nnext(chunks)", provider.url]
    done = subprocess.run(command, capture_output=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, b"")
    assert [event["usage_estimated"] for event in events("record")] == ["interrupted"]
    assert Budget("c", max_usd=1).remaining().usd == 1 - Budget("c").check().usd


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_counts_its_own_calls_and_not_its_parents(either_store, provider):
    program = f"""{PRELUDE}
budget = Budget('c')
chunks = ask('chat', budget.wrap(new_client('chat', url)), stream=True)
if not os.fork():
    answer('chat', budget.wrap(new_client('chat', url)))
    sys.exit()
assert os.wait()[1] == 0
list(chunks)
"""
    in_parallel(program, [provider.url])
    assert (totals(), len(provider.served)) == (provider.account(), 2)
