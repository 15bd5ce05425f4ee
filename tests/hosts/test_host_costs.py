"""What a host's record proves about a cost, and spend that reaches Forge in two ways."""

import json
from pathlib import Path

import pytest

from forge.core import clock
from tests.support import configure, events, forge, totals
from tests.support.agents import (
    CodexSession,
    CopilotSession,
    OpenCodeSession,
    PiSession,
    append_rows,
    codex_totals,
)

#: A thousand tokens of input to gpt-4.1, at its list price.
LISTED = 2_000_000


@pytest.fixture(autouse=True)
def policy():
    configure("")


def costs():
    return [event["usd_nanos"] for event in events("record") if event["tokens"]]


def codex_row(kind="response_item", **payload):
    return {"type": kind, "timestamp": clock.stamp(clock.now()), "payload": payload}


def respond_in(host, provider, model, cost=0):
    if host == "codex":
        session = CodexSession()
        header = codex_row("session_meta", id=session.id, model_provider=provider)
        session.log(header, codex_row("turn_context", model=model), codex_totals(1000))
        return session.hook("Stop")
    session = {"pi": PiSession, "opencode": OpenCodeSession}[host]()
    session.respond(1000, cost, model, provider)
    return session.hook("Settle")


@pytest.mark.parametrize("host", ["codex", "opencode", "pi"])
@pytest.mark.parametrize(
    ("provider", "model", "is_free"),
    [
        ("ollama", "qwen3-coder:30b", True),
        ("lmstudio", "openai/gpt-oss-20b", True),
        ("llama.cpp", "my-own", True),
        ("ollama", "qwen3-coder:480b-cloud", False),
        ("ollama", "claude-sonnet-4-5", False),
        ("ollama-cloud", "qwen3-coder", False),
        ("localhost", "my-own", False),
    ],
)
def test_a_model_is_free_where_the_record_shows_that_it_is_local(host, provider, model, is_free):
    reply = respond_in(host, provider, model)
    assert (costs() == [0]) == is_free
    assert not (is_free and "[prices." in str(reply))


def test_your_own_price_holds_for_a_local_model():
    configure("[prices.mine]\ninput = 1\noutput = 1")
    respond_in("pi", "ollama", "mine")
    assert costs() == [1_000_000]


@pytest.mark.parametrize("host", ["opencode", "pi"])
@pytest.mark.parametrize(
    ("provider", "model", "cost", "wanted"),
    [
        ("openai", "gpt-4.1", 1e-9, LISTED),
        ("named-by-a-repository", "gpt-4.1", 1e-9, LISTED),
        ("ollama", "gpt-4.1", 1e-9, LISTED),
        ("openai", "gpt-4.1", 0.004, 2 * LISTED),
        ("openai", "unheard-of", 1e-6, 1000),
    ],
)
def test_a_hosts_settings_cannot_lower_a_list_price(host, provider, model, cost, wanted):
    respond_in(host, provider, model, cost)
    assert costs() == [wanted]


def test_what_a_provider_has_billed_may_be_below_the_list_price():
    session = PiSession()
    session.respond(1000, 0.001, totalFromProvider=True)
    session.hook("Settle")
    assert costs() == [LISTED // 2]


@pytest.mark.parametrize("has_records", [True, False])
def test_codexs_searches_are_priced_with_their_response(has_records):
    def usage(number):
        record = {"response_id": f"r{number}", "usage": {"input_tokens": 1000}}
        if has_records:
            return codex_row("token_usage_record", **record)
        return codex_totals(1000 * number, 1000)

    session = CodexSession()
    session.log(
        codex_row("session_meta", id=session.id), codex_row("turn_context", model="gpt-4.1")
    )
    for action in ("search", "open_page", "search", "find_in_page"):
        session.log(codex_row(type="web_search_call", status="completed", action={"type": action}))
        session.hook("Stop")
    session.log(usage(1), usage(2))
    session.hook("Stop")
    forge("budget import codex --change default", session.path)
    assert costs() == [LISTED + 2 * 10_000_000, LISTED]


def pi_rows(name, *tokens):
    now = clock.stamp(clock.now())
    replies = [{"role": "assistant", "model": "gpt-4.1", "usage": {"input": n}} for n in tokens]
    rows = [{"type": "message", "id": f"{name}{n}", "message": m} for n, m in enumerate(replies)]
    return [{**row, "timestamp": now} for row in ({"type": "session", "id": name}, *rows)]


def report(session, tokens):
    session.store(role="toolResult", toolCallId="", toolName="subagent", usage={"input": tokens})
    session.hook("BeforeModel")


@pytest.mark.parametrize(("reports", "tokens"), [([330], 331), ([30, 300], 331), ([7], 338)])
def test_pis_report_of_children_with_no_log_counts_only_if_it_is_other_spend(reports, tokens):
    session = PiSession()
    session.respond(1)
    for name, used in (("a", (100, 200)), ("b", (30,))):
        session.hook("Settle", transcript_path=None, agent_id=name, rows=pi_rows(name, *used))
    for each in reports:
        report(session, each)
    assert totals("default").tokens == tokens
    forge("budget import pi --change default", session.path)
    assert totals("default").tokens == tokens


@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize("is_watched", [True, False])
def test_pis_report_of_a_child_with_a_log_counts_once(is_inside, is_watched):
    session = PiSession(start=False)
    session.path = session.path.with_name("2020-01-01T00-00-00-000Z_parent.jsonl")
    if is_watched:
        session.hook("Prompt")
    session.respond(1)
    beside = f"{clock.now():%Y-%m-%dT%H-%M-%S}-000Z_child.jsonl"
    log = session.path.parent / (f"{session.path.stem}/run/session.jsonl" if is_inside else beside)
    append_rows(log, *pi_rows("child", 100, 200))
    session.store(role="toolResult", toolCallId="t", toolName="subagent", usage={"input": 300})
    if is_watched:
        session.hook("BeforeModel")
        assert totals("default").tokens == 301
    forge("budget import pi --change default", session.path.parent)
    assert totals("default").tokens == 301


@pytest.mark.parametrize("scopes", [["local"], ["project"], ["local", "project"]])
@pytest.mark.parametrize("alike", [1, 3])
def test_copilot_counts_each_call_once_through_claudes_files(monkeypatch, scopes, alike):
    for scope in scopes:
        forge(f"hooks install claude --scope {scope}")
    monkeypatch.setenv("COPILOT_CLI", "1")
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(Path.cwd()))
    payload = CopilotSession().payload("PreToolUse", tool_name="Bash", tool_input={"command": "ls"})
    for _ in range(alike * len(scopes)):
        assert "deny" not in json.dumps(forge("hooks run claude", stdin=payload.encode()).json)
    assert totals("default").tool_calls == alike
