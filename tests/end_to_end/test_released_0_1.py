"""What commit b079f36 stored must open whole in every later release. Keep these tests for good."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import REPOSITORY, check, configure, events, forge, record, totals
from tests.support.agents import ClaudeSession, claude_row

pytestmark = pytest.mark.slow

WRITTEN = REPOSITORY / "tests/formats/b079f36"
STORED = (WRITTEN / "project/dot-forge/timeline/2026-12.jsonl").read_text()


@pytest.fixture(params=["with its index", "without its index", "postgresql"])
def released(request, set_clock, monkeypatch):
    set_clock("2026-12-26T20:00Z")
    shutil.copytree(WRITTEN / "project", ".", dirs_exist_ok=True)
    if request.param == "postgresql":
        server = request.getfixturevalue("postgres_server")
        database = server.new_database()
        server.sql((WRITTEN / "postgresql.sql").read_text(), database=database)
        monkeypatch.setenv("FORGE_STORE_URL", server.url(database=database))
        configure('[store]\nproject = "shop"')
        shutil.rmtree("dot-forge")
        return
    Path("dot-forge").rename(".forge")
    Path(".forge/dot-gitignore").rename(".forge/.gitignore")
    if request.param == "without its index":
        Path(".forge/index.sqlite").unlink()


def test_totals_ceilings_and_history_are_as_they_were(released):
    verdict = check("--json", "feat/login").json
    assert [ceiling["limit"] for ceiling in verdict["ceilings"]] == [6, 50]
    assert (round(verdict["usd"], 2), round(verdict["ceilings"][1]["spent"], 2)) == (2.5, 3.5)
    assert totals("done") == (0, 0, 0, 0)
    kinds = [event["event"].partition(".")[2] for event in events()]
    assert kinds[:8] == [
        "record",
        "reset",
        "record",
        "warning",
        "record",
        "exceeded",
        "void",
        "set",
    ]
    by_change = {row["change"]: row["usd_nanos"] for row in forge("budget report --json").json}
    assert (by_change["done"], by_change["history"]) == (10**9, totals("history").usd_nanos)


def test_ids_and_imported_logs_still_count_once(released):
    before = totals("history")
    assert before.tokens > 0
    assert "already recorded" in record("--usd 2.5 --id deploy", "feat/login").err
    for capture in ("claude/plain", "codex/basic-0.140.0", "gemini/basic"):
        logs = REPOSITORY / "tests/data/captures" / capture
        result = forge(f"budget import {capture.split('/')[0]} --change history --json", logs)
        assert result.json["imported"]["records"] == 0
    assert totals("history") == before


@pytest.mark.parametrize("released", ["with its index", "without its index"], indirect=True)
def test_a_live_session_carries_on_and_counts_nothing_twice(released, monkeypatch):
    assert events() == [json.loads(line) for line in STORED.splitlines()]
    monkeypatch.setenv("FORGE_CHANGE", "feat/login")
    session = ClaudeSession(start=False)
    session.id, session.path = "live", Path("live.jsonl").resolve()
    session.hook("PostToolBatch", tool_calls=[{"tool_name": "Bash", "tool_use_id": "t1"}])
    assert totals("feat/login").only("tokens", "tool_calls") == (100, 1)
    session.log(claude_row("after", 5))
    session.tool()
    assert totals("feat/login").only("tokens", "tool_calls") == (105, 2)
