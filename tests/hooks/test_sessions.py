"""A session's state, when the home folder or the clock is not as it should be."""

import json
import os
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import configure, configure_personal, run_git, totals, unshare, write
from tests.support.agents import ClaudeSession, CodexSession, is_refused
from tests.support.home_faults import FAULTS, FULL, READ_ONLY

pytestmark = pytest.mark.usefixtures("either_place")

DAY = 24 * 3600


@pytest.fixture(params=["in git", "outside git"])
def either_place(request, monkeypatch):
    monkeypatch.setenv("FORGE_CHANGE", "c")
    if request.param == "in git":
        request.getfixturevalue("repository")


def tool(session):
    """Return the shell command with which a host asks to run `ls`, and prints the reply."""
    call = {"tool_name": "Bash", "tool_input": {"command": "ls"}}
    payload = session.payload("PreToolUse", tool_use_id=os.urandom(4).hex(), **call)
    return f'printf "%s\\n" "$(echo {shlex.quote(payload)} | forge hooks run {session.host})"'


def replies(*lines):
    """Run shell commands with mounts of their own, and return the hooks' replies."""
    command = [*unshare("m"), "sh", "-c", "\n".join(lines)]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    return [json.loads(line or "{}") for line in printed.stdout.splitlines()]


def sessions():
    return Path.home() / ".local/state/forge-budget/sessions"


@pytest.mark.slow
@FAULTS
@pytest.mark.parametrize("began_before", [True, False])
def test_the_breaker_works_when_home_cannot_be_written(fault, began_before):
    configure("[breaker]\nmax_repeats = 3")
    session = ClaudeSession(start=began_before)
    answers = replies(fault, *(tool(session) for _ in range(4)))
    assert [*map(is_refused, answers)] == [False, False, False, True]
    assert "BREAKER TRIPPED" in answers[-1]["stopReason"]


def test_the_breaker_keeps_its_count_when_home_has_room_again():
    configure("[breaker]\nmax_repeats = 2")
    session = ClaudeSession()
    answers = replies(FULL, tool(session), 'rm "$HOME/filler"', tool(session), tool(session))
    assert [*map(is_refused, answers)] == [False, False, True]
    assert not list(Path().rglob("sessions/*.json"))


def test_a_state_that_can_be_saved_nowhere_is_mentioned():
    configure("[breaker]\nmax_repeats = 3")
    session = ClaudeSession()
    for folder in (".forge", ".git/forge-budget"):
        if Path(folder).exists():
            write(f"{folder}/sessions", "a file in the way")
    (reply,) = replies(FULL, tool(session))
    assert "the breaker is off" in reply["systemMessage"]
    assert "No space left" in reply["systemMessage"]


@FAULTS
def test_a_deleted_policy_stops_a_session_when_home_cannot_be_written(fault):
    configure("[budget]\nmax_usd = 1")
    session = CodexSession(start=False)
    delete = "git clean -qfdx" if Path(".git").exists() else "rm forge.toml"
    first, second = replies(fault, tool(session), delete, tool(session))
    assert (is_refused(first), is_refused(second)) == (False, True)
    assert "gone" in str(second)


def test_a_state_outside_home_is_private_and_hidden_from_git():
    configure_personal('[alerts]\nto = ["http://127.0.0.1:1/SECRET"]')
    configure("[budget]\nmax_usd = 1")
    replies(READ_ONLY, tool(ClaudeSession(start=False)))
    files = [path for path in Path().rglob("*") if path.is_file()]
    (state,) = [path for path in files if b"SECRET" in path.read_bytes()]
    assert [path.stat().st_mode & 0o077 for path in (state, state.parent)] == [0, 0]
    run_git("init", "-q")
    assert run_git("status", "--porcelain", "-uall") == "?? forge.toml\n"


def test_a_clock_that_is_a_year_ahead_makes_no_session_old(monkeypatch):
    configure("[budget]\nmax_usd = 1")
    session, next_year = ClaudeSession(), time.time() + 365 * DAY
    with monkeypatch.context() as ahead:
        ahead.setattr(time, "time", lambda: next_year)
        for _ in range(3):
            for path in sessions().glob(f"*{ClaudeSession().id}*"):
                os.utime(path, (next_year, next_year))
    os.unlink("forge.toml")
    assert "forge.toml has gone" in session.tool()["stopReason"]


def test_a_call_from_a_clock_that_was_ahead_hides_no_later_one(set_clock):
    configure("")
    session = ClaudeSession()
    for moment in ("2031-01-01T00:00Z", "2030-01-01T00:00Z"):
        set_clock(moment)
        session.tool(tool_use_id="call_0")
    assert totals().tool_calls == 2


def test_the_sessions_of_the_last_thirty_days_of_use_are_kept():
    configure("")
    for age in range(2, 80, 2):
        for ending in ("json", "lock"):
            then = time.time() - age * DAY
            os.utime(write(sessions() / f"old-{age}.{ending}", ""), (then, then))
    ClaudeSession()
    kept = {f"old-{age}.{ending}" for age in range(2, 60, 2) for ending in ("json", "lock")}
    assert {path.name for path in sessions().glob("old-*")} == kept
