"""A stop is short, and its one command lets the agent spend exactly that much more."""

import json
import os
import random
import shlex
from pathlib import Path

import pytest

from tests.support import (
    check,
    configure,
    configure_personal,
    events,
    forge,
    printed_command,
    record,
    write,
)
from tests.support.agents import DOLLAR_PRICES, ClaudeSession, CodexSession, is_refused

STARTER = "[budget]\nwarn_at = 0.8\n[session]\nmax_usd = {}\n[daily]\nmax_usd = {}\n"


def reply_after(session, usd):
    session.respond(usd)
    return session.tool()


def room(flags=""):
    ceilings = check(f"{flags} --json").json["ceilings"]
    return min(each["limit"] - each["spent"] for each in ceilings)


def test_one_grant_raises_all_that_would_stop_the_agent_sooner(either_store):
    configure(DOLLAR_PRICES + STARTER.format(20, 1000) + '[rolling."1h"]\nmax_usd = 30')
    configure_personal(DOLLAR_PRICES + STARTER.format(21, 50))
    session = ClaudeSession()
    stop = reply_after(session, 22)["stopReason"]
    assert stop.splitlines() == [
        f"BUDGET EXCEEDED — session {session.id[:13]}: $22.00 of $20.00, "
        "set by [session] in forge.toml",
        "The agent must stop. It has crossed 1 other ceiling too.",
        "To allow more, a person runs (here, after !): forge grant --usd 5",
    ]
    granted = forge("grant --usd 30 --json").json["grants"]
    assert [each["scope"] for each in granted] == ["session", "rolling", "session", "daily"]
    assert not is_refused(reply_after(session, 30))
    assert is_refused(reply_after(session, 0.001))


def test_the_model_wraps_up_only_when_the_grant_runs_low():
    configure(DOLLAR_PRICES + STARTER.format(20, 40))
    session = ClaudeSession()
    assert is_refused(reply_after(session, 30))
    forge("grant --usd 10")
    replies = [reply_after(session, usd) for usd in (1, 6, 1)]
    assert ["wrap up" in json.dumps(each) for each in replies] == [False, False, True]


def test_the_stop_names_the_ceiling_that_lasts_longest(set_clock):
    set_clock("2027-01-15T12:00Z")
    configure("".join(f"[{each}]\nmax_tool_calls = 0\n" for each in ("daily", "monthly")))
    configure('[rolling."5m"]\nmax_tool_calls = 0')
    reason = CodexSession().tool()["hookSpecificOutput"]["permissionDecisionReason"]
    assert ("this month" in reason, "2 other ceilings" in reason) == (True, True)
    assert "!" not in reason


@pytest.mark.parametrize("seed", range(12))
def test_any_stop_fits_and_its_command_works(monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setenv("FORGE_CHANGE", rng.choice(["c", "é\n$(x) " * 40]))
    monkeypatch.setenv("FORGE_ACTOR", rng.choice(["ann", "a" * 200]))
    tables = ["session", "daily", "weekly", 'rolling."31d"', f'models."{"*" * 150}".monthly']
    for write_policy, more in (
        (configure, ["budget", 'actors."*".daily']),
        (configure_personal, []),
    ):
        write_policy(DOLLAR_PRICES)
        for table in rng.sample(tables + more, rng.randint(1, 4)):
            keys = rng.sample(
                ["max_usd = 99999.999999999", "max_tokens = 99999999"], rng.randint(1, 2)
            )
            write_policy("\n".join([f"[{table}]", *keys]))
    session = ClaudeSession()
    stop = reply_after(session, 100_000)["stopReason"]
    assert (len(stop) <= 400, len(stop.splitlines()) <= 4) == (True, True), stop
    assert forge("", *shlex.split(printed_command(stop, "forge grant"))[1:]).code == 0
    assert not is_refused(session.tool())


@pytest.mark.parametrize(
    ("policy", "variables", "way_on"),
    [
        ("[hard]\nmax_usd = 2", {}, "raise max_usd under [hard]"),
        ("[budget]\nmax_usd = 2.9\n[hard]\nmax_usd = 3.5", {}, "forge grant --usd 0.50"),
        ("", {"FORGE_MAX_USD": "1"}, "with a higher FORGE_MAX_USD"),
    ],
)
def test_a_stop_offers_no_grant_that_would_be_refused(monkeypatch, policy, variables, way_on):
    configure(DOLLAR_PRICES + policy)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert way_on in reply_after(ClaudeSession(), 3)["stopReason"]


def test_a_grant_names_what_it_may_not_raise():
    configure("[hard]\nmax_usd = 12\n[daily]\nmax_usd = 10")
    record("--usd 11")
    granted = forge("grant --change c --usd 5")
    assert (granted.code, "[hard]" in granted.err) == (0, True)
    assert [each["scope"] for each in events("budget.grant")] == ["daily"]


def test_it_is_for_the_session_that_was_stopped_in_this_folder(project, monkeypatch):
    configure_personal(f"{DOLLAR_PRICES}[session]\nmax_usd = 1")
    here = ClaudeSession()
    assert is_refused(reply_after(here, 2))
    assert not is_refused(reply_after(ClaudeSession(), 0.5))
    monkeypatch.chdir(write("../other/file", "").parent)
    elsewhere = ClaudeSession()
    assert is_refused(reply_after(elsewhere, 2))
    monkeypatch.chdir(project)
    assert forge("grant --usd 1").code == 0
    assert [is_refused(each.tool()) for each in (here, elsewhere)] == [False, True]


@pytest.mark.parametrize("table", ["budget", "session", "daily", 'rolling."1h"'])
def test_a_void_gives_no_extra_room(either_store, table):
    configure(f"[{table}]\nmax_usd = 10")
    for usd in (9, 400):
        record(f"--usd {usd} --session s")
    forge("grant --change c --usd 5")
    record("--usd 2 --session s")
    wrong, later = (each["id"] for each in events("budget.record")[1:])
    assert room("--session s") == 3
    forge("budget void --reason typo --event", wrong)
    assert room("--session s") == 10 + 5 - 11
    forge("budget void --reason typo --event", later)
    assert room("--session s") == 10 + 5 - 9


def test_spend_that_leaves_a_window_gives_no_extra_room(either_store, set_clock):
    configure('[rolling."1h"]\nmax_usd = 10')
    for minute, usd in (("00", 50), ("30", 12)):
        set_clock(f"2027-01-15T12:{minute}Z")
        record(f"--usd {usd}")
    set_clock("2027-01-15T12:45Z")
    forge("grant --usd 5")
    rooms = []
    for moment in ("12:59", "13:02", "13:32", "13:47"):
        set_clock(f"2027-01-15T{moment}Z")
        rooms.append(room())
    assert rooms == [5, 5, 15, 10]


def test_a_grant_under_a_clock_that_was_ahead_raises_no_earlier_day(either_store, set_clock):
    configure("[daily]\nmax_usd = 10")
    set_clock("2027-01-25T12:00Z")
    forge("grant --usd 500 --scope daily")
    set_clock("2027-01-15T12:00Z")
    assert room() == 10


def test_a_pause_suspends_the_personal_budget_and_still_counts(set_clock):
    set_clock("2027-01-15T12:00Z")
    configure_personal("[daily]\nmax_tool_calls = 1\n[breaker]\nmax_repeats = 2")
    configure("[budget]\nmax_tool_calls = 6")
    session = ClaudeSession()
    assert "until 2027-01-15 13:00 UTC" in forge("pause 1h").out
    assert [is_refused(session.tool()) for _ in range(7)] == [False] * 6 + [True]
    assert "paused until 2027-01-15 13:00" in forge("status").out
    assert "PAUSED until 13:00" in forge("statusline").out
    assert forge("status --json").json["personal"]["daily"]["tool_calls"] == 7
    set_clock("2027-01-15T13:00:01Z")
    assert check("--global").code == 1
    forge("pause 1d")
    assert [check("--global").code, forge("pause --end").code, check("--global").code] == [0, 0, 1]
    assert "not paused" in forge("pause --end").out
    assert forge("timeline --global --event budget.pause").out.count("budget.pause") == 3


@pytest.mark.parametrize("length", ["25h", "2d", "0m", "soon", "60"])
def test_a_pause_lasts_a_day_at_most(length):
    configure_personal("[daily]\nmax_usd = 1")
    refused = forge("pause", length)
    assert (refused.code, length in refused.err) == (2, True)


@pytest.mark.parametrize(
    "command", ["forge grant --usd 5", "forge pause 1h", "forge-budget pause 1d --reason x"]
)
def test_an_agent_may_not_grant_or_pause(command):
    configure("[daily]\nmax_usd = 1")
    assert is_refused(ClaudeSession().tool(command))


@pytest.mark.parametrize(
    "line",
    [
        "grant --usd 5",
        "status",
        "report",
        "pause 1h",
        "timeline",
        "budget reset --change c",
        "budget close --change c",
        "budget void --event 1 --reason r",
        "budget check --change c",
        "policy show",
        "policy set --change c",
    ],
)
def test_a_command_that_changes_nothing_creates_nothing(line):
    forge(line)
    assert (os.listdir(), os.listdir(Path.home())) == ([], [])


@pytest.mark.parametrize("where", ["", "--global"])
def test_a_shared_ceiling_is_set_in_place(where):
    forge("init --global --no-hooks" if where else "init")
    path = Path.home() / ".config/forge-budget/forge.toml" if where else Path("forge.toml")
    before = path.read_text()
    assert forge(f"policy set {where} --scope Daily --max-usd 200 --reason busy").code == 0
    assert path.read_text() == before.replace("max_usd = 100\n", "max_usd = 200.00\n")
    for flags in (
        "weekly --max-tokens 2M",
        "5h --max-usd 9",
        "1h --unset max_usd",
        "plan --max-percent 80",
        "subagent --max-count 5",
    ):
        assert forge(f"policy set {where} --scope {flags}").code == 0
    shown = forge(f"policy show {where} --change c --json").json
    assert (shown["weekly"]["max_tokens"]["value"], shown["rolling"]["1h"]) == (2_000_000, {})
    assert shown["rolling"]["5h"]["max_usd"]["value"] == 9
    assert shown["plan"]["max_percent"]["value"] == 80
    assert shown["subagent"]["max_count"]["value"] == 5
    logged = forge(f"timeline {where} --json").out.splitlines()[0]
    assert json.loads(logged).items() >= {"table": "daily", "reason": "busy"}.items()


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--global --max-usd 1", "--scope daily"),
        ("--scope hourly --max-usd 1", "hourly"),
        ("--scope 90d --max-usd 1", "90d"),
        ("--scope daily --max-percent 1", "max_percent"),
        ("--scope daily --max-usd +5", "write --max-usd 15.00"),
        ("--scope daily --max-usd 1 --change c", "--change"),
    ],
)
def test_a_bad_edit_changes_nothing(flags, named):
    policy = write("forge.toml", "[daily]\nmax_usd = 10\n")
    refused = forge(f"policy set {flags}")
    assert (refused.code, named in refused.err) == (2, True), refused.err
    assert (os.listdir(), policy.read_text()) == (["forge.toml"], "[daily]\nmax_usd = 10\n")
