"""The history of earlier and later versions of the hosts, and files that Forge cannot count."""

import json
import shutil
from pathlib import Path

import pytest

from forge.core import clock
from forge.hosts import host_named
from tests.support import REPOSITORY, configure, events, forge, totals, write
from tests.support.agents import (
    OpenCodeSession,
    append_rows,
    claude_row,
    is_refused,
    store_rows,
)

CAPTURES = REPOSITORY / "tests/data/captures"
CASES = REPOSITORY / "tests/data/cases/logs"
OPENCODE, COPILOT = ".local/share/opencode", ".copilot/session-state/one/events.jsonl"


@pytest.fixture(autouse=True)
def policy():
    configure("")


def captured(name):
    return [*map(json.loads, (CAPTURES / f"{name}.jsonl").read_text().splitlines())]


def put_in_place(name):
    """Put a capture where its host keeps it, and return that place."""
    rows, home = captured(name), Path.home()
    if name.startswith("copilot"):
        return append_rows(home / COPILOT, *rows).parents[2]
    for row in rows:
        if "file" in row:
            write(home / OPENCODE / "storage" / row.pop("file"), json.dumps(row, indent=2))
        else:
            store_rows(home / OPENCODE / "opencode.db", row)
    return home / OPENCODE


def imported(host, *paths):
    result = forge(f"budget import {host} --change c --json", *paths)
    assert result.code == 0, result.err
    return result


@pytest.mark.parametrize(
    ("name", "served"),
    [
        ("opencode/files-1.1.65", (22_500, 34_800_000, 3)),
        ("opencode/database-1.2.15", (15_500, 25_000_000, 3)),
        ("opencode/database-2.2.5", (21_600, 34_200_000, 4)),
        ("copilot/events-1.0.60", (18_700, 30_800_000, 4)),
        ("copilot/events-1.0.68", (9_500, 16_600_000, 3)),
    ],
)
def test_an_import_equals_what_the_mock_served(name, served):
    host, place = name.partition("/")[0], put_in_place(name)
    for _ in range(2):
        assert "Forge can read" not in imported(host, place).err
        assert totals().only("tokens", "usd_nanos", "tool_calls") == served
    configured = forge("init --global --no-hooks")
    found = forge("budget import --global --json").json["imported"]
    assert (configured.code, found["tokens"], found["damaged_lines"]) == (0, served[0], 0)


@pytest.mark.parametrize("name", ["files-1.1.65", "database-1.2.15", "database-2.2.5"])
def test_opencodes_subagent_belongs_to_the_session_that_began_first(name):
    place, source = put_in_place(f"opencode/{name}"), host_named("opencode").usage()
    imported("opencode", place)
    (session,) = {event["session"] for event in events("record")}
    assert len({event.get("agent") for event in events("record")}) == 2
    logs = source.find_history(place)
    first = [each for log in logs for each in source.first_responses(log, "2026-01-01T00:00:00Z")]
    own = [(each.session, each.response.usage.tokens()) for each in first if not each.agent]
    assert own == [(session, 1100)]


def test_opencodes_files_count_once_after_they_have_moved_to_its_database():
    place = put_in_place("opencode/files-1.1.65")
    imported("opencode", place)
    for row in captured("opencode/files-1.1.65"):
        table = row.pop("file").partition("/")[0]
        fields = {"table": table, "id": row["id"], "session_id": row.get("sessionID")}
        fields |= {"time_created": row.get("time", {}).get("created", 2 * 10**12)}
        fields |= {"parent_id": row.get("parentID"), "directory": row.get("directory")}
        fields |= {"message_id": row.get("messageID"), "time_updated": 1, "data": json.dumps(row)}
        store_rows(place / "opencode.db", fields)
    again = imported("opencode", place).json["imported"]
    assert (again["files"], again["records"]) == (1, 0)


def test_a_damaged_file_of_opencodes_is_named_and_the_rest_is_counted():
    place = put_in_place("opencode/files-1.1.65")
    parts = (place / "storage/part").rglob("*.json")
    part = next(each for each in parts if '"total": 1100' in each.read_text())
    part.write_text("{")
    assert part.name in imported("opencode", place).err
    assert totals().tokens == 22_500 - 1100


@pytest.mark.parametrize(
    ("model", "year", "total", "output"),
    [
        ("gpt-5", 2026, 1900, 900),
        ("gpt-5", 2026, 2500, 1500),
        ("gpt-5", 2025, None, 900),
        ("gpt-5", 2026, None, 1500),
        ("gemini-2.5-pro", 2025, None, 1500),
    ],
)
def test_opencodes_reasoning_counts_once(set_clock, model, year, total, output):
    set_clock(f"{year}-11-01T10:00:00Z")
    session = OpenCodeSession(start=False)
    tokens = {"input": 1000, "output": 900, "reasoning": 600} | ({"total": total} if total else {})
    session.store(model, type="step-finish", tokens=tokens)
    imported("opencode", session.database)
    assert [event["output_tokens"] for event in events("record")] == [output]


def test_opencode_2_is_metered_live_with_its_compactions_and_its_calls_results():
    configure("[breaker]\nmax_failures = 2")
    session, path = OpenCodeSession(), Path.home() / OPENCODE / "opencode.db"
    top = {"id": session.id, "parent_id": None, "directory": session.cwd, "time_created": 0}

    def store(table, name, data, **more):
        now = int(clock.now().timestamp() * 1000) + 1
        row = {"id": name, "session_id": session.id, "time_created": now, "time_updated": now}
        row |= {"table": table, "data": data if isinstance(data, str) else json.dumps(data)}
        store_rows(path, {"table": "session_v2", **top}, row | more)

    def failure(call_id, text):
        state = {"status": "completed", "content": [{"text": text}], "metadata": {"exit": 1}}
        return {"type": "tool", "id": call_id, "name": "shell", "state": state}

    store("session_message", "m0", {"tokens": {"input": 100}}, type="compaction")
    store("session_message", "torn", "{", type="assistant")
    assert "1 damaged row" in str(session.hook("BeforeModel"))
    for name, text in (("a", "2 failed"), ("b", "1 failed")):
        assert not is_refused(session.tool("make", tool_use_id=name))
        done = {"tokens": {"input": 10}, "content": ["odd", failure(name, text)]}
        store("session_message", name, done, type="assistant")
    assert not is_refused(session.tool("make", tool_use_id="c"))
    store("session_message", "c", {"content": []}, type="assistant")
    store("session_part", "p", failure("c", "1 failed"), message_id="c", ordinal=0)
    assert is_refused(session.tool("make"))
    assert totals("default").only("tokens", "tool_calls") == (120, 3)


def test_copilots_sum_is_priced_as_its_requests_or_as_github_billed_it():
    start, *_, end = captured("copilot/events-1.0.60")
    usage = {"usage": {"inputTokens": 1_000_001, "outputTokens": 0}, "requests": {"count": 7}}
    models = {"claude-sonnet-4.5": usage, "gpt-4.1": usage | {"totalNanoAiu": 5 * 10**9}}
    imported(
        "copilot", append_rows("events.jsonl", start, end | {"data": {"modelMetrics": models}})
    )
    assert [event["usd_nanos"] for event in events("record")] == [3_000_003_000, 50_000_000]


@pytest.mark.parametrize(("lost", "tokens"), [(0, 3200), (1, 15_500)])
def test_a_run_of_copilot_that_never_shut_down_is_named(lost, tokens):
    rows = captured("copilot/events-1.0.60")
    rows.remove([row for row in rows if row["type"] == "session.shutdown"][lost])
    log = append_rows("events.jsonl", *rows)
    assert "events.jsonl has replies whose usage Copilot never" in imported("copilot", log).err
    assert totals().tokens == tokens


def test_a_copilot_session_that_a_newer_version_resumed_counts_each_run_once():
    place, rows = put_in_place("copilot/events-1.0.68"), captured("copilot/events-1.0.68")
    resumed_at = next(row["timestamp"] for row in rows if row["type"] == "session.resume")
    session, used = captured("copilot/database")[:2]
    used |= {"session_id": rows[0]["data"]["sessionId"], "created_at": resumed_at}
    store_rows(place / "session-store.db", session, used)
    imported("copilot", place / "session-state")
    assert totals().tokens == 6300 + 1100


def test_a_copilot_log_apart_from_its_usage_says_where_that_is():
    folder = shutil.copytree(CASES / "copilot-before-usage-table/copilot", Path("copilot"))
    alone = forge("budget import copilot --change c", max(folder.glob("session-state/*")))
    assert (alone.code, "session-store.db. Name that file" in alone.err) == (2, True)
    assert "that is not here" in imported("copilot", CAPTURES / "copilot/events.jsonl").err


@pytest.mark.parametrize(
    ("host", "row"),
    [
        ("claude", {"type": "assistant", "uuid": "u", "message": {"usage": {"prompt": 9}}}),
        ("codex", {"type": "message", "role": "assistant"}),
        ("codex", {"type": "response_item", "payload": {"type": "message", "role": "assistant"}}),
        ("gemini", {"type": "gemini", "id": "m", "counts": {"input": 9}}),
        ("pi", {"type": "message", "message": {"role": "assistant", "tokens": {"input": 9}}}),
    ],
)
def test_a_log_with_replies_but_no_usage_is_named(host, row):
    result = imported(host, append_rows("odd.jsonl", row))
    assert "odd.jsonl has a model's replies, but no usage" in result.err


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_no_log_of_a_real_host_is_said_to_lack_usage(host):
    assert "no usage" not in imported(host, CAPTURES / host).err


@pytest.mark.parametrize("host", ["claude", "codex", "gemini", "pi", "copilot"])
@pytest.mark.parametrize(
    ("first_line", "damaged"), [('{"note": 1}', 0), ("[1, 2]", 0), ('{"type": "x"}', 1), ("{", 2)]
)
def test_only_a_file_that_may_be_a_log_can_be_damaged(host, first_line, damaged):
    write("logs/events.jsonl", f"{first_line}\n[3]\n")
    write("logs/._events.jsonl", "\0\5\26\7")
    assert imported(host, "logs").json["imported"]["damaged_lines"] == damaged


def test_linked_folders_are_read_once_and_no_link_leads_back_up():
    append_rows("synced/a.jsonl", claude_row("a", 100))
    append_rows("beside.jsonl", claude_row("b", 20))
    append_rows("logs/own/c.jsonl", claude_row("c", 3))
    links = {"one": "../synced", "two": "../synced", "up": "..", "own/loop": "..", "gone": "none"}
    for name, target in links.items():
        Path("logs", name).symlink_to(target)
    found = imported("claude", "logs").json["imported"]
    assert (found["files"], found["tokens"]) == (2, 103)


@pytest.mark.parametrize(
    ("host", "case", "tokens"),
    [
        ("copilot", "copilot-before-usage-table", 307_100),
        ("opencode", "opencode-2-history", 10_600),
    ],
)
def test_a_database_is_found_through_a_link(host, case, tokens):
    Path("logs").mkdir()
    Path("logs/linked").symlink_to(shutil.copytree(CASES / case, Path("synced").absolute()))
    assert imported(host, "logs").json["imported"]["tokens"] == tokens
