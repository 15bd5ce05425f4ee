"""Sessions that a host logged and no hook saw."""

import json
import os
import shutil
import time
from datetime import timedelta
from pathlib import Path

import pytest

from forge.core import clock
from tests.support import (
    configure,
    configure_personal,
    events,
    forge,
    run_git,
    snapshot,
    totals,
    write,
)
from tests.support.agents import (
    ClaudeSession,
    CopilotSession,
    OpenCodeSession,
    append_rows,
    claude_row,
)

CEILING = "[daily]\nmax_usd = 100"


class Claude(ClaudeSession):
    """A session whose log is where Claude Code keeps it. It fires no hook unless it is told to."""

    def __init__(self, folder=".", tokens=100, **row):
        super().__init__(start=False)
        self.cwd = os.path.abspath(folder)
        self.path = Path.home() / ".claude/projects/shop" / f"{self.id}.jsonl"
        self.log({"type": "user", "sessionId": self.id, "cwd": self.cwd})
        if tokens:
            self.respond(tokens, **row)

    def row(self, tokens, **row):
        name, row = os.urandom(12).hex(), {"sessionId": self.id, "cwd": self.cwd, **row}
        return claude_row(f"msg_{name}", tokens, [f"toolu_{name}"], row=row)

    def respond(self, tokens, **row):
        self.log(self.row(tokens, **row))

    def start(self):
        return self.hook("SessionStart").get("systemMessage", "")


def watched(folder="."):
    """Run a session with its hooks, and return what the first one told the person."""
    session = Claude(folder, tokens=0)
    told = session.start()
    session.respond(1)
    session.hook("Stop")
    return told


def tick():
    time.sleep(0.02)  # File times are coarser than the clock.


def connect(flags=""):
    assert forge(f"hooks install claude {flags}").code == 0


def findings(*levels):
    levels = levels or ("warning", "failure")
    found = forge("doctor --json").json
    return [f["text"] for f in found if f["level"] in levels and " session" in f["text"]]


def personal_tokens():
    return sum(row["tokens"] for row in forge("budget report --global --by project --json").json)


@pytest.fixture
def connected(repository):
    configure(CEILING)
    connect()


def test_the_doctor_fails_until_a_session_is_watched_and_the_spend_counts_once(connected):
    Claude()
    for _ in range(2):
        doctor = forge("doctor")
        assert (doctor.code, "ran unwatched" in doctor.out, "--bare" in doctor.out) == (
            2,
            True,
            True,
        )
        assert totals("main").only("tokens", "tool_calls") == (100, 1)
    assert "ran unwatched" in watched()
    assert (forge("doctor").code, findings(), watched()) == (0, [], "")
    assert "ran unwatched" in findings("ok")[0]
    assert totals("main").tokens == 102


def test_the_next_hook_tells_once_and_counts(connected, hooks_either_way):
    Claude(), Claude()
    session = Claude(tokens=0)
    assert "and so did 1 earlier session" in session.start()
    assert totals("main").tokens == 200
    assert (session.start(), watched()) == ("", "")


def test_a_warm_hook_does_not_look(connected):
    (session := Claude(tokens=0)).start()
    Claude()
    assert (session.tool(), totals("main").tokens) == ({}, 0)


def test_status_says_so_and_shows_the_spend(connected):
    Claude()
    status = forge("budget status --json")
    assert (status.code, "ran unwatched" in status.err) == (0, True)
    assert totals("main").tokens == 100
    watched()
    assert "unwatched" not in forge("budget status").err


def test_a_session_that_goes_on_is_counted_further_with_its_subagents(connected):
    session = Claude()
    findings()
    session.log_subagent(session.row(20, agentId="a1"))
    findings()
    assert totals("main").tokens == 120


@pytest.mark.parametrize("content", [None, "{", "[1, 2, 3]", '[{}, {"claude": {"a": []}}, [[]]]'])
def test_a_lost_or_damaged_memory_doubles_nothing(connected, content):
    Claude(), findings()
    memory = Path.home() / ".local/state/forge-budget/unwatched.json"
    write(memory, content) if content else memory.unlink()
    assert (len(findings()), totals("main").tokens) == (1, 100)


def test_a_watched_session_is_known_without_its_state(connected):
    watched()
    shutil.rmtree(Path.home() / ".local/state")
    assert findings("ok", "warning", "failure") == []


@pytest.mark.parametrize("last", [connect, lambda: configure(CEILING)])
def test_a_session_from_before_the_hooks_or_the_budget_is_left_alone(repository, last):
    configure(CEILING) if last is connect else connect("--scope user")
    session = Claude()
    tick()
    last()
    session.respond(5)
    session.log_subagent(session.row(5, agentId="a1"))
    assert (findings(), watched(), totals("main").tokens) == ([], "", 1)


def test_editing_the_hooks_or_the_policy_hides_nothing(connected):
    watched(), Claude(), tick()
    configure("# More.")
    Path(".claude/settings.local.json").touch()
    assert len(findings("failure")) == 1


def test_hooks_that_came_with_a_checkout_hold_from_then_on(repository, tmp_path, monkeypatch):
    configure(CEILING)
    connect("--scope project")
    run_git("add", "forge.toml", ".claude")
    run_git("commit", "-qm", "hooks")
    Claude(tmp_path / "clone"), tick()
    run_git("clone", "-q", ".", tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    assert findings() == []
    Claude(tokens=7)
    assert (len(findings()), totals("main").tokens) == (1, 7)


def test_folders_with_no_hooks_or_no_budget_are_left_alone(connected, tmp_path):
    (other := tmp_path / "other").mkdir()
    configure_personal(CEILING)
    Claude(other)
    assert (findings(), personal_tokens()) == ([], 0)
    (Path.home() / ".config/forge-budget/forge.toml").unlink()
    connect("--scope user")
    Claude(other)
    assert (findings(), os.listdir(other)) == ([], [])


def test_a_session_whose_first_hook_is_to_come_is_left_alone(connected):
    session = Claude(tokens=0)
    assert (findings(), watched()) == ([], "")
    session.respond(5)
    assert (session.start(), findings()) == ("", [])


def test_a_session_that_is_resumed_with_hooks_has_its_first_part_counted(connected, set_clock):
    session = Claude()
    set_clock(clock.stamp(clock.now() + timedelta(minutes=5)))
    assert "ran unwatched" in session.start()
    session.respond(5)
    session.hook("Stop")
    assert (findings(), totals("main").tokens) == ([], 105)


def test_a_late_fork_of_a_watched_session_is_not_accused(connected, set_clock):
    (parent := Claude(tokens=0)).start()
    parent.log(row := parent.row(50))
    parent.hook("Stop")
    set_clock(clock.stamp(clock.now() + timedelta(minutes=5)))
    (fork := Claude(tokens=0)).log(row | {"sessionId": fork.id})
    assert (fork.hook("SessionStart", source="fork"), totals("main").tokens) == ({}, 50)


def test_a_session_that_a_script_reports_is_not_counted_again(connected):
    forge(f"budget record --tokens 100 --session {Claude().id}")
    assert (findings(), totals("main").tokens) == ([], 100)


def test_another_projects_session_reaches_its_own_budget_only_from_there(
    connected, tmp_path, monkeypatch
):
    configure_personal(CEILING)
    connect("--scope user")
    write(other := tmp_path / "other/forge.toml", CEILING)
    Claude(other.parent)
    assert "ran unwatched" in watched()
    assert (personal_tokens(), totals("main").tokens) == (101, 1)
    assert os.listdir(other.parent) == ["forge.toml"]
    monkeypatch.chdir(other.parent)
    assert watched() == ""
    assert (personal_tokens(), totals("default").tokens) == (102, 101)


def test_the_cause_is_looked_for_in_the_sessions_folder(project, tmp_path):
    configure_personal(CEILING)
    connect("--scope user")
    settings = write(tmp_path / "clone/.claude/settings.json", '{"disableAllHooks": true}')
    Claude(tmp_path / "clone")
    assert f"{settings} sets disableAllHooks" in findings("failure")[0]
    shutil.rmtree(tmp_path / "clone")
    assert (len(findings("failure")), personal_tokens()) == (1, 100)


def test_the_spend_goes_to_its_own_branch_and_never_to_the_callers(connected, monkeypatch):
    Claude(tokens=30, gitBranch="old"), Claude(tokens=40), tick()
    run_git("switch", "-qc", "new")
    monkeypatch.setenv("FORGE_CHANGE", "mine")
    watched()
    assert [totals(name).tokens for name in ("old", "unwatched", "new", "mine")] == [30, 40, 0, 1]


def test_a_look_that_runs_out_of_time_is_finished_by_later_ones(connected, monkeypatch):
    monkeypatch.setattr("forge.hooks.unwatched._BRIEF_SECONDS", 1e-9)
    Claude(), Claude(), Claude()
    Claude(tokens=0).start()
    assert totals("main").tokens == 100
    findings()
    assert totals("main").tokens == 300


def test_logs_that_have_not_changed_are_not_read_again(connected, monkeypatch, set_clock):
    Claude()
    set_clock(clock.stamp(clock.now() + timedelta(minutes=1)))
    findings()
    monkeypatch.setattr("forge.hosts.logs.LogReader.read", None)
    assert len(findings()) == 1


@pytest.mark.parametrize("kind", [CopilotSession, OpenCodeSession])
def test_a_database_gives_up_only_its_unwatched_session(repository, set_clock, kind):
    configure(CEILING)
    (earlier := kind(start=False)).respond(5)
    tick(), forge(f"hooks install {kind.host} --scope user"), tick()
    (session := kind(start=False)).responses = 10
    earlier.respond(5), session.respond(30), session.respond(40)
    set_clock(clock.stamp(clock.now() + timedelta(minutes=1)))
    assert "ran unwatched" in findings("failure")[0]
    assert totals("main").tokens == 70
    forge("budget import")
    assert totals("main").tokens == 80


def test_logs_that_came_with_the_repository_add_nothing(connected, monkeypatch):
    configure_personal(CEILING)
    write("theirs/projects/shop/log.jsonl", Claude().path.read_text())
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", "theirs")
    assert (Claude(tokens=0).start(), personal_tokens()) == ("", 0)


def test_a_log_from_a_clock_that_was_ahead_fails_no_doctor(connected):
    Claude(timestamp="2999-01-01T00:00:00Z")
    assert findings() == []


def test_a_host_that_has_been_disconnected_fails_no_doctor(connected):
    Claude()
    assert len(findings()) == 1
    forge("hooks uninstall claude")
    assert findings() == []


def test_a_folder_that_cannot_exist_keeps_no_other_session_from_counting(connected):
    Claude(cwd="/\ud800"), Claude(cwd="/" + "x" * 5000), Claude(tokens=7)
    assert (forge("budget status").code, totals("main").tokens) == (0, 7)


def test_bad_logs_stop_no_session(connected):
    append_rows(Claude(tokens=0).path, "{\n", claude_row("a", 1, row={"cwd": "\0", "sessionId": 7}))
    write(Path.home() / ".copilot/session-store.db", "not a database" * 100)
    assert (watched(), findings()) == ("", [])


def test_a_session_with_tool_calls_and_no_tokens_is_named(connected):
    (session := Claude(tokens=0)).tool()
    assert findings() == []
    session.tool("pwd")
    assert f"{session.id}, reported tool calls but no tokens" in findings("warning")[0]
    assert "but no tokens" in forge("budget status").err
    watched()
    assert findings() == []


def test_a_shared_budget_counts_it_once(shared, repository):
    connect()
    Claude(), findings(), watched()
    assert sum(event["tokens"] for event in events("budget.record")) == 101


def test_status_with_no_logs_writes_nothing(connected):
    before = snapshot(Path.home())
    assert json.loads(forge("budget status --json").out)
    assert snapshot(Path.home()) == before
