"""`Budget.reserve` and `Budget.remaining`, on both stores and with the personal budget."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from forge import Budget, BudgetExceeded, InputError, PolicyError, Remaining, StoreError, files
from tests.support import check, configure, events, forge, snapshot, totals, write


def personal(text):
    write(Path.home() / ".config/forge-budget/forge.toml", text)


def test_a_record_frees_the_rest_and_so_does_the_end_of_the_block(either_store):
    budget = Budget("c", max_usd=1, max_tokens=1000)
    with budget.reserve(usd="0.30", tokens=400) as hold:
        assert budget.remaining() == Remaining(tokens=600, usd=Decimal("0.7"), tool_calls=None)
        assert hold.record(usd="0.12").usd == Decimal("0.12")
        assert budget.remaining() == Remaining(tokens=1000, usd=Decimal("0.88"), tool_calls=None)
    with pytest.raises(ZeroDivisionError), budget.reserve(usd="0.5"):
        raise ZeroDivisionError
    assert (budget.remaining().usd, totals()) == (Decimal("0.88"), (0, 120_000_000, 0, 1))


def test_a_hold_fits_up_to_the_ceiling_exactly(either_store):
    budget = Budget("c", max_tokens=1000)
    budget.record(tokens=100)
    with budget.reserve(tokens=400):
        with pytest.raises(BudgetExceeded, match=r"(?s)1001/1000.*tokens 501.*may fit once"):
            budget.reserve(tokens=501)
        with pytest.raises(BudgetExceeded, match=r"which was refused\.$") as raised:
            budget.reserve(tokens=901)
        with budget.reserve(tokens=500):
            assert budget.remaining().tokens == 0
    assert (raised.value.verdict.tokens, raised.value.verdict.ok) == (100, False)


def test_spend_beyond_a_hold_is_recorded_whole(either_store):
    budget = Budget("c", max_usd=1)
    with budget.reserve(usd="0.1") as hold:
        assert not hold.record_usage("claude-sonnet-4-5", output_tokens=100_000)
    assert (totals().usd_nanos, budget.remaining().usd) == (1_500_000_000, 0)
    with pytest.raises(BudgetExceeded) as raised:
        budget.reserve(tokens=1)
    assert raised.value.verdict == budget.check()


def test_holds_are_not_spend(either_store):
    budget = Budget("c", max_usd=1)
    budget.record(usd="0.1")

    def seen():
        return check("--max-usd 1"), forge("budget status"), forge("budget report"), events()

    before = seen()
    with budget.reserve(usd="0.9"):
        assert seen() == before
        assert budget.record(usd="0.2").ok
        on_disk = snapshot()
        assert (budget.remaining().usd, snapshot()) == (0, on_disk)


@pytest.mark.parametrize(
    ("table", "stranger", "is_shared"),
    [
        ("budget", {"change": "other"}, False),
        ("session", {"change": "other", "session": "s"}, True),
        ("session", {"change": "c", "session": "t"}, False),
        ("daily", {"change": "other"}, True),
        ("monthly", {"change": "other"}, True),
        ('rolling."1h"', {"change": "other"}, True),
        ('actors."*".daily', {"change": "other", "actor": "ada"}, True),
        ('actors."*".daily', {"change": "c", "actor": "bob"}, False),
    ],
)
def test_a_hold_counts_in_its_own_scopes(either_store, table, stranger, is_shared):
    configure(f"[{table}]\nmax_usd = 1")
    budget = Budget("c", session="s", actor="ada")
    with Budget(**stranger).reserve(usd="0.75"):
        assert budget.remaining().usd == (Decimal("0.25") if is_shared else 1)
        with pytest.raises(BudgetExceeded) if is_shared else ExitStack():
            budget.reserve(usd="0.5")


def test_remaining_follows_the_tightest_ceiling_and_its_grants():
    assert Budget("c").remaining() == Remaining(tokens=None, usd=None, tool_calls=None)
    configure("[budget]\nmax_usd = 5\n[daily]\nmax_usd = 2")
    Budget("other").record(usd="1.5")
    assert Budget("c").remaining().usd == Decimal("0.5")
    assert forge("budget grant --change c --scope daily --usd 1 --reason more").code == 0
    assert Budget("c").remaining().usd == Decimal("1.5")


def test_the_personal_budget_sees_holds_from_every_project(either_store, tmp_path, monkeypatch):
    personal("[daily]\nmax_usd = 1")
    here = Budget("c", max_usd=5)
    with here.reserve(usd="0.75") as hold:
        with monkeypatch.context() as patch:
            patch.delenv("FORGE_STORE_URL", raising=False)
            there = Budget("c", root=write(tmp_path / "other/forge.toml", "").parent, max_usd=5)
            with pytest.raises(BudgetExceeded, match="personal daily"):
                there.reserve(usd="0.5")
            assert there.remaining().usd == Decimal("0.25")
        hold.record(usd="0.1")
    with here.reserve(usd="0.9"):
        assert here.remaining().usd == 0
    assert here.remaining().usd == Decimal("0.9")


def test_a_hold_that_one_budget_refuses_is_in_neither(either_store):
    personal("[daily]\nmax_tokens = 10")
    budget = Budget("c", max_usd=1)
    for amounts in ({"usd": 2, "tokens": 5}, {"usd": "0.5", "tokens": 11}):
        with pytest.raises(BudgetExceeded):
            budget.reserve(**amounts)
    assert budget.remaining() == Remaining(tokens=10, usd=Decimal(1), tool_calls=None)


def test_racing_threads_get_exactly_the_holds_that_fit(either_store):
    def reserve(_):
        with suppress(BudgetExceeded):
            return Budget("c", max_tool_calls=7).reserve(tool_calls=1)

    with ThreadPoolExecutor(8) as pool:
        assert sum(each is not None for each in pool.map(reserve, range(40))) == 7


def test_a_killed_process_frees_its_hold_after_the_ttl(either_store, set_clock):
    program = "import forge\nwith forge.Budget('c').reserve(usd=1, ttl=300): input('held\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as holder:
        assert holder.stdout.readline() == b"held\n"
        holder.kill()
    budget = Budget("c", max_usd=1)
    with pytest.raises(BudgetExceeded):
        budget.reserve(usd="0.01")
    set_clock((datetime.now(UTC) + timedelta(seconds=301)).isoformat())
    with budget.reserve(usd=1) as hold:
        assert hold.record(usd=1).ok


def test_a_record_after_the_ttl_still_counts(set_clock):
    set_clock("2027-01-01T00:00Z")
    budget = Budget("c", max_usd=1)
    with budget.reserve(usd=1, ttl=10) as hold:
        set_clock("2027-01-01T00:00:10Z")
        assert budget.remaining().usd == 1
        hold.record(usd="0.4")
    assert budget.remaining().usd == Decimal("0.6")


def test_async_with_leaves_the_event_loop_free_while_the_store_is_locked(either_store):
    budget, lock = Budget("c", max_usd=1), Path(".forge/lock")
    budget.record(usd="0.1")

    async def main():
        # Only the loop can release the lock, so a call that blocked the loop would time out.
        loop, locked = asyncio.get_running_loop(), ExitStack()
        locked.enter_context(files.locked(lock, 5))
        loop.call_later(0.05, locked.close)
        async with budget.reserve(usd="0.3") as hold:
            assert (await asyncio.to_thread(budget.remaining)).usd == Decimal("0.6")
            locked.enter_context(files.locked(lock, 5))
            loop.call_later(0.05, locked.close)
            assert hold.record(usd="0.12") is None
        assert totals().usd_nanos == 220_000_000
        with pytest.raises(BudgetExceeded):
            async with budget.reserve(usd=1):
                pytest.fail("the block must not run")

    asyncio.run(main())
    assert budget.remaining().usd == Decimal("0.78")


def test_a_task_that_is_cancelled_while_it_reserves_leaves_no_hold():
    budget = Budget("c", max_usd=1)
    budget.record(usd=0)

    async def reserve():
        async with budget.reserve(usd=1):
            pytest.fail("the block must not run")

    async def main():
        with files.locked(Path(".forge/lock"), 5), pytest.raises(TimeoutError):
            await asyncio.wait_for(reserve(), 0.05)

    asyncio.run(main())
    assert budget.remaining().usd == 1


def test_a_failed_record_is_raised_at_the_end_of_an_async_block():
    async def main():
        async with Budget("c").reserve(usd=1) as hold:
            configure("broken")
            hold.record(usd="0.5")

    with pytest.raises(PolicyError) as raised:
        asyncio.run(main())
    assert raised.value.spend_kept


def test_an_outage_refuses_new_holds_and_keeps_the_spend_of_old_ones(shared):
    personal("[daily]\nmax_tokens = 10")
    budget = Budget("c", max_usd=1)
    with budget.reserve(usd="0.3", tokens=4) as hold:
        shared.stop()
        with pytest.raises(StoreError):
            budget.reserve(tokens=5)
        with pytest.raises(StoreError) as raised:
            hold.record(usd="0.1")
    shared.start()
    assert (raised.value.spend_kept, totals().usd_nanos) == (True, 100_000_000)
    assert budget.remaining().tokens == 10


@pytest.mark.parametrize("damage", ["", "{", "[1]", '[{"id": 1}]', "null"])
def test_a_damaged_list_of_holds_loses_no_spend(damage):
    budget = Budget("c", max_usd=1)
    budget.record(usd="0.5")
    write(".forge/holds.json", damage)
    with budget.reserve(usd="0.5"), pytest.raises(BudgetExceeded):
        budget.reserve(usd="0.01")


def test_a_hold_from_a_later_version_counts():
    budget, path = Budget("c", max_usd=1), Path(".forge/holds.json")
    with budget.reserve(usd="0.5"):
        path.write_text(json.dumps([each | {"new": 1} for each in json.loads(path.read_text())]))
        assert budget.remaining().usd == Decimal("0.5")


@pytest.mark.parametrize(
    "given", [{}, {"usd": -1}, {"tokens": 1.5}, {"usd": 1, "ttl": 0}, {"usd": 1, "ttl": "1h"}]
)
def test_a_bad_reservation_writes_nothing(given):
    with pytest.raises(InputError):
        Budget("c").reserve(**given)
    assert snapshot() == {}


def test_a_reservation_serves_one_block_and_a_bad_record_keeps_its_hold():
    budget = Budget("c", max_usd=1)
    reservation = budget.reserve(usd=1)
    with reservation as hold:
        with pytest.raises(InputError, match="cannot read"):
            hold.record_usage(object())
        assert budget.remaining().usd == 0
    with pytest.raises(InputError, match="Call reserve again"), reservation:
        pytest.fail("the block must not run")
