"""The breaker, fed the payloads that hosts send."""

import json
import os
import random
from pathlib import Path

import pytest

from forge.core import clock
from tests.support import configure, configure_personal, events, forge_process, snapshot
from tests.support.agents import (
    ClaudeSession,
    CodexSession,
    CopilotSession,
    GeminiSession,
    OpenCodeSession,
    PiSession,
    claude_row,
    is_refused,
)

HOSTS = [ClaudeSession, CodexSession, GeminiSession, OpenCodeSession, PiSession, CopilotSession]


def refusals(session, *commands):
    return [is_refused(session.tool(command)) for command in commands]


def runs(session, command, output="", code=0, tool="Bash", **more_input):
    """Play a call from its start to its end, as its host would. Return whether it was allowed."""
    call_id, noise = os.urandom(12).hex(), int.from_bytes(os.urandom(3))
    call = {"tool_name": tool, "tool_input": more_input | ({"command": command} if command else {})}
    call |= {} if session.host in ("gemini", "copilot") else {"tool_use_id": call_id}

    def log_in_codex(**payload):
        session.log({"timestamp": clock.stamp(clock.now()), "payload": payload})

    if session.host == "codex":
        log_in_codex(type="function_call", name="exec_command", call_id=call_id)
    if is_refused(session.hook(session.tool_event, **call)):
        return False
    if session.host == "claude":
        ended = {**call, "tool_response": f"Exit code {code}\n{output}" if code else output}
        session.hook("PostToolBatch", tool_calls=[ended], transcript_path=None)
    elif session.host == "codex":
        text = f"Chunk ID: {noise}\nProcess exited with code {code}\nOutput:\n{output}"
        log_in_codex(type="function_call_output", call_id=call_id, output=text)
    elif session.host == "gemini":
        text = f"Output: {output}\nExit Code: {code}\nProcess Group PGID: {noise}"
        session.hook("AfterTool", **call, tool_response={"llmContent": text})
    elif session.host == "copilot":
        text = f"{output}\n<shellId: {noise} completed with exit code {code}>"
        session.hook("PostToolUse", **call, tool_result={"text_result_for_llm": text})
    else:
        session.end_tool(call_id, code, output)
    return True


def how_many_run(session, calls):
    return next((n for n, call in enumerate(calls) if not runs(session, *call)), len(calls))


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
    for code in (1, 0, 1, 1):
        assert runs(session, "make test", code=code)
        assert runs(session, "vi")
    assert not runs(session, "make test")


@pytest.mark.parametrize("kind", HOSTS)
@pytest.mark.parametrize("code", [0, 1])
def test_a_command_may_repeat_only_while_its_output_changes(kind, code):
    configure("[breaker]\nmax_repeats = 2\nmax_failures = 2")
    calls = [("make test", f"{left} to go", code) for left in (5, 4, 3, 2, 2, 2)]
    assert how_many_run(kind(), calls) == 5


@pytest.mark.parametrize("size", range(1, 7))
def test_a_cycle_of_up_to_five_calls_is_a_repeat(size):
    configure("[breaker]\nmax_repeats = 3")
    calls = [(f"step {n}", f"result {n}") for n in range(size)] * 4
    assert how_many_run(ClaudeSession(), calls) == size * (3 if size <= 5 else 4)


def test_a_cycle_goes_on_while_one_of_its_results_changes():
    configure("[breaker]\nmax_repeats = 2")
    calls = [call for n in range(5) for call in (("./fix",), ("./count", f"{n} fixed"))]
    assert how_many_run(ClaudeSession(), calls) == 10


def test_a_cycle_with_an_ignored_command_may_repeat_unless_another_policy_objects():
    configure('[breaker]\nmax_repeats = 2\nignore = ["sleep *"]')
    calls = [("sleep 5",), ("gh run view", "queued")] * 5
    assert how_many_run(ClaudeSession(), calls) == 10
    configure_personal("[breaker]\nmax_repeats = 3")
    assert how_many_run(ClaudeSession(), calls) == 6


def test_a_caption_is_no_part_of_a_call_but_a_tasks_description_is():
    configure("[breaker]\nmax_repeats = 2")
    session = ClaudeSession()
    assert all(runs(session, None, tool="TaskUpdate", description=text) for text in "abc")
    assert [runs(session, "ls", description=text) for text in "abc"] == [True, True, False]


@pytest.mark.parametrize(
    ("kind", "tool"),
    [
        (ClaudeSession, "TaskOutput"),
        (CodexSession, "wait_agent"),
        (GeminiSession, "read_background_output"),
        (CopilotSession, "read_bash"),
    ],
)
def test_a_hosts_own_wait_never_trips_it_even_in_a_cycle(kind, tool):
    configure("[breaker]\nmax_repeats = 1")
    session = kind()
    for _ in range(3):
        assert runs(session, None, "running", tool=tool)
        assert runs(session, None, "running", tool=tool)
        assert runs(session, "ls build")


@pytest.mark.parametrize(
    ("first", "second", "is_alike"),
    [
        ("==== 2 failed in 9.98s ====", "=== 2 failed in 10.02s ====", True),
        ("1 failed in 61.20s (0:01:01)", "1 failed in 63.00s (0:01:03)", True),
        ("2026-01-01T10:00:00.123Z refused", "2026-01-02T11:30:07.456Z refused", True),
        ("FAILED in 1m 3s (12 ms)", "FAILED in 58s (7 ms)", True),
        ("# duration_ms 41.2", "# duration_ms 39.877", True),
        ("<Cart at 0x7f3a2c1d9e50>", "<Cart at 0x7f99aa001230>", True),
        ("GET 127.0.0.1:40123 failed", "GET 127.0.0.1:51877 failed", True),
        ("/tmp/pytest-of-a/pytest-7/t0", "/tmp/pytest-of-a/pytest-8/t0", True),
        ("3 failed, 15 passed in 1.0s", "2 failed, 16 passed in 1.0s", False),
        ("Ran 18 tests: 3 skipped", "Ran 18 tests: 2 skipped", False),
        ("a.c:10:12: error", "a.c:31:12: error", False),
        ("  10:12  error  no-undef", "  31:12  error  no-undef", False),
        ("wanted 0x1f, got 0x20", "wanted 0x1f, got 0x1e", False),
        ("..F.F", "....F", False),
    ],
)
def test_failures_are_compared_without_their_times_and_addresses(first, second, is_alike):
    configure("[breaker]\nmax_failures = 2")
    calls = [("make test", text, 1) for text in (first, second, "")]
    assert how_many_run(ClaudeSession(), calls) == (2 if is_alike else 3)


def test_going_back_and_forth_between_known_failures_trips_it():
    configure("[breaker]\nmax_failures = 3")
    assert how_many_run(ClaudeSession(), [("make test", text, 1) for text in "ababab"]) == 4


@pytest.mark.parametrize("seed", range(3))
def test_fixing_tests_is_never_stopped_although_some_fixes_miss(seed):
    configure("[breaker]\nmax_repeats = 3\nmax_failures = 3")
    chance, calls = random.Random(seed), []
    for left in range(12, 0, -1):
        for _ in range(chance.randint(1, 2)):
            calls += [("git diff --stat", "1 file changed")] * chance.randint(0, 2)
            calls.append(("pytest", f"{left} failed in {chance.random():.2f}s", 1))
    assert how_many_run(ClaudeSession(), calls) == len(calls)


def test_it_keeps_few_calls_and_none_of_their_output(project):
    configure("[breaker]\nmax_repeats = 20")
    session = ClaudeSession()
    how_many_run(session, [(f"cat {n}", "swordfish", 1) for n in range(12)])
    (state,) = Path.home().rglob(f"claude-{session.id}.json")
    assert len(json.loads(state.read_text())["habits"][""][0]) == 5
    assert not any(b"swordfish" in content for content, _ in snapshot(project.parent).values())


@pytest.mark.parametrize("tripped", [None, "the same Bash call was made 2 times in a row"])
def test_a_state_from_version_0_2_keeps_its_place_in_the_log_and_its_trip(tripped):
    configure("[breaker]\nmax_repeats = 2")
    session = ClaudeSession()
    session.log("a damaged line, which is named whenever it is read\n", claude_row("m", 5))
    session.tool()
    (state,) = Path.home().rglob(f"claude-{session.id}.json")
    old = {"habits": {"": ["Bash 043128ac", 2, {"419d16d2": 1}, tripped]}, "notices": []}
    state.write_text(json.dumps(json.loads(state.read_text()) | old))
    reply = session.tool()
    assert (is_refused(reply), "damaged" in str(reply)) == (bool(tripped), False)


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
