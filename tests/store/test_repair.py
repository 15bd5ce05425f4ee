"""The doctor finds what the server has lost or got wrong, and repairs it."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support import configure, events, forge, record, totals, write

WHOLE = "the server's totals match its events, and it has this machine's"


@pytest.mark.parametrize("order", [("sam", "ada"), ("ada", "sam")])
def test_a_restored_database_is_made_whole(org, order):
    with org.at("sam"):
        record("--usd 10")
    with org.losing_what_follows():
        with org.at("sam"):
            record("--usd 5 --id k")
        with org.at("ada"):
            configure("[daily]\nmax_usd = 50")
            forge("budget reset")
            record("--usd 7")
            forge(f"budget void --reason r --event {events('record')[-1]['id']}")
            forge("grant --scope daily --usd 1")
        with org.at("sam"):
            record("--usd 2")
            before = totals(), forge("report --json").json, {event["id"] for event in events()}
    for person in order:
        with org.at(person):
            found = forge("doctor")
            assert (found.code, "the server lacks" in found.out) == (3, True)
            assert all(WHOLE in forge("doctor --repair").out for _ in range(2))
    with org.at("sam"):
        assert (
            totals(),
            forge("report --json").json,
            {event["id"] for event in events()},
        ) == before
        assert "already recorded" in record("--usd 5 --id k").err


def test_spend_from_before_joining_is_sent_again_too(org):
    with org.losing_what_follows(), org.at("sam"):
        store_table = Path("forge.toml").read_text()
        write("forge.toml", "")
        record("--usd 3")
        configure(store_table)
        record("--usd 1")
    with org.at("sam"):
        assert ("sent 2 events again" in forge("doctor --repair").out, totals().usd_nanos) == (
            True,
            4 * 10**9,
        )


def test_what_was_recorded_again_after_a_restore_counts_once(org):
    with org.at("sam"):
        with org.losing_what_follows():
            record("--usd 3 --id k")
        record("--usd 3 --id k")
        assert (WHOLE in forge("doctor --repair").out, totals().usd_nanos) == (True, 3 * 10**9)


def test_only_an_approver_sends_a_reset_again(org):
    with org.losing_what_follows(), org.at("ada"):
        forge("budget reset")
    with org.at("ada"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORGE_STORE_URL", org.url("sam"))
        refused = forge("doctor --repair")
    assert (refused.code, "needs the role forge_approver" in refused.out) == (2, True)


@pytest.mark.parametrize("table", ["totals", "ledgers"])
def test_the_owner_rebuilds_totals_that_were_edited(org, table):
    with org.at("sam"):
        record("--usd 10")
        org.sql(f"UPDATE forge.{table} SET usd_nanos = 0")
        found, refused = forge("doctor"), forge("doctor --repair")
    assert (found.code, f"the server's {table} are not what" in found.out) == (3, True)
    assert (refused.code, f"needs the role {org.role('owner')}" in refused.out) == (2, True)
    with org.at("owner"):
        assert WHOLE in forge("doctor --repair").out
        assert (totals().usd_nanos, forge("report --json").json[0]["usd"]) == (10**10, 10)


def test_deleted_records_keep_their_totals_and_are_not_sent_again(org, set_clock):
    now = datetime.now(UTC)
    with org.at("sam"):
        for days, change in ((100, "c"), (99, "old"), (98, "c"), (0, "c")):
            set_clock((now - timedelta(days=days)).isoformat())
            record("--usd 1", change)
        org.sql("SELECT forge.forget_before('2100-01-01')", person="owner")
        assert org.sql("SELECT change FROM forge.spend ORDER BY 1") == [("c",), ("old",)]
        assert WHOLE in forge("doctor").out
    org.sql("DELETE FROM forge.ledgers")
    with org.at("owner"):
        assert WHOLE in forge("doctor --repair").out
        assert [totals(change).usd_nanos for change in ("c", "old")] == [3 * 10**9, 10**9]
        assert [row["usd"] for row in forge("report --json").json] == [3, 1]
