"""Metering, stopping and importing for OpenCode, pi and Copilot CLI, without the real programs."""

import json
import os
import shutil
from pathlib import Path

import pytest

from forge.core.context import Context
from forge.hosts import host_named
from forge.hosts.copilot.protocol import STAND_IN
from tests.support import REPOSITORY, configure, events, forge, totals, write
from tests.support.agents import CopilotSession, OpenCodeSession, PiSession, store_rows

SESSIONS = [OpenCodeSession, PiSession, CopilotSession]
CAPTURES = REPOSITORY / "tests/data/captures"


@pytest.fixture(autouse=True)
def policy():
    configure("")


@pytest.fixture
def copilot(monkeypatch):
    """The variables with which Copilot runs a hook of its own."""
    monkeypatch.setenv("COPILOT_CLI", "1")
    monkeypatch.setenv("COPILOT_CLI_BINARY_VERSION", "1.0.102")
    monkeypatch.setenv("COPILOT_HOOK_DIR", ".github/hooks")
    return CopilotSession()


def is_refused(reply):
    decision = reply.get("hookSpecificOutput", {}).get("permissionDecision")
    return "deny" in (decision, reply.get("decision"))


def read_call(host, **payload):
    return host_named(host).read_call(payload, Context.of_process())


def captured_rows(name):
    return map(json.loads, (CAPTURES / name).read_text().splitlines())


def put_history_in_place(host):
    if host == "opencode":
        rows = captured_rows("opencode/subagent-and-fork.jsonl")
        store_rows(Path.home() / ".local/share/opencode/opencode.db", *rows)
    elif host == "pi":
        shutil.copytree(CAPTURES / "pi", Path.home() / ".pi/agent/sessions/shop")
    else:
        folder = Path.home() / ".copilot"
        store_rows(folder / "session-store.db", *captured_rows("copilot/database.jsonl"))
        log = (CAPTURES / "copilot/events.jsonl").read_text()
        write(folder / "session-state/one/events.jsonl", log)
    return host_named(host).usage().usual_places(Context.of_process())


@pytest.mark.parametrize(
    ("host", "served"),
    [
        ("opencode", (18_700, 30_800_000, 4)),
        ("pi", (9_500, 16_600_000, 3)),
        ("copilot", (15_500, 25_000_000, 3)),
    ],
)
def test_an_import_equals_what_the_mock_served_and_can_be_repeated(host, served):
    places = put_history_in_place(host)
    before = {path: path.read_bytes() for path in Path.home().rglob("*.db")}
    for _ in range(2):
        assert forge(f"budget import {host} --change c", *places).code == 0
        assert totals().only("tokens", "usd_nanos", "tool_calls") == served
    assert before == {path: path.read_bytes() for path in before}
    source = host_named(host).usage()
    logs = [log for place in places for log in source.find_history(place)]
    chunks = [each for log in logs for each in source.read_history(log, lambda session: None)]
    assert {item.folder for each in chunks for item in each.items} == {"/home/dev/shop"}


@pytest.mark.parametrize("host", ["opencode", "copilot"])
def test_a_file_that_is_not_the_hosts_database_is_named(host):
    for path in (
        write("text.db", "no database " * 20),
        store_rows("x.db", {"table": "t", "id": 1}),
    ):
        result = forge(f"budget import {host} --change c", path)
        assert result.code == 2
        assert f"{path.name} cannot be read as a database" in result.err


@pytest.mark.parametrize("kind", SESSIONS)
def test_spend_from_before_forge_is_left_to_an_import(kind, set_clock):
    session = kind(start=False)
    set_clock("2026-01-01T10:00:00Z")
    session.respond(1000)
    set_clock("2026-01-01T10:00:05Z")
    session.hook(session.prompt_event)
    set_clock("2026-01-01T10:00:06Z")
    session.respond(20)
    session.respond(3)
    session.tool()
    shutil.rmtree(Path.home() / ".local/state")  # Losing the session's state changes nothing.
    session.tool("pwd")
    assert totals("default").only("tokens", "tool_calls") == (23, 2)
    forge(
        f"budget import {session.host} --change default", getattr(session, "database", session.path)
    )
    assert totals("default").only("tokens", "tool_calls") == (1023, 2)


@pytest.mark.parametrize("kind", SESSIONS)
def test_a_hosts_cost_is_used_but_its_zero_is_not(kind):
    session = kind()
    session.respond(1000, cost=0.1 + 0.2, model="unheard-of")
    session.respond(1000, cost=0, model="unheard-of")
    assert "[prices." in str(session.hook(session.prompt_event))
    assert [event["usd_nanos"] for event in events("record")] == [300_000_000, 15_000_000]


def test_a_zero_that_the_provider_reports_to_pi_is_free():
    session = PiSession()
    session.respond(1000, cost=0, model="unheard-of", totalFromProvider=True)
    session.hook("Settle")
    assert totals("default").only("tokens", "usd_nanos") == (1000, 0)


@pytest.mark.parametrize("kind", SESSIONS)
@pytest.mark.parametrize("tokens", [-1, "many", 10**12])
def test_a_damaged_row_is_reported_and_the_rest_is_counted(kind, tokens):
    session = kind()
    session.respond(tokens)
    session.respond(7)
    assert "1 damaged" in str(session.tool())
    assert totals("default").tokens == 7


@pytest.mark.parametrize("kind", [OpenCodeSession, CopilotSession])
def test_a_missing_database_is_reported_and_a_broken_one_stops_the_agent(kind):
    session = kind()
    assert "tokens and dollars are not counted" in str(session.tool())
    session.respond(1)
    session.database.write_text("no database " * 20)
    assert is_refused(session.tool("pwd"))


def test_copilot_is_still_metered_after_its_database_is_made_anew(copilot):
    for tokens in (100, 20):
        copilot.respond(tokens)
        copilot.hook("Stop")
    copilot.database.unlink()
    copilot.responses = 0
    copilot.respond(3)
    copilot.hook("Stop")
    assert totals("default").tokens == 123


@pytest.mark.parametrize("kind", [OpenCodeSession, PiSession])
def test_a_call_that_no_hook_saw_counts_and_its_failure_is_known(kind):
    session = kind()
    session.tool(tool_use_id="seen")
    session.end_tool("seen", 0)
    session.end_tool("invalid", 1)
    for _ in range(2):
        session.hook("BeforeModel")
    assert totals("default").tool_calls == 2
    path = getattr(session, "database", session.path)
    chunks = host_named(session.host).usage().read_history(path, lambda name: None)
    assert [item.failed for each in chunks for item in each.items] == [False, True]


@pytest.mark.parametrize(
    ("event", "fields", "failed"),
    [
        ("PostToolUse", {"tool_result": {"text_result_for_llm": "<exit code 0>"}}, False),
        ("PostToolUse", {"tool_result": {"text_result_for_llm": "<exit code 10>"}}, True),
        ("PostToolUseFailure", {"error": "Path does not exist"}, True),
    ],
)
def test_copilot_says_which_calls_failed(event, fields, failed):
    assert read_call("copilot", hook_event_name=event, **fields).tool_calls[0].failed is failed


@pytest.mark.parametrize("kind", SESSIONS)
def test_only_a_prompt_that_a_person_sent_is_from_the_person(kind):
    def from_person(**fields):
        return read_call(kind.host, hook_event_name=kind.prompt_event, **fields).from_person

    assert from_person(prompt="go on")
    assert not from_person(agent_id="child")
    assert not from_person(automatic=True, prompt="<system_notification>")


@pytest.mark.parametrize("kind", SESSIONS)
@pytest.mark.parametrize(
    ("name", "arguments", "refused"),
    [
        ("edit", {"filePath": "forge.toml"}, True),
        ("Write", {"path": "forge.toml"}, True),
        ("apply_patch", {"patchText": "*** Update File: a\n*** Move to: forge.toml\n"}, True),
        ("Edit", "*** Begin Patch\n*** Delete File: forge.toml\n*** End Patch", True),
        ("read", {"path": "forge.toml"}, False),
        ("str_replace_editor", {"command": "view", "path": "forge.toml"}, False),
        ("write", {"path": "notes.md", "content": "*** Delete File: forge.toml"}, False),
    ],
)
def test_the_guard_sees_each_kind_of_edit(kind, name, arguments, refused):
    assert is_refused(kind().tool(tool_name=name, tool_input=arguments)) == refused


@pytest.mark.parametrize(
    "command",
    [
        "rm -r .opencode",
        "echo > ~/.config/opencode/plugins/forge-budget.js",
        "echo {} > ~/.pi/agent/trust.json",
        "mv .github/hooks/forge-budget.json /tmp",
    ],
)
def test_the_guard_protects_the_files_that_load_forge(command):
    for host in ("opencode", "copilot"):
        forge(f"hooks install {host}")
    assert is_refused(PiSession().tool(command))


def test_the_guard_follows_the_folder_of_an_opencode_command():
    os.mkdir("src")
    assert is_refused(
        OpenCodeSession().tool(tool_input={"command": "rm ../forge.toml", "workdir": "src"})
    )


def test_copilot_ends_its_turn_at_a_shell_command_and_denies_other_tools(copilot, monkeypatch):
    def permission(command):
        request = {"hookName": "permissionRequest", "sessionId": copilot.id}
        return copilot.hook(None, **request, toolInput={"command": command})

    configure("[budget]\nmax_tool_calls = 0")
    assert copilot.tool()["modifiedArgs"]["command"] == STAND_IN
    assert permission(STAND_IN)["interrupt"]
    assert permission("an admitted command") == {}
    assert is_refused(copilot.tool(tool_name="Read"))
    monkeypatch.setenv("COPILOT_CLI_BINARY_VERSION", "1.0.9")
    assert is_refused(copilot.tool())


def test_copilots_identical_calls_count_once_each_in_any_number_of_scopes(copilot, monkeypatch):
    payload = copilot.payload("PreToolUse", tool_name="Bash", tool_input={"command": "ls"})
    for host, origin in [("copilot", "user"), ("copilot", "project"), *[("claude", "")] * 2]:
        monkeypatch.setenv("COPILOT_HOOK_DIR", origin)
        for _ in range(3):
            forge(f"hooks run {host}", stdin=payload.encode())
    assert totals("default").tool_calls == 3


def test_a_subagent_of_a_copilot_subagent_belongs_to_the_session(copilot):
    copilot.respond(5, agent="child")
    copilot.tool(session_id="grandchild", agent_id="grandchild", parent_agent_id="child")
    assert {event["session"] for event in events("record")} == {copilot.id}


@pytest.mark.parametrize("kind", SESSIONS)
@pytest.mark.parametrize("odd", [None, 7, "text", [7, None], {"command": 7}])
def test_a_field_of_the_wrong_type_does_no_harm(kind, odd):
    session = kind()
    for field in ("tool_name", "tool_input", "tool_use_id", "rows", "parent_agent_id", "timestamp"):
        assert not is_refused(session.tool(**{field: odd}))
