"""The breaker, fed the payloads that hosts send."""

import json
import os

import pytest

from tests.support import configure, configure_personal, events, forge_process, snapshot
from tests.support.agents import ClaudeSession, CodexSession, GeminiSession, is_refused


def refusals(session, *commands):
    return [is_refused(session.tool(command)) for command in commands]


def run_in_claude(session, command, *, fails):
    """Return whether the command was allowed to run."""
    call = {"tool_name": "Bash", "tool_input": {"command": command}}
    call["tool_use_id"] = os.urandom(4).hex()
    if is_refused(session.hook("PreToolUse", **call)):
        return False
    ended = {**call, "tool_response": "Exit code 1" if fails else "fine"}
    session.hook("PostToolBatch", tool_calls=[ended], transcript_path=None)
    return True


@pytest.mark.parametrize("kind", [ClaudeSession, CodexSession, GeminiSession])
@pytest.mark.parametrize("add_to_policy", [configure, configure_personal])
def test_a_repeated_call_trips_it_until_the_next_prompt(hooks_either_way, kind, add_to_policy):
    add_to_policy("[breaker]\nmax_repeats = 2")
    session = kind()
    assert refusals(session, *"aabaa") == [False] * 5
    assert "BREAKER TRIPPED" in json.dumps(session.tool("a"))
    assert refusals(session, "b") == [True]
    session.hook(session.prompt_event)
    assert refusals(session, *"aaa") == [False, False, True]


def test_each_agent_and_session_has_its_own_count(hooks_either_way):
    configure("[breaker]\nmax_repeats = 1")
    one, other = ClaudeSession(), ClaudeSession()
    replies = [one.tool(), one.tool(agent_id="a1"), other.tool(), one.tool()]
    assert list(map(is_refused, replies)) == [False, False, False, True]


def test_ignored_commands_may_repeat(hooks_either_way):
    configure('[breaker]\nmax_repeats = 1\nignore = ["sleep *"]')
    assert refusals(ClaudeSession(), *["sleep 5"] * 3, "ls", "ls") == [False] * 4 + [True]


def test_failures_count_whatever_ran_between_until_a_success(hooks_either_way):
    configure("[breaker]\nmax_failures = 2")
    session = ClaudeSession()
    for fails in (True, False, True, True):
        assert run_in_claude(session, "make test", fails=fails)
        assert run_in_claude(session, "vi", fails=False)
    assert not run_in_claude(session, "make test", fails=True)


def test_a_trip_is_logged_once_and_without_the_input(hooks_either_way, project):
    configure("[breaker]\nmax_repeats = 1")
    refusals(ClaudeSession(), *["echo swordfish"] * 4)
    (event,) = events("breaker.tripped")
    assert (event["rule"], event["limit"], event["tool"]) == ("max_repeats", 1, "Bash")
    assert not any(b"swordfish" in content for content, _ in snapshot(project.parent).values())


def test_a_trip_makes_run_exit_1():
    configure("[breaker]\nmax_repeats = 1")
    session, call = ClaudeSession(), {"tool_name": "Bash", "tool_input": {"command": "ls"}}
    session.tool(**call)
    payload = session.payload("PreToolUse", tool_use_id="again", **call)
    run = forge_process("budget run --change c -- forge hooks run claude", input=payload)
    assert (run.code, "BREAKER TRIPPED" in run.err) == (1, True)
