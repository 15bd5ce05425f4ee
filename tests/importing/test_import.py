import json
import os
import pty
import subprocess
import tempfile
import termios
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import REPOSITORY, check, configure, forge, totals, write
from tests.support.agents import append_rows, claude_row, codex_totals

CAPTURES = REPOSITORY / "tests/data/captures"
TRUTH = json.loads((CAPTURES / "truth.json").read_text())


def import_logs(host, *paths):
    return forge(f"budget import {host} --change c --json", *paths)


@pytest.mark.parametrize("capture", TRUTH)
def test_every_capture_gives_its_true_total_twice_over(capture):
    truth = TRUTH[capture]
    for _ in range(2):
        Path(".forge/index.sqlite").unlink(missing_ok=True)  # It would say to skip these logs.
        result = import_logs(capture.split("/")[0], CAPTURES / capture).json
        assert (result["tokens"], result["tool_calls"]) == (truth["tokens"], truth["tool_calls"])
        assert "usd" not in truth or result["usd_nanos"] == Decimal(truth["usd"]) * 10**9
    assert (result["imported"]["records"], result["imported"]["damaged_lines"]) == (0, 0)


def test_the_order_and_batching_of_files_change_nothing(either_store, monkeypatch):
    monkeypatch.setattr("forge.importing.reader.BATCH_ENTRIES", 2)
    logs = sorted((CAPTURES / "claude/compacted-forked").glob("*.jsonl"), reverse=True)
    assert import_logs("claude", *logs).json["tokens"] == TRUTH["claude/compacted-forked"]["tokens"]


@pytest.mark.parametrize("capture", ["claude/subagent", "gemini/subagent"])
def test_a_sessions_own_file_brings_its_subagents(capture):
    (log,) = (CAPTURES / capture).glob("*.jsonl")
    assert import_logs(capture.split("/")[0], log).json["tokens"] == TRUTH[capture]["tokens"]


@pytest.mark.parametrize(("first_day", "next_day"), [("2026/12/31", "2027/01/01"), ("", "")])
def test_a_codex_log_brings_its_subagents_however_it_is_filed(first_day, next_day):
    parent, subagent = sorted((CAPTURES / "codex/subagent").iterdir())
    # Named like a date and near the top, where there is no year's folder to climb to.
    with tempfile.TemporaryDirectory(suffix="-2026-12-25", dir="/tmp") as folder:
        write(Path(folder, next_day, subagent.name), subagent.read_bytes())
        log = write(Path(folder, first_day, parent.name), parent.read_bytes())
        assert import_logs("codex", log).json["tokens"] == TRUTH["codex/subagent"]["tokens"]


def test_damaged_lines_are_counted_and_the_rest_gets_in():
    bad = ["{\n", "[" * 100_000 + "\n", "7\n", claude_row("x", -5), claude_row("y", 10**14)]
    last_without_newline = json.dumps(claude_row("b", 2))
    append_rows(
        "log.jsonl",
        "\ufeff" + json.dumps(claude_row("a", 1)) + "\r\n",
        "\n",
        *bad,
        last_without_newline,
    )
    result = import_logs("claude", "log.jsonl")
    assert (result.code, result.json["tokens"], result.json["imported"]["damaged_lines"]) == (
        0,
        3,
        5,
    )
    assert "log.jsonl: left out 5 damaged lines (line 3, 4, 5, 6, 7)" in result.err


def test_old_logs_do_not_eat_todays_allowance():
    configure("[daily]\nmax_tokens = 10\n[monthly]\nmax_tokens = 10")
    append_rows("log.jsonl", claude_row("a", 500, row={"timestamp": "2025-03-01T23:30:00-02:00"}))
    assert import_logs("claude", "log.jsonl").code == 0
    assert check("--max-tokens 499").code == 1
    assert forge("budget report --by day --json").json[0]["day"] == "2025-03-02"


def test_old_codex_forks_count_only_what_is_new():
    def header(name, parent=None):
        return {"type": "session_meta", "payload": {"id": name, "forked_from_id": parent}}

    append_rows("logs/parent.jsonl", header("p"), codex_totals(70))
    append_rows(
        "logs/a-fork.jsonl", header("f", "p"), header("p"), codex_totals(70), codex_totals(90, 20)
    )
    append_rows("logs/no-replay.jsonl", header("n", "p"), codex_totals(75, 5))
    append_rows("logs/unrelated.jsonl", header("u"), codex_totals(70), codex_totals(1))
    assert import_logs("codex", "logs").json["tokens"] == 70 + 20 + 5 + 71


def test_an_old_gemini_chat_is_one_json_document():
    tokens = {"input": 100, "cached": 80, "output": 10, "thoughts": 5}
    message = {"id": "m", "type": "gemini", "model": "gemini-2.5-pro", "tokens": tokens}
    write("chats/session-1.json", json.dumps({"sessionId": "s", "messages": [message]}, indent=2))
    import_logs("gemini", "chats")
    assert totals().tokens == 115


def test_a_wrong_path_or_host_is_named():
    os.mkdir("empty")
    assert [import_logs("claude", path).code for path in ("missing", "empty")] == [2, 2]
    assert "is that the right host?" in import_logs("gemini", CAPTURES / "claude/plain").err


def test_logs_that_another_change_has_counted_are_said_to_be():
    assert "already counted" not in import_logs("claude", CAPTURES / "claude/plain").err
    assert (
        "already counted" in forge("budget import claude --change d", CAPTURES / "claude/plain").err
    )


def test_a_terminal_gets_a_progress_bar():
    terminal, stderr = pty.openpty()
    termios.tcsetwinsize(stderr, (24, 80))
    command = ["forge", "budget", "import", "claude", CAPTURES / "claude/plain", "--change=c"]
    subprocess.run(command, stderr=stderr, stdout=subprocess.DEVNULL, check=True)
    assert b"Importing:" in os.read(terminal, 4096)
