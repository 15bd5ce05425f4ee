"""Which change an import bills, and what it says of the present ceilings."""

import os
from pathlib import Path

import pytest

from tests.support import configure, configure_personal, forge, totals
from tests.support.agents import append_rows, claude_row, codex_totals


def log(tokens, **row):
    row = {"sessionId": os.urandom(4).hex(), "cwd": os.getcwd(), **row}
    path = Path.home() / ".claude/projects/shop" / f"{row['sessionId']}.jsonl"
    return append_rows(path, claude_row(os.urandom(12).hex(), tokens, row=row))


def tokens(*changes):
    return [totals(change).tokens for change in changes]


def test_spend_goes_to_the_branch_that_its_log_names(repository, either_store):
    for amount, branch in ((1, "a"), (2, "feat/b"), (4, "HEAD"), (8, None), (16, " "), (32, [])):
        log(amount, gitBranch=branch, sessionId="one")
    header = {"id": "t", "cwd": os.getcwd(), "git": {"branch": "a"}}
    rollout = Path.home() / ".codex/sessions/rollout.jsonl"
    append_rows(rollout, {"type": "session_meta", "payload": header}, codex_totals(64))
    dry = forge("budget import --dry-run --json").json
    assert (dry["tokens"], dry["imported"]["tokens"]) == (60, 127)
    for _ in range(2):
        assert forge("budget import").code == 0
        assert tokens("a", "feat/b", "main") == [65, 2, 60]


def test_a_named_change_gets_all_and_so_does_this_one_from_another_project(repository):
    forge("budget import claude --change c", log(1, gitBranch="a"))
    forge("budget import claude", log(2, gitBranch="a", cwd="/elsewhere"))
    assert tokens("a", "c", "main") == [0, 1, 2]


def test_the_personal_budget_keeps_the_branch_too():
    configure_personal("[daily]\nmax_usd = 5")
    log(1, gitBranch="a"), log(2)
    forge("budget import --global")
    report = forge("budget report --global --by change --json").json
    assert {row["change"]: row["tokens"] for row in report} == {"a": 1, "history": 2}


SPEND = [
    ("02-01T12:00", 50, "s1", "old"),  # This is over 30 days ago.
    ("03-02T12:00", 6, "s2", "a"),
    ("03-02T12:30", 6, "s2", "a"),
    ("03-03T14:50", 6, "s2", "a"),
    ("03-03T15:10", 6, "s3", "b"),  # In Tokyo this is the next day.
    ("03-09T10:00", 10, "s4", "b"),
]


@pytest.mark.parametrize(
    ("policy", "days"),
    [
        ("[daily]\nmax_tokens = 12", 0),
        ("[daily]\nmax_tokens = 10", 1),
        ("[daily]\nmax_tokens = 5", 4),
        ("[monthly]\nmax_tokens = 20", 2),
        ('[rolling."25m"]\nmax_tokens = 10', 1),
        ("[session]\nmax_tokens = 10", 2),
        ("[weekly]\nmax_tokens = 15", 2),
        ('[models."claude-sonnet-*".daily]\nmax_tokens = 10', 1),
        ('[models."claude-opus-*".daily]\nmax_tokens = 0', 0),
        ("[subagent]\nmax_tokens = 0\nmax_count = 0\n[plan]\nmax_percent = 1", 0),
        ('[budget]\nmax_tokens = 15\n[changes."a"]\nmax_tokens = 99', 1),
        ('[actors."*".daily]\nmax_tokens = 9', 2),
        ("[daily]\nmax_tokens = 9\n[session]\nmax_tokens = 10", 3),
    ],
)
def test_it_ends_with_the_days_on_which_ceilings_would_have_stopped_you(
    repository, set_clock, policy, days
):
    set_clock("2026-03-10T00:00:00Z")
    configure(f'[settings]\ntimezone = "Asia/Tokyo"\n{policy}')
    for time, amount, session, branch in SPEND:
        log(amount, timestamp=f"2026-{time}:00Z", sessionId=session, gitBranch=branch)
    assert forge("budget import").out.endswith(f"stopped you on {days} of the last 30 days.\n")


def test_with_no_ceiling_it_says_nothing_of_them(repository):
    log(1)
    assert "stopped you" not in forge("budget import").out
