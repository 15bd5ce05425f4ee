"""Usage that a subscription covers is judged by the plan's percent, and only with evidence."""

import json
import os
from datetime import timedelta
from pathlib import Path

import pytest

from forge.core import clock
from tests.support import check, configure, configure_personal, events, forge, record, write
from tests.support.agents import DOLLAR_PRICES, ClaudeSession, CodexSession, is_refused


@pytest.fixture
def subscriber(monkeypatch):
    """Returns a function that starts a session of Claude Code whose mod reports a plan."""

    def start(policy, percent=10):
        configure(DOLLAR_PRICES + policy)
        session, now = ClaudeSession(), clock.now()

        def report(percent, weekly=1, kind="five_hour"):
            limits = [
                {"kind": name, "percentUsed": used, "resetsAt": (now + left).isoformat()}
                for name, used, left in (
                    (kind, percent, timedelta(hours=2)),
                    ("seven_day", weekly, timedelta(days=3)),
                )
                if used is not None
            ]
            said = {"session": session.id, "limits": limits}
            monkeypatch.setenv("FORGE_PLAN_USAGE", json.dumps(said))

        session.report = report
        report(percent)
        return session

    return start


def passes(session, usd, **more):
    session.respond(usd, **more)
    return not is_refused(session.tool(agent_id=more.get("agent")))


@pytest.mark.parametrize(
    "table",
    [
        "session",
        "daily",
        "weekly",
        "monthly",
        'rolling."1h"',
        'actors."*".daily',
        'models."*".daily',
    ],
)
def test_plan_usage_is_left_out_of_dollar_ceilings(either_store, subscriber, table):
    session = subscriber(f"[plan]\n[{table}]\nmax_usd = 5")
    assert passes(session, 100)
    session.report(100)
    assert [passes(session, 5), passes(session, 1)] == [True, False]
    spent = [each.get("billing") for each in events("budget.record") if each["usd"]]
    assert spent == ["plan", None, None]
    rows = forge("report --by billing --json").json
    assert [(x["billing"], x["usd"], x["plan_usd"]) for x in rows] == [
        ("plan", 100, 100),
        (None, 6, 0),
    ]


@pytest.mark.parametrize(
    "ceiling",
    ["[budget]\nmax_usd = 5", "[subagent]\nmax_usd = 5", "[daily]\nmax_tokens = 5000"],
)
def test_ceilings_on_the_work_count_it(subscriber, ceiling):
    session = subscriber(f"[plan]\n{ceiling}")
    assert [passes(session, 5, agent="a"), passes(session, 1, agent="a")] == [True, False]


def test_without_the_table_the_stop_says_how_to_add_it(subscriber):
    session = subscriber("[daily]\nmax_usd = 5")
    session.respond(6)
    assert "add [plan] to forge.toml" in session.tool()["stopReason"]
    configure("[plan]")
    assert passes(session, 1)


def test_each_budget_decides_for_itself(subscriber):
    configure_personal(f"{DOLLAR_PRICES}[daily]\nmax_usd = 5")
    session = subscriber("[plan]\n[daily]\nmax_usd = 1")
    session.respond(6)
    stop = session.tool()["stopReason"]
    assert "add [plan] to your personal policy" in stop
    assert "other ceiling" not in stop


@pytest.mark.parametrize(
    "doubt", ["no variable", "another session", "damaged", "a gateway", "a week used up", "fast"]
)
def test_in_doubt_usage_is_paid(subscriber, monkeypatch, doubt):
    session = subscriber("[plan]\n[daily]\nmax_usd = 5")
    assert passes(session, 9)
    variable = "FORGE_PLAN_USAGE"
    {
        "no variable": lambda: monkeypatch.delenv(variable),
        "another session": lambda: monkeypatch.setenv(
            variable, os.environ[variable].replace(session.id, "parent")
        ),
        "damaged": lambda: monkeypatch.setenv(variable, '{"limits": [7]'),
        "a gateway": lambda: session.report(5, weekly=None, kind="spend_limit"),
        "a week used up": lambda: session.report(5, weekly=99.5),
        "fast": lambda: None,
    }[doubt]()
    assert not passes(session, 6, **({"speed": "fast"} if doubt == "fast" else {}))


def test_paid_dollars_stop_a_plan_session_only_at_zero(subscriber):
    session = subscriber("[plan]\n[daily]\nmax_usd = 5")
    assert (record("--usd 6").code, passes(session, 1)) == (1, True)
    write("forge.toml", f"{DOLLAR_PRICES}[plan]\n[daily]\nmax_usd = 0")
    assert not passes(session, 1)


def test_a_percent_stops_only_sessions_on_the_plan_until_it_resets(
    either_store, subscriber, set_clock
):
    set_clock("2027-01-15T12:00Z")
    session = subscriber('[plan]\nmax_percent = 80\n[plan."1w"]\nmax_percent = 90')
    session.report(80, weekly=90)
    assert passes(session, 1)
    session.report(80.1)
    session.respond(1)
    stop = session.tool()["stopReason"]
    assert "81% of 80%" in stop
    assert "until 2027-01-15 14:00 UTC, when the window resets" in stop
    assert (passes(ClaudeSession(), 1), check().code) == (True, 0)
    assert [(x["scope"], x["window"]) for x in events("budget.exceeded")] == [("plan", "5h")]
    hours, _ = forge("status --json").json["plans"]
    assert (hours["window"], hours["spent"], hours["status"]) == ("5h", 81, "exceeded")
    assert "plan 5h 81%/80%" in forge("statusline", stdin=session.payload("").encode()).out
    set_clock("2027-01-15T14:01Z")
    assert passes(session, 1)


def test_a_grant_gives_more_percent(either_store, subscriber):
    session = subscriber("[plan]\nmax_percent = 80", 85)
    assert not passes(session, 1)
    assert forge("grant --percent 5").code == 0
    assert [session.report(each) or passes(session, 1) for each in (90, 91)] == [True, False]


def test_at_a_hundred_only_the_person_is_warned(subscriber):
    session = subscriber("[budget]\nwarn_at = 0.8\n[plan]", 85)
    for percent, words in ((85, "85% of 100%"), (100, "counts as paid dollars")):
        session.report(percent)
        session.respond(1)
        reply = session.tool()
        assert (list(reply), words in reply["systemMessage"]) == (["systemMessage"], True)


def test_a_window_that_the_plan_lacks_is_named(subscriber):
    session = subscriber('[plan."6h"]\nmax_percent = 1')
    assert '[plan."6h"] in forge.toml limits nothing' in session.tool()["systemMessage"]


def test_status_shows_plan_usage_apart_and_a_void_takes_it_back(either_store, subscriber):
    session = subscriber("[plan]\n[daily]\nmax_usd = 50")
    passes(session, 100)
    record("--usd 7")
    shown = " ".join(forge("status").out.split())
    assert "$7.00 of $50.00" in shown
    assert "A subscription covered a further $100.00" in shown
    forge("budget void --reason r --event", events("budget.record")[0]["id"])
    day = forge("status --json").json["daily"]
    assert (day["usd"], day["plan_usd"], day["ceilings"][0]["spent"]) == (7, 0, 7)


def codex_session(percent, **header):
    session = CodexSession()
    meta = {"id": session.id, "model_provider": "openai", "creator_account_id": "a"} | header
    session.log({"type": "session_meta", "payload": meta | {"cli_version": "0.177.3"}})
    window = {"used_percent": percent, "window_minutes": 300, "resets_at": 2**32}
    count = {"type": "token_count", "rate_limits": percent and {"primary": window}}
    session.log({"type": "event_msg", "timestamp": "2027", "payload": count})
    return session


def codex_billing(session):
    usage = {"response_id": os.urandom(12).hex(), "model": "gpt-5.5", "usage": {"input_tokens": 9}}
    session.log({"type": "token_usage_record", "payload": usage})
    session.hook("Stop")
    return events("budget.record")[-1].get("billing")


@pytest.mark.parametrize(
    ("percent", "header", "billing"),
    [
        (40.0, {}, "plan"),
        (100.0, {}, None),
        (None, {}, None),
        ("many", {}, None),
        (40.0, {"creator_account_id": None}, None),
        (40.0, {"model_provider": "relay"}, None),
    ],
)
def test_codex_is_on_a_plan_only_with_a_login_and_its_limits(percent, header, billing):
    configure("[plan]")
    assert codex_billing(codex_session(percent, **header)) == billing


@pytest.mark.parametrize(
    ("login", "billing"), [("Logged in using ChatGPT", "plan"), ("API key configured", None)]
)
def test_a_resumed_codex_session_is_asked_for_its_login(monkeypatch, login, billing):
    configure("[plan]")
    write(Path.home() / "codex", f"#!/bin/sh\necho {login} >&2").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.home()), prepend=os.pathsep)
    session = codex_session(40.0)
    session.hook("SessionStart", source="resume")
    assert codex_billing(session) == billing


def test_the_projects_starter_is_no_tighter_than_the_personal_one():
    forge("init")
    forge("init --global --no-hooks")
    ceilings = check("--session s --json").json["ceilings"]
    own, personal = (
        [(x["scope"], x["key"], x["limit"]) for x in ceilings if ("budget" in x) == is_personal]
        for is_personal in (False, True)
    )
    assert own == personal != []


@pytest.mark.parametrize(
    ("policy", "percent", "flags", "waits"),
    [
        ("[plan]\nmax_percent = 80", 81, "", True),
        ("[plan]", 100, "", True),
        ("[plan]", 60, "--max-plan-percent 50", True),
        ("[plan]", 60, "--max-plan-percent +5", False),
    ],
)
def test_a_run_waits_until_a_plan_has_room(
    subscriber, set_clock, monkeypatch, policy, percent, flags, waits
):
    set_clock("2027-01-15T12:00Z")
    passes(subscriber(policy, percent), 1)
    monkeypatch.setattr("forge.run.supervisor.time.sleep", lambda _: set_clock("2027-01-15T14:01Z"))
    done = forge(f"budget run --wait {flags} -- true")
    assert (done.code, "until 2027-01-15 14:00 UTC" in done.err) == (0, waits)


def test_the_doctor_says_whose_percent_is_known():
    configure("[plan]\nmax_percent = 80")
    said = forge("doctor").out
    assert ("known for Claude Code and Codex" in said, "plan percent 80" in said) == (True, True)
