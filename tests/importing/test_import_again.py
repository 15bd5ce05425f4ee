"""An import skips the logs that it has counted in full, and never skips spend that is missing."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from forge.hosts.logs import LogFiles
from tests.support import forge, timeline_file, totals, write
from tests.support.agents import OpenCodeSession, append_rows, claude_row


@pytest.fixture
def reads(monkeypatch):
    """The name of each log file that an import has opened."""
    names, read_history = [], LogFiles.read_history

    def noting(source, path, baseline_of):
        names.append(path.name)
        return read_history(source, path, baseline_of)

    monkeypatch.setattr(LogFiles, "read_history", noting)
    return names


def aged(path):
    os.utime(path, (1e9, 1e9))
    return path


def old_log(name="a.jsonl", *rows):
    return aged(append_rows(name, *rows or [claude_row("one", 1), claude_row("two", 20)]))


def imported(words="claude ."):
    return forge(f"budget import {words} --change c --json").json["imported"]["tokens"]


def test_only_new_and_changed_logs_are_read_again(reads):
    old_log()
    old_log("b.jsonl", claude_row("three", 300))
    assert imported() == 321
    old_log("b.jsonl", claude_row("four", 4000))
    append_rows("live.jsonl", claude_row("five", 50_000))
    reads.clear()

    assert (imported(), imported()) == (54_000, 0)
    assert reads == ["b.jsonl", "live.jsonl", "live.jsonl"]


def test_a_skipped_log_is_said_to_be_counted():
    old_log()
    imported()
    assert "all of it is already counted" in forge("budget import claude . --change c").err


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed():
    log = old_log()
    imported()
    aged(write(log, log.read_text().replace('"two"', '"new"')))
    assert imported() == 20


def test_spend_that_was_cut_from_the_timeline_is_imported_again():
    old_log()
    imported()
    first, _ = timeline_file().read_text().splitlines(keepends=True)
    timeline_file().write_text(first)
    assert (imported(), totals().tokens) == (20, 21)


def test_a_store_that_is_removed_during_an_import_gets_the_spend_next_time(monkeypatch):
    monkeypatch.setattr("forge.importing.reader.BATCH_ENTRIES", 1)
    old_log()
    read_history = LogFiles.read_history

    def removing(source, path, baseline_of):
        yield from read_history(source, path, baseline_of)
        shutil.rmtree(".forge")

    with monkeypatch.context() as patch:
        patch.setattr(LogFiles, "read_history", removing)
        imported()
    assert imported() == 21


def test_a_dry_run_and_the_wrong_host_leave_a_log_to_be_read():
    old_log()
    assert (imported("claude . --dry-run"), imported("gemini ."), imported()) == (21, 0, 21)


def test_damage_is_reported_every_time():
    old_log("a.jsonl", claude_row("one", 1), "{\n")
    imported()
    assert "1 damaged line (line 2)" in forge("budget import claude . --change c").err


def test_sessions_that_were_left_out_can_still_be_taken(project):
    rows = [
        claude_row(name, tokens, row={"sessionId": name, "cwd": str(folder)})
        for name, tokens, folder in (("own", 1, project), ("other", 20, Path.home()))
    ]
    log = old_log(Path.home() / ".claude/projects/any/a.jsonl", *rows)
    assert (imported("claude"), imported(f"claude {log}")) == (1, 20)


def test_a_personal_budget_that_is_set_up_later_still_gets_the_spend():
    old_log()
    imported()
    forge("init --global --no-hooks")
    assert imported() == 0
    assert forge("budget check --global --change c --json").json["tokens"] == 21


def test_a_shared_budget_reads_every_log(shared, reads):
    old_log()
    assert (imported(), imported(), reads) == (21, 0, ["a.jsonl"] * 2)


def test_rows_that_an_open_database_has_not_merged_yet_are_imported():
    session = OpenCodeSession(start=False)
    session.respond(1)
    with closing(sqlite3.connect(session.database)) as running_host:
        running_host.execute("PRAGMA journal_mode = WAL")
        running_host.execute("SELECT * FROM session").fetchall()
        aged(session.database)
        assert imported("opencode") == 1
        session.respond(20)
        assert imported("opencode") == 20


def test_spend_that_was_cut_from_the_middle_of_the_timeline_is_imported_again():
    old_log("a.jsonl", *(claude_row(str(tokens), tokens) for tokens in (1, 20, 300)))
    imported()
    first, _, last = timeline_file().read_text().splitlines(keepends=True)
    timeline_file().write_text(first + last)
    forge("budget record --tokens 4000 --change other")
    assert imported() == 20


def test_spend_that_came_after_an_import_does_not_make_it_read_again(reads):
    old_log()
    imported()
    forge("budget record --tokens 1")
    assert (imported(), reads) == (0, ["a.jsonl"])


@pytest.mark.parametrize("content", ["", "[]", "[[1], 2]", '[{}, {"x": 1}]', "[3, {}]"])
def test_a_damaged_list_of_counted_logs_only_costs_time(content):
    old_log()
    imported()
    (memo,) = (Path.home() / ".local/state/forge-budget/imports").iterdir()
    memo.write_text(content)
    assert (imported(), totals().tokens) == (0, 21)
