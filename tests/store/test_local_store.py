"""Damage, crashes and housekeeping in `.forge/`."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from forge import Budget, StoreError, files
from forge.budget import record as recording
from forge.budget.budgets import Budgets, Request
from forge.budget.opening import open_project
from forge.core.context import Context
from forge.project.roots import find_project
from forge.store.local.index import Index
from tests.support import (
    check,
    events,
    forge,
    in_parallel,
    record,
    snapshot,
    timeline_file,
    totals,
    unshare,
    write,
)
from tests.support.agents import append_rows, claude_row

LEDGER = Path(".forge/changes/c/budget.yaml")
INDEX = Path(".forge/index.sqlite")
DAMAGED_LEDGERS = [
    "",
    "tokens: 12",
    "tokens: 1\ntokens: 2\nusd: 0\ntool_calls: 0\nrecords: 1",
    "tokens: -1\nusd: 0\ntool_calls: 0\nrecords: 1",
    "tokens: 1\nusd: .nan\ntool_calls: 0\nrecords: 1",
    "tokens: 1\nusd: 0\ntool_calls: 0\nrecords: 1\nmore: 1",
    "[" * 10_000,
    "\0\xff",
    "x" * 20_000,
]


@pytest.mark.parametrize(
    "content",
    [*DAMAGED_LEDGERS, None, "tokens: 0\nusd: 0\ntool_calls: 0\nrecords: 0"],
    ids=lambda c: repr(c)[:20],
)
def test_damage_never_reads_as_zero(content):
    record("--usd 2")
    LEDGER.unlink() if content is None else write(LEDGER, content)
    assert "usd 2.00/1.00" in check("--max-usd 1").out
    result = record("--usd 1")
    assert "forge budget reset --change c" in result.err
    assert LEDGER.read_text() == "tokens: 0\nusd: 3.00\ntool_calls: 0\nrecords: 2\n"


@pytest.mark.parametrize("content", DAMAGED_LEDGERS, ids=lambda c: repr(c)[:20])
def test_damage_with_no_history_is_no_verdict_until_a_reset(content):
    write(LEDGER, content)
    assert (check().code, record("--usd 1").code, LEDGER.read_text()) == (3, 3, content)
    assert forge("budget reset --change c").code == 0
    assert record("--usd 1").code == 0


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff# ours\r\nRecords: "5"\r\nTOKENS: 1_200\r\nusd: 4.2e-1\r\ntool_calls: 037\r\n',
        "---\n{tokens: 1200, usd: '0.42', tool_calls: 37, records: 5}",
    ],
)
def test_a_ledger_as_people_type_it_is_adopted(content):
    write(LEDGER, content)
    assert record("--tokens 0").err == ""
    assert totals() == (1200, 420_000_000, 37, 6)


@pytest.mark.parametrize(
    "harm", ["delete", "garbage", "truncate", "overwrite pages", "stale", "folder"]
)
def test_losing_the_index_changes_no_total_and_bills_nothing_twice(harm):
    record("--tokens 1 --id first")
    older = INDEX.read_bytes()
    record("--tokens 10 --id second")
    content = INDEX.read_bytes()
    INDEX.unlink()
    if harm == "folder":
        INDEX.mkdir()
    elif harm != "delete":
        spoiled = {"garbage": b"x" * 5000, "truncate": content[:5000], "stale": older}
        INDEX.write_bytes(spoiled.get(harm, content[:4096] + b"\xff" * 8192 + content[12288:]))
    before = snapshot()
    assert totals().tokens == 11
    assert snapshot() == before
    assert record("--tokens 10 --id second").code == 0
    assert totals().tokens == 11


def test_deleting_old_timeline_files_never_lowers_a_total(set_clock):
    set_clock("2027-01-05T00:00Z")
    record("--tokens 5", "dormant")
    record("--tokens 5", "active")
    write(".forge/changes/dormant/budget.yaml", "")
    set_clock("2027-02-05T00:00Z")
    record("--tokens 1", "active")
    Path(".forge/timeline/2027-01.jsonl").unlink()
    assert (totals("dormant").tokens, totals("active").tokens) == (5, 6)
    INDEX.unlink()
    assert (totals("dormant").tokens, totals("active").tokens) == (5, 6)
    shutil.rmtree(".forge/timeline")
    assert "tokens=7" in record("--tokens 1", "active").out


def import_month(set_clock, month, change, *days):
    set_clock(f"2027-{month}-20T00:00Z")
    rows = [claude_row(day, 100, row={"timestamp": f"2027-{day}T00:00:00.000Z"}) for day in days]
    return forge(f"budget import claude --change {change}", append_rows("log.jsonl", *rows))


@pytest.mark.parametrize("change", ["c", "other"])
def test_logs_count_once_after_their_timeline_file_and_the_index_are_gone(set_clock, change):
    import_month(set_clock, "01", "c", "01-05")
    import_month(set_clock, "02", "other", "02-01")
    Path(".forge/timeline/2027-01.jsonl").unlink()
    INDEX.unlink()
    assert "spend from 2027-01 and before was left out" in import_month(set_clock, "02", change).err
    import_month(set_clock, "02", "new", "02-02")
    assert [totals(each).tokens for each in ("c", "other", "new")] == [100, 100, 100]


def test_old_logs_are_still_imported_while_the_index_knows_the_deleted_file(set_clock):
    import_month(set_clock, "01", "c", "01-05")
    import_month(set_clock, "02", "c", "02-01")
    Path(".forge/timeline/2027-01.jsonl").unlink()
    assert "left out" not in import_month(set_clock, "02", "c", "01-06").err
    assert totals().tokens == 300


@pytest.mark.parametrize("with_ledger_file", [True, False])
@pytest.mark.parametrize("digit", "19")
def test_a_running_total_that_does_not_follow_is_named_as_damage(digit, with_ledger_file):
    for usd in (10, 10, 4):
        record(f"--usd {usd}")
    total = '"total_usd_nanos":{}4000000000'.format
    timeline_file().write_text(timeline_file().read_text().replace(total(2), total(digit)))
    for path in [INDEX] if with_ledger_file else [INDEX, LEDGER]:
        path.unlink()
    for result in (check("--max-usd 20"), record("--usd 0 --max-usd 20")):
        assert "usd 24.00/20.00" in result.out
        assert f"{timeline_file().name} line 3 is damaged" in result.err
    INDEX.unlink()
    assert (totals().usd_nanos, check("--max-usd 20").err) == (24 * 10**9, "")


def test_a_line_that_is_deleted_from_the_middle_lowers_no_ledger():
    for usd in (1, 2, 4, 8):
        record(f"--usd {usd}")
    first, _, *rest = timeline_file().read_text().splitlines(keepends=True)
    timeline_file().write_text("".join([first, *rest]))
    result = record("--usd 0")
    assert ("usd=15.00" in result.out, "line 2 is damaged" in result.err) == (True, True)
    assert check().err == ""


def test_order_is_file_order_when_the_clock_goes_back(set_clock):
    set_clock("2027-02-01T00:00Z")
    record("--tokens 5")
    set_clock("2027-01-31T00:00Z")
    forge("budget reset --change c")
    INDEX.unlink()
    assert (os.listdir(".forge/timeline"), totals().tokens) == (["2027-02.jsonl"], 0)


@pytest.mark.parametrize("next_write", ["2027-01-02T00:00Z", "2027-02-01T00:00Z"])
def test_an_unfinished_line_does_not_exist_and_is_cut_off(set_clock, next_write):
    set_clock("2027-01-01T00:00Z")
    record("--tokens 1")
    path, line = timeline_file(), timeline_file().read_bytes()
    path.write_bytes(line + line.replace(b'"total_tokens":1', b'"total_tokens":9')[:-1])
    assert totals().tokens == 1
    set_clock(next_write)
    record("--tokens 1")
    assert [event["total_tokens"] for event in events()] == [1, 2]
    assert path.read_bytes().endswith(b"}\n")


def test_a_file_that_shrank_or_was_replaced_is_reread():
    for _ in range(3):
        record("--tokens 1")
    lines = timeline_file().read_bytes().splitlines(keepends=True)
    edited = lines[2].replace(b'"tokens":1', b'"tokens":6').replace(b'_tokens":3', b'_tokens":8')
    timeline_file().write_bytes(b"".join([*lines[:2], edited]))
    assert totals().tokens == 8
    timeline_file().write_bytes(lines[0])
    assert "tokens=2 " in record("--tokens 1").out


@pytest.mark.damages_timeline
def test_a_damaged_last_event_is_reported_and_its_spend_is_kept():
    record("--usd 1")
    record("--usd 1")
    first, second = timeline_file().read_bytes().splitlines(keepends=True)
    timeline_file().write_bytes(first + second[:50] + b"\n")
    result = check("--max-usd 1.5")
    assert result.code == 1
    assert f"{timeline_file().name} line 2 is damaged" in result.err
    assert "usd=3.00" in record("--usd 1").out
    for command in ("timeline", "budget report"):
        assert "line 2 is damaged" in forge(command).err


@pytest.mark.damages_timeline
def test_a_timeline_from_a_newer_forge_is_refused():
    record("--usd 1")
    timeline_file().write_text(timeline_file().read_text().replace('"schema":1', '"schema":2'))
    assert check().code == 3
    assert "Upgrade Forge" in check().err


# Kills itself just before the nth call into C that the store's own code makes.
KILLED_AT_STEP = """
import os, sys
from forge.cli import main
import forge.timeline.writing, forge.cli.budget_record
STEPS = {"write", "fsync", "replace", "truncate", "mkdir", "unlink", "close"}
STEPS |= {"executemany", "executescript"}
def die_at(frame, kind, function, left=[int(sys.argv[1])]):
    if kind == "c_call" and function.__name__ in STEPS and "forge" in frame.f_globals["__name__"]:
        left[0] -= 1
        if left[0] < 0:
            os.kill(os.getpid(), 9)
sys.setprofile(die_at)
main("budget record --change c --tokens 600 --max-tokens 1000 --id retry".split())
"""


@pytest.mark.slow
@pytest.mark.parametrize("history", [False, True])
def test_a_writer_killed_at_any_step_and_retried_counts_once(history):
    for step in range(100):
        shutil.rmtree(".forge", ignore_errors=True)
        if history:
            record("--tokens 600")
        code = subprocess.run(
            [sys.executable, "-c", KILLED_AT_STEP, str(step)], stdout=subprocess.DEVNULL
        ).returncode
        assert record("--tokens 600 --max-tokens 1000 --id retry").code == history
        assert totals() == (600 + 600 * history, 0, 0, 1 + history)
        assert f"tokens: {600 + 600 * history}\n" in LEDGER.read_text()
        assert len(events("exceeded")) == history
        if code != -signal.SIGKILL:
            break
    assert (code, step > 8) == (0, True)


def test_a_failure_after_the_event_is_only_a_note():
    record("--tokens 1")
    LEDGER.unlink()
    LEDGER.mkdir()
    result = record("--tokens 1 --max-tokens 1")
    assert result.code == 1
    assert "not the ledger" in result.err


def test_the_wait_for_the_lock_is_bounded_and_check_needs_none(monkeypatch):
    record("--tokens 1")
    monkeypatch.setattr("forge.timeouts.LOCK_SECONDS", 0.05)
    with files.locked(Path(".forge/lock"), 1):
        result = record("--tokens 1")
        assert totals().tokens == 1
    assert result.code == 3
    assert "timed out" in result.err
    assert "was not kept" in result.err


def in_mount_namespace(script):
    command = [*unshare("m"), "sh", "-c", script]
    return subprocess.run(command, capture_output=True, text=True)


def test_check_works_on_a_read_only_mount():
    record("--tokens 5")
    done = in_mount_namespace(
        "mount --bind -o ro .forge .forge;"
        "forge budget check --change c --max-tokens 4; echo $?;"
        "forge budget record --change c --tokens 1; echo $?"
    )
    assert done.stdout.splitlines()[-2:] == ["1", "3"], done.stderr


def test_a_really_full_disk_loses_nothing_acknowledged():
    done = in_mount_namespace(
        "mkdir .forge; mount -t tmpfs -o size=256k none .forge\n"
        "r='forge budget record --change c'\n"
        "$r --tokens 1; cat /dev/zero > .forge/filler; n=1\n"
        "while $r --tokens 1 --note $(printf %0900d 0); do n=$((n+1)); done\n"
        "rm .forge/filler; $r --tokens 0; echo tokens=$n; forge timeline > /dev/null"
    )
    *_, ledger_line, _, acknowledged = done.stdout.splitlines()
    assert f" {acknowledged} " in ledger_line
    assert "No space left" in done.stderr
    assert "damaged" not in done.stderr


def test_a_rebuild_commits_in_batches_and_resumes(monkeypatch):
    for _ in range(25):
        Budget("c").record(tokens=1)
    INDEX.unlink()
    monkeypatch.setattr("forge.store.local.replay.BATCH_LINES", 10)
    context = Context.of_process().with_deadline(0)
    hurried = open_project(find_project(context), context)
    for lines in (10, 20):
        with pytest.raises(StoreError, match="being rebuilt"):
            recording.record(Budgets((hurried,)), Request("c"), [])
        with closing(Index(hurried.folder.index_path, writable=False)) as index:
            assert [at.lines for at in index.begin().positions.values()] == [lines]
    assert recording.record(Budgets((hurried,)), Request("c"), []).judgement.spend.tokens == 25


@pytest.mark.slow
def test_check_never_shows_totals_that_no_moment_had():
    write("forge.toml", "[daily]\nmax_tokens = 1000000")
    printed = in_parallel(
        "import os, sys, forge\n"
        "budget, last = forge.Budget('c'), 0\n"
        "for n in range(150):\n"
        "    if sys.argv[1] == 'write':\n"
        "        budget.record(tokens=7, tool_calls=1)\n"
        "        if n % 40 == 0: os.unlink('.forge/index.sqlite')\n"
        "    else:\n"
        "        v = budget.check()\n"
        "        assert last <= v.tokens == 7 * v.records == v.ceilings[0].spent, v\n"
        "        last = v.tokens\n"
        "print('done')",
        ["write", "read", "read"],
    )
    assert printed == ["done\n"] * 3


@pytest.mark.damages_timeline
def test_a_damaged_line_lets_no_edited_ledger_lower_a_total():
    record("--usd 30")
    timeline_file().write_bytes(timeline_file().read_bytes() + b"garbage\n")
    write(LEDGER, "tokens: 0\nusd: 0\ntool_calls: 0\nrecords: 0")
    assert "usd=31.00" in record("--usd 1").out


@pytest.mark.damages_timeline
def test_damage_is_mentioned_until_it_is_repaired_even_in_place():
    write("forge.toml", "[daily]\nmax_usd = 10")
    record("--usd 30", "other")
    timeline_file().write_bytes(b"x" + timeline_file().read_bytes()[1:])
    for _ in range(5):
        assert "line 1 is damaged" in record("--usd 1").err
    assert "line 1 is damaged" in check().err
    timeline_file().write_bytes(b"{" + timeline_file().read_bytes()[1:])
    result = check()
    assert ("daily usd 35.00/10.00" in result.out, "damaged" in result.err) == (True, False)


def test_a_timeline_cut_short_is_announced_with_what_the_ledger_held():
    record("--usd 5")
    record("--usd 20")
    timeline_file().write_bytes(timeline_file().read_bytes()[:-1])
    assert "was edited or cut short" in check().err
    assert "it held tokens=0 usd=25.00" in record("--usd 0").err
