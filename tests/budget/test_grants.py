"""Grants and rolling windows, on both stores."""

import random
import shlex
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from forge import Budget
from tests.support import (
    check,
    configure,
    configure_personal,
    events,
    forge,
    printed_command,
    program,
    record,
)

pytestmark = pytest.mark.usefixtures("either_store")
NOON = "2027-01-15T12:00:00Z"


def grant(flags):
    return forge(f"budget grant --change c --reason needed {flags}")


def limits(flags=""):
    return {each["scope"]: each["limit"] for each in check(f"--json {flags}").json["ceilings"]}


def test_a_grant_adds_to_the_spend_in_every_crossed_scope_and_no_other():
    configure(
        "".join(
            f"[{table}]\nmax_tokens = {limit}\n"
            for table, limit in {
                "budget": 10,
                "session": 10,
                "daily": 11,
                'rolling."1h"': 10,
                "monthly": 500,
            }.items()
        )
    )
    record("--tokens 12 --session s")
    assert grant("--tokens 5").code == 0
    raised = dict.fromkeys(("change", "session", "daily", "rolling"), 17)
    assert limits("--session s") == {**raised, "monthly": 500}
    assert limits("--session other")["session"] == 10
    assert [record(f"--tokens {n} --session s").code for n in (5, 1)] == [0, 1]
    assert all(event["id"] in forge("budget status").out for event in events("budget.grant"))


def test_a_named_scope_can_be_raised_in_advance_and_twice():
    configure("[daily]\nmax_tokens = 10")
    assert grant("--tokens 5").code == 2
    assert [grant("--tokens 5 --scope daily").code for _ in range(2)] == [0, 0]
    assert limits() == {"daily": 20}


@pytest.mark.parametrize(
    ("table", "scope", "lasts", "is_over"),
    [
        ("daily", "daily", "2027-01-15T23:59:00Z", "2027-01-16T00:00:00Z"),
        ("monthly", "monthly", "2027-01-31T23:59:00Z", "2027-02-01T00:00:00Z"),
        ('rolling."1h"', "rolling", "2027-01-15T12:59:00Z", "2027-01-15T13:01:00Z"),
    ],
)
def test_a_grant_ends_with_its_period(set_clock, table, scope, lasts, is_over):
    configure(f"[{table}]\nmax_tokens = 10")
    set_clock(NOON)
    grant(f"--tokens 5 --scope {scope}")
    for moment, limit in ((lasts, 15), (is_over, 10)):
        set_clock(moment)
        assert limits() == {scope: limit}


@pytest.mark.parametrize("ending", ["reset", "void"])
def test_a_grant_ends_with_a_reset_or_a_void(ending):
    configure("[budget]\nmax_tokens = 10")
    record("--tokens 12")
    grant("--tokens 5")
    (granted,) = events("budget.grant")
    void = f"budget void --reason no --event {granted['id']}"
    assert forge(void if ending == "void" else "budget reset --change c").code == 0
    assert limits() == {"change": 10}
    forge(void)
    assert limits() == {"change": 10}


def test_no_grant_passes_hard():
    configure("[budget]\nmax_usd = 1\n[hard]\nmax_usd = 5")
    record("--usd 2")
    refused = grant("--usd 3.01")
    assert (refused.code, "[hard]" in refused.err, events("budget.grant")) == (2, True, [])
    assert (grant("--usd 3").code, check().code) == (0, 0)


@pytest.mark.parametrize(
    "flags",
    ["", "--usd -1", "--usd 0", "--tokens 5", "--usd 1 --scope week", "--usd 1 --scope session"],
)
def test_a_grant_that_cannot_be_meant_is_refused(flags):
    configure("[budget]\nmax_usd = 1")
    record("--usd 2")
    assert (grant(flags).code, events("budget.grant")) == (2, [])


@pytest.mark.parametrize(
    "table", ["session", "daily", "weekly", "monthly", 'rolling."5m"', 'actors."*".daily']
)
def test_a_refusal_prints_a_grant_that_works(table):
    configure(f"[{table}]\nmax_usd = 1")
    command = printed_command(record("--usd 2 --session s").err, "forge grant")
    assert forge("", *shlex.split(command)[1:]).code == 0
    assert check("--session s").code == 0


def test_a_window_says_when_there_is_room_again(set_clock):
    configure('[rolling."15m"]\nmax_usd = 5')
    for minute, change in ((0, "a"), (4, "b"), (9, "c")):
        set_clock(f"2027-01-15T12:0{minute}:30Z")
        result = record("--usd 2", change)
    assert (result.code, "12:16" in result.out + result.err) == (1, True)
    for moment, code in (("12:15:59", 1), ("12:16:00", 0)):
        set_clock(f"2027-01-15T{moment}Z")
        assert check().code == code


@pytest.mark.parametrize("window", ["4m", "32d", "1y", "soon", "0h"])
def test_a_window_out_of_range_is_named(window):
    configure(f'[rolling."{window}"]\nmax_usd = 5')
    assert (check().code, window in check().err) == (2, True)


def test_windows_equal_a_plain_sum_to_the_minute(set_clock):
    minutes = {"5m": 5, "90m": 90, "5h": 300, "7d": 7 * 1440, "31d": 31 * 1440}
    configure("".join(f'[rolling."{name}"]\nmax_tokens = 1000000\n' for name in minutes))
    rng, now, spent = random.Random(1), datetime(2027, 1, 15, tzinfo=UTC), []
    for _ in range(120):
        now += timedelta(seconds=rng.randrange(rng.choice([100, 8000, 300_000])))
        set_clock(now.isoformat())
        spent.append((now.timestamp() // 60, rng.randrange(1, 100)))
        verdict = Budget(rng.choice("ab")).record(tokens=spent[-1][1])
        assert {each.window: each.spent for each in verdict.ceilings} == {
            name: sum(tokens for minute, tokens in spent if minute >= spent[-1][0] - length)
            for name, length in minutes.items()
        }


def test_every_form_of_status_knows_windows_people_grants_and_the_personal_budget():
    configure('[rolling."1h"]\nmax_usd = 9\n[actors."*".daily]\nmax_usd = 1')
    configure_personal('[rolling."1h"]\nmax_usd = 77')
    record("--usd 2 --actor ann --session s")
    grant("--usd 1 --actor ann")
    for form in ("table", "json", "markdown", "prometheus"):
        status = forge(f"budget status --format {form}").out
        assert all(word in status.lower() for word in ("1h", "ann", "grant", "personal", "77"))
    assert len(set(status.splitlines())) == len(status.splitlines())
    subprocess.run([program("promtool"), "check", "metrics"], input=status.encode(), check=True)
