"""How Codex's and Gemini's logs are read: copies, reused ids, failures, archives and long logs."""

import json
import sys
from pathlib import Path

import pytest

from forge.core import clock
from forge.core.context import Context
from forge.hooks.tool_calls import CallTracker
from forge.hosts.claude.usage import parse as parse_claude
from forge.hosts.codex.usage import FORMAT
from forge.hosts.logs import LogFiles, LogReader
from tests.support import configure, events, forge, totals, write
from tests.support.agents import ClaudeSession, CodexSession, GeminiSession, append_rows, claude_row

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

OLD = "2025-01-01T00:00:00.000Z"
RUNNING = "Process running with session ID 7\nOutput:\n"
RANDOM_ID = "resp_7f3a9c1d5e8b2f6a4c0d9e7b"


def now():
    return clock.stamp(clock.now())


def id_at(moment):
    """An id that begins with a time, as those of Codex's threads and turns do."""
    return f"01a23000-{moment:04}-7000-8000-000000000000"


def row(kind, at=None, **payload):
    return {"timestamp": at or now(), "type": kind, "payload": payload}


def header(thread, at=None, **fields):
    return row("session_meta", at, id=thread, cwd="/shop", **fields)


def spawned_by(parent):
    return {"source": {"subagent": {"thread_spawn": {"parent_thread_id": parent}}}}


def turn(moment, model="gpt-5.5"):
    return row("turn_context", turn_id=id_at(moment), model=model)


def usage(tokens):
    return {"input_tokens": tokens * 9 // 10, "output_tokens": tokens // 10}


def total(tokens, last, at=None):
    info = {"total_token_usage": usage(tokens), "last_token_usage": usage(last)}
    return row("event_msg", at, type="token_count", info=info)


def response(name, tokens, at=None):
    return row("token_usage_record", at, response_id=name, usage=usage(tokens))


def call(call_id, name="exec_command", at=None, **arguments):
    fields = {"call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
    return row("response_item", at, type="function_call", **fields)


def output(call_id, text="Process exited with code 0\nOutput:\n"):
    return row("response_item", type="function_call_output", call_id=call_id, output=text)


def completed(call_id, exit_code, **fields):
    item = {"type": "CommandExecution", "id": call_id, "exit_code": exit_code, **fields}
    return row("event_msg", type="item_completed", item=item)


def gemini_row(name, tokens, at=None, **fields):
    message = {"id": name, "type": "gemini", "model": "gemini-2.5-pro", "tokens": {"input": tokens}}
    return {**message, "timestamp": at or now(), **fields}


def imported(*paths, host="codex", change="default"):
    forge(f"budget import {host} --change {change}", *paths)
    return totals(change).only("tokens", "tool_calls")


def compress(log):
    archive = write(f"{log}.zst", zstd.compress(log.read_bytes()))
    log.unlink()
    return archive


@pytest.fixture(autouse=True)
def policy(project):
    configure("[budget]\nmax_usd = 5")


@pytest.fixture
def results(monkeypatch):
    """Gathers, for each hook that asks about a call, the failures and successes that it learns."""
    learned, take_payload = [], CallTracker.take_payload

    def spy(tracker, *arguments):
        learned.append([each.failed for each in tracker.results if each.failed is not None])
        take_payload(tracker, *arguments)

    monkeypatch.setattr(CallTracker, "take_payload", spy)
    return learned


@pytest.mark.parametrize(
    ("rows", "tokens"),
    [
        ([(100, 100), (300, 200), (50, 50), (120, 70)], 420),
        ([(100, 100), (500, 500), (300, 200), (900, 400)], 1200),
        ([(100, 100), (40, 40), (100, 100), (40, 40), (160, 60)], 200),
        ([(100, 100), (150, 50), (180, 80), (250, 100)], 330),
        ([(100, 100), (600, 200)], 600),
        ([(5000, 100), (5200, 200)], 300),
    ],
    ids=["restart", "larger-second-counter", "repeats", "branch", "missing-row", "inherited"],
)
def test_running_totals_give_what_each_response_used(rows, tokens):
    log = append_rows("a.jsonl", header("t"), *(total(*each) for each in rows))
    assert imported(log) == (tokens, 0)


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("link", [spawned_by, lambda parent: {"forked_from_id": parent}])
def test_copies_that_bear_a_new_time_count_once_over_two_generations(link, newest_first):
    def work(moment, tokens):
        return [turn(moment), call("c0"), output("c0"), total(tokens, 100)]

    logs = [
        append_rows("1.jsonl", header(id_at(1)), *work(2, 100)),
        append_rows("2.jsonl", header(id_at(3), **link(id_at(1))), *work(2, 100), *work(4, 200)),
        append_rows(
            "3.jsonl",
            header(id_at(5), **link(id_at(3))),
            *work(2, 100),
            *work(4, 200),
            *work(6, 300),
        ),
    ]
    for log in sorted(logs, reverse=newest_first):
        imported(log)
    assert totals("default").only("tokens", "tool_calls") == (300, 3)


@pytest.mark.parametrize("name", ["m", RANDOM_ID, ""])
def test_an_import_counts_each_use_of_one_id_even_within_a_millisecond(name):
    def work(at):
        calls = [call(name, at=at, cmd="ls"), call(name, at=at, cmd="pwd")]
        return [*calls, response(name, 100, at), output(name), output(name)]

    log = append_rows("a.jsonl", header("t"), *work(OLD), *work(now()), *work(now()))
    assert imported(log) == (300, 6)
    assert imported(write("copy.jsonl", log.read_bytes()), log) == (300, 6)


def test_two_sessions_behind_one_gateway_both_count():
    for name in "ab":
        log = append_rows(f"{name}.jsonl", header(name), call("c0"), response("m", 100))
        imported(log)
    assert imported(".") == (200, 2)


@pytest.mark.parametrize("name", ["m", RANDOM_ID])
def test_hooks_count_each_use_of_one_id(name):
    session = CodexSession()
    session.log(header(session.id))
    for _ in range(3):
        session.log(call(name), response(name, 100))
        session.tool(tool_use_id=name)
        session.log(output(name, RUNNING))
    session.hook("Stop")
    assert totals("default").only("tokens", "tool_calls") == (300, 3) == imported(session.path)


@pytest.mark.parametrize("name", ["m", RANDOM_ID])
def test_a_key_that_holds_the_largest_of_several_responses_is_corrected(name):
    # The first release merged all the responses with one id, at the time of the first.
    imported(append_rows("merged/a.jsonl", header("t"), response(name, 300, OLD)))
    rows = response(name, 100, OLD), response(name, 200), response(name, 300)
    assert imported(append_rows("a.jsonl", header("t"), *rows)) == (600, 0)


def test_a_repeated_record_counts_once():
    twice = [response("m", 100)] * 2
    assert imported(append_rows("a.jsonl", header("t"), *twice)) == (100, 0)


@pytest.mark.parametrize(
    ("tool", "rows", "failed"),
    [
        ("exec_command", [output("c")], [False]),
        ("exec_command", [output("c", "Process exited with code -1\nOutput:\n")], [True]),
        ("exec_command", [completed("c", 1), output("c", "Process exited with code 1")], [True]),
        ("exec_command", [output("c", "Output:\nProcess exited with code 1")], []),
        ("exec_command", [output("c", RUNNING)], []),
        ("exec_command", [output("c", RUNNING), completed("c", 2, process_id="7")], [True]),
        ("exec_command", [completed("c", -1, status="declined"), output("c", "rejected")], []),
        ("shell_command", [output("c", "Exit code: 2\nWall time: 0 seconds\nOutput:\n")], [True]),
        ("shell", [output("c", '{"output": "", "metadata": {"exit_code": 1}}')], [True]),
        ("shell", [row("event_msg", type="exec_command_end", call_id="c", exit_code=0)], [False]),
        ("read_file", [output("c", "Exit code: 2")], []),
    ],
)
def test_the_next_hook_learns_whether_a_command_failed(results, tool, rows, failed):
    session = CodexSession()
    session.log(header(session.id), call("c", tool))
    session.tool(tool_use_id="c")
    session.log(*({**each, "timestamp": now()} for each in rows))
    session.tool()
    assert (results[-1], totals("default").tool_calls) == (failed, 2)


def test_a_command_may_end_in_a_later_write_to_it():
    rows = [header("t"), call("c"), output("c", RUNNING), call("w", "write_stdin", session_id=7)]
    rows += [output("w", "Process exited with code 3\nOutput:\n"), completed("c", 3)]
    items = [item for _, item in LogReader(FORMAT, append_rows("a.jsonl", *rows)).read()]
    ends = [(item.key, item.failed) for item in items if item.ended]
    assert ends == [("tool:c", True), ("tool:w", None)]
    assert {item.folder for item in items} == {"/shop"}


def test_a_response_that_version_0_2_had_begun_to_count_keeps_its_time():
    """Under a gateway's id, a later row with a time of its own would count as a new response."""
    seen = [OLD, True, "row-1", None, 0, None, [5, 1, 0, 0, 0, 0], 0]
    state = {"responses": {"m": seen}}
    rows = [claude_row("m", 5) | {"uuid": f"row-{n}", "apiBlockIndex": 1} for n in (2, 3)]
    items = [item for each in rows for item in parse_claude(each, state, Path())]
    times = [OLD, rows[1]["timestamp"]]
    assert [(item.timestamp, item.shares_key) for item in items] == [(at, True) for at in times]


def test_the_parsers_state_stays_small():
    rows = (each for n in range(1, 1000) for each in (call(f"c{n}"), total(n * 100, 100)))
    reader = LogReader(FORMAT, append_rows("a.jsonl", header("t"), *rows))
    list(reader.read())
    assert len(json.dumps(reader.bookmark())) < 20_000


def test_a_log_brings_its_subagents_from_archives_too():
    home = Path.home() / ".codex"
    first = home / "sessions/2026/12/01/rollout-1.jsonl"
    main = compress(append_rows(first, header("p"), total(100, 100)))
    child = header("c", **spawned_by("p")), total(20, 20)
    compress(append_rows(home / "archived_sessions/rollout-2.jsonl", *child))
    grandchild = header("g", **spawned_by("c")), total(10, 10)
    append_rows(home / "sessions/2026/12/02/rollout-3.jsonl", *grandchild)
    append_rows(home / "archived_sessions/rollout-4.jsonl", header("other"), total(1000, 1000))
    write(home / "archived_sessions/rollout-5.jsonl.zst", "no archive")
    assert imported(main) == (130, 0)
    assert imported(*LogFiles(FORMAT).usual_places(Context.of_process())) == (1130, 0)


@pytest.mark.parametrize("ending", [lambda frame: frame[:-9], lambda frame: b"rubbish" + frame])
def test_a_damaged_archive_gives_what_it_can_and_says_so(ending):
    good = append_rows("a.jsonl", header("t"), response("r1", 100)).read_bytes()
    lost = append_rows("b.jsonl", response("r2", 50)).read_bytes()
    archive = write("c.jsonl.zst", zstd.compress(good) + ending(zstd.compress(lost)))
    result = forge("budget import codex --change c", archive)
    assert (result.code, totals().tokens) == (0, 100)
    assert "1 damaged line (line 3)" in result.err


def test_a_log_that_is_compressed_and_unpacked_between_hooks_counts_once():
    session = CodexSession(start=False)
    session.log(header(session.id), response("before", 1000, OLD))
    content, archive = session.path.read_bytes(), compress(session.path)
    session.hook("UserPromptSubmit")
    archive.unlink()
    write(session.path, content)
    session.log(call("c"), response("m", 100))
    session.tool(tool_use_id="c")
    session.log(output("c"), response("m", 200))
    compress(session.path)
    session.hook("Stop")
    assert totals("default").only("tokens", "tool_calls") == (300, 1)
    assert imported(archive) == (1300, 1)


FILLER = [json.dumps({"type": "other", "text": "x" * 100_000}) + "\n"] * 30


def test_codex_keeps_its_context_when_a_long_history_is_skipped(monkeypatch):
    parsed = []
    monkeypatch.setattr(
        "forge.hosts.logs.parse_json", lambda line: parsed.append(line) or json.loads(line)
    )
    session = CodexSession(start=False)
    session.log(header("child", forked_from_id="p"), header("root"), turn(1, "gpt-5"))
    session.log(total(100, 100), *FILLER, turn(2), total(9000, 500), *FILLER, "{\n")
    assert session.hook("UserPromptSubmit") == {}
    damaged_at = session.path.stat().st_size
    session.log("{\n", total(9000, 500), total(9200, 200))
    assert f"1 damaged line, from byte {damaged_at}." in session.hook("Stop")["systemMessage"]
    (record,) = (event for event in events() if "key" in event)
    assert (record["tokens"], record["model"], record["key"][:5]) == (200, "gpt-5.5", "root:")
    assert len(parsed) < len(FILLER)


def test_gemini_keeps_its_session_when_a_long_history_is_skipped():
    session = GeminiSession(start=False)
    session.log({"sessionId": session.id}, gemini_row("old", 1000, OLD), *FILLER)
    session.hook("BeforeAgent")
    session.log(gemini_row("new", 100))
    session.hook("AfterAgent")
    (record,) = (event for event in events() if "key" in event)
    assert (record["tokens"], record["session"]) == (100, session.id)


@pytest.mark.parametrize("padding", [0, 30], ids=["shorter", "longer"])
@pytest.mark.parametrize(
    ("kind", "spend"),
    [
        (ClaudeSession, lambda name, n, at: claude_row(name, n, row={"timestamp": at})),
        (CodexSession, response),
        (GeminiSession, gemini_row),
    ],
)
def test_a_log_from_before_forge_may_shrink_and_grow(kind, spend, padding):
    session = kind(start=False)
    session.log(*(spend(f"old{n}", 1000, OLD) for n in range(9)))
    session.hook(session.prompt_event)
    session.path.write_text("")
    session.log(*FILLER[:padding], spend("old8", 1000, OLD), spend("a", 100, now()))
    session.tool()
    session.log(*(spend(f"new{n}", 10, now()) for n in range(20)))
    session.tool()
    assert totals("default").tokens == 300


@pytest.mark.parametrize("name", ["Bash:0", RANDOM_ID])
@pytest.mark.parametrize("host", ["codex", "gemini"])
def test_a_real_session_behind_a_gateway_is_imported_whole(drive, host, name):
    run = drive(host, install=None, turns=3, tool_id=name, message_id=name)
    logs = Path.home() / {"codex": ".codex/sessions", "gemini": ".gemini/tmp"}[host]
    for _ in range(2):
        assert imported(logs, host=host) == (run.tokens, 3)


SCRIPT = "for (const cmd of ['false', 'true']) await tools.exec_command({cmd, login: false});"


@pytest.mark.parametrize(
    ("scenario", "failed"),
    [
        ({"suffix": "; false"}, [True, True]),
        ({"suffix": "; false", "model": "gpt-6.2-sol"}, [True, True]),
        ({"script": SCRIPT, "model": "gpt-6.2-sol"}, [True, False, True, False]),
    ],
)
def test_the_real_codex_logs_each_exit_code_under_its_hooks_key(drive, scenario, failed):
    drive("codex", turns=2, **scenario)
    (log,) = (Path.home() / ".codex/sessions").rglob("*.jsonl")
    ends = [(item.key, item.failed) for _, item in LogReader(FORMAT, log).read() if item.ended]
    keys = [event["key"] for event in events() if "tool" in event]
    assert ends == list(zip(keys, failed, strict=True))
