"""A gateway that gives one random-looking id to the responses or calls of several sessions."""

import shutil

import pytest

from forge.core import clock
from tests.support import configure, events, forge, totals
from tests.support.agents import ClaudeSession, CodexSession, append_rows, claude_row

ID = "msg_01XFDUDYJgAACzvnptvVoYEL"


def response(host, session, at=None, output=0, **more):
    """Return the rows of a response with 100,000 tokens of input."""
    stamp = {"timestamp": at or clock.stamp(clock.now())}
    if host == "claude":
        row = {"sessionId": session, "uuid": f"{session}{output}", **stamp, **more}
        return [claude_row(ID, 100_000, row=row, output_tokens=output)]
    record = {"response_id": ID, "usage": {"input_tokens": 100_000}}
    header = {"type": "session_meta", "payload": {"id": session}}
    return [header, {"type": "token_usage_record", "payload": record, **stamp}]


def at(second):
    return f"2026-01-01T10:00:0{second}Z"


@pytest.mark.parametrize("host", ["claude", "codex"])
@pytest.mark.parametrize("first", ["", "a", "cb", "bca"])
def test_each_sessions_response_counts_once_in_any_order(host, first):
    for second, name in enumerate("abc"):
        append_rows(f"logs/{name}.jsonl", *response(host, name, at(second)))
    for path in [*(f"logs/{name}.jsonl" for name in first), "logs", "logs"]:
        forge(f"budget import {host} --change c", path)
    assert totals().only("tokens", "records") == (300_000, 3)


@pytest.mark.parametrize("kind", [ClaudeSession, CodexSession])
def test_hooks_count_each_and_an_import_adds_nothing(either_store, kind):
    configure("")
    for session in [kind() for _ in range(3)]:
        session.log(*response(kind.host, session.id))
        session.hook("Stop")
    forge(f"budget import {kind.host} --change default", session.path.parent)
    assert totals("default").only("tokens", "records") == (300_000, 3)


@pytest.mark.parametrize("kind", [ClaudeSession, CodexSession])
def test_each_sessions_first_tool_call_counts_once(either_store, kind):
    configure("")
    for session in [kind() for _ in range(3)]:
        for _scope in ("user", "project"):
            session.hook("PreToolUse", tool_name="Read", tool_input={}, tool_use_id=ID)
    assert totals("default").tool_calls == 3


def test_each_may_grow_and_the_index_may_be_lost():
    configure("")
    for session in (ClaudeSession(), ClaudeSession()):
        for output in (1, 50):
            session.log(*response("claude", session.id, output=output))
            session.hook("Stop")
    shutil.move(".forge/index.sqlite", "lost")
    forge("budget import claude --change default", session.path.parent)
    assert totals("default").tokens == 200_100
    assert len({event["key"] for event in events("record")}) == 2


@pytest.mark.parametrize(
    ("second", "fields", "copy_fields"),
    [
        (0, {}, {}),
        (1, {}, {"forkedFrom": {"sessionId": "a"}}),
        (1, {"requestId": "req_011CTkmJ8xQzWv5HrNd2LpYa"}, {}),
    ],
)
def test_a_forks_copy_is_still_the_same_response(second, fields, copy_fields):
    append_rows("logs/a.jsonl", *response("claude", "a", at(0), **fields))
    append_rows("logs/b.jsonl", *response("claude", "b", at(second), **fields, **copy_fields))
    for path in ("logs", "logs/b.jsonl"):
        forge("budget import claude --change c", path)
    assert totals().tokens == 100_000
