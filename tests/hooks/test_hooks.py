"""`forge hooks run`, fed the payloads and logs that hosts produce."""

import json
import os
import sys
import threading
from pathlib import Path

import pytest

from forge import files
from forge.core.context import Context
from forge.hooks.hook import Hook
from forge.hosts import HOSTS, host_named
from tests.support import (
    configure,
    events,
    forge,
    forge_process,
    in_parallel,
    record,
    run_git,
    totals,
    write,
)
from tests.support.agents import (
    ClaudeSession,
    CodexSession,
    GeminiSession,
    Session,
    claude_row,
    codex_totals,
    is_refused,
)

SESSIONS = [ClaudeSession, CodexSession, GeminiSession]


@pytest.fixture(autouse=True)
def forge_project(project):
    configure("")


def spent():
    return totals("default").tokens


def test_each_host_gets_the_refusal_that_it_obeys(hooks_either_way):
    configure("[budget]\nmax_tool_calls = 0")
    claude, codex, gemini = (kind(start=False).tool() for kind in SESSIONS)
    reason = claude["stopReason"]
    assert reason.startswith("BUDGET EXCEEDED — change default: 1 of 0 tool calls")
    assert "forge grant" in reason
    denial = {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": reason,
    }
    assert claude == {"continue": False, "stopReason": reason, "hookSpecificOutput": denial}
    denial["permissionDecisionReason"] = reason = reason.replace(" (here, after !)", "")
    assert codex == {"hookSpecificOutput": denial}
    assert gemini == {
        "continue": False,
        "stopReason": reason,
        "systemMessage": reason,
        "decision": "deny",
        "reason": reason,
    }


@pytest.mark.parametrize("policy", ["[budget]\nmax_tokens = 0", "broken ="])
@pytest.mark.parametrize(
    ("kind", "event"),
    [
        *(
            (kind, event)
            for kind in SESSIONS[:2]
            for event in ("Stop", "SubagentStop", "SessionEnd")
        ),
        (GeminiSession, "AfterAgent"),
    ],
)
def test_the_end_of_a_turn_is_never_blocked(hooks_either_way, policy, kind, event):
    record("--tokens 1", "default")
    configure(policy)
    assert kind().hook(event).keys() == {"systemMessage"}


@pytest.mark.slow
def test_parallel_hooks_admit_exactly_k_calls(either_store):
    configure("[budget]\nmax_tool_calls = 5")
    session = ClaudeSession(start=False)
    payloads = [session.payload("PreToolUse", tool_use_id=f"t{n}") for n in range(8)]
    replies = in_parallel(
        "import io, sys; from forge.cli import main\n"
        "sys.stdin = io.TextIOWrapper(io.BytesIO(sys.argv[1].encode()))\n"
        "main(['hooks', 'run', 'claude'])",
        payloads,
    )
    assert sum("deny" not in reply for reply in replies) == 5
    assert totals("default").tool_calls == 6
    assert len(events("session.started")) == 1


def test_a_hook_that_runs_out_of_time_refuses_the_tool(monkeypatch):
    session = ClaudeSession()
    monkeypatch.setattr("forge.timeouts.HOOK_SECONDS", 0.05)
    with files.locked(Path(".forge/lock"), 1):
        reply = session.tool()
    assert (is_refused(reply), "timed out" in reply["stopReason"]) == (True, True)


def test_a_hook_with_nothing_to_record_keeps_its_deadline_without_an_index(monkeypatch):
    session = ClaudeSession()
    session.tool()
    Path(".forge/index.sqlite").unlink()
    monkeypatch.setattr("forge.store.local.replay.BATCH_LINES", 1)
    monkeypatch.setattr("forge.timeouts.HOOK_SECONDS", 0)
    assert "far behind the timeline" in session.hook("UserPromptSubmit")["stopReason"]


def test_a_hook_does_not_wait_for_git_past_its_deadline(monkeypatch, tmp_path):
    session = ClaudeSession()
    write("forge.toml", '[settings]\nactor = "git"')
    write(tmp_path / "bin/git", "#!/bin/sh\nexec sleep 600").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setattr("forge.project.git._GIT_SECONDS", 600)
    monkeypatch.setattr("forge.timeouts.HOOK_SECONDS", 0.05)
    assert "git did not answer in time" in session.tool()["stopReason"]


def test_a_library_that_cannot_be_loaded_follows_on_error(monkeypatch):
    session = ClaudeSession()
    write("forge.toml", '[settings]\non_error = "allow"')
    monkeypatch.setitem(sys.modules, "forge.timeline.writing", None)
    payload = session.payload("PreToolUse").encode()
    reply = Hook(host_named("claude"), Context.of_process()).answer(payload).stdout
    assert (is_refused(reply), "The agent goes on" in reply["systemMessage"]) == (False, True)


def test_a_crash_in_a_hook_refuses_the_tool_and_names_its_traceback(monkeypatch, capsys):
    monkeypatch.setattr("forge.budget.record.BudgetWrite.open", lambda *_, **__: 1 / 0)
    payload = ClaudeSession(start=False).payload("PreToolUse").encode()
    reply = Hook(host_named("claude"), Context.of_process()).answer(payload).stdout
    log = Path.home() / ".local/state/forge-budget/crash.log"
    assert (is_refused(reply), str(log) in reply["stopReason"]) == (True, True)
    assert "ZeroDivisionError" in log.read_text()


def test_hidden_variables_reach_the_hook_and_leave_the_process_alone(hooks_either_way, monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_FORGE_MAX_TOOL_CALLS", "0")
    before = dict(os.environ)
    assert is_refused(GeminiSession(start=False).tool())
    assert dict(os.environ) == before


def test_a_call_counts_once_and_invalid_calls_count_too(hooks_either_way):
    session = ClaudeSession()
    session.tool(tool_use_id="ran")
    session.log(claude_row("m", 1, ["ran", "invalid"]))
    session.hook("PostToolBatch", tool_calls=[{"tool_use_id": "ran"}, {"tool_use_id": "invalid"}])
    assert totals("default").tool_calls == 2


def test_repeated_rows_count_once_and_growth_is_added(hooks_either_way, either_store):
    session = ClaudeSession()
    session.log(*[claude_row("m", 100, output_tokens=2)] * 3)
    session.hook("Stop")
    session.hook("Stop")
    assert spent() == 102
    session.log(claude_row("m", 100, output_tokens=200))
    session.hook("Stop")
    assert totals("default").only("tokens", "usd_nanos") == (300, 100 * 3000 + 200 * 15000)


def test_growth_past_a_price_tier_reprices_the_whole_response(hooks_either_way):
    session = ClaudeSession()
    for tokens in (200_000, 200_001):
        session.log(claude_row("m", tokens))
        session.hook("Stop")
    assert totals("default").usd_nanos == 200_001 * 6000


def test_a_fork_replays_nothing(hooks_either_way):
    parent, fork = ClaudeSession(), ClaudeSession()
    parent.log(row := claude_row("a", 70))
    parent.hook("Stop")
    fork.log(row, claude_row("b", 20))
    fork.hook("Stop")
    assert spent() == 90


@pytest.mark.parametrize("copies_are_marked", [True, False])
def test_a_fork_of_a_session_from_before_forge_pays_only_for_its_own(
    hooks_either_way, copies_are_marked
):
    fork, long_ago = ClaudeSession(start=False), {"timestamp": "2020-01-01T00:00:00.000Z"}
    fork.hook("SessionStart", source="fork")
    if copies_are_marked:  # and then no clock is needed
        fork.log(
            claude_row("a", 70, row={"requestSessionId": "p"}), claude_row("b", 20, row=long_ago)
        )
    else:
        fork.log(claude_row("a", 70, row=long_ago), claude_row("b", 20))
    fork.hook("Stop")
    assert spent() == 20


def test_subagents_are_counted(hooks_either_way):
    configure("[budget]\nmax_tokens = 350")
    session = ClaudeSession()
    session.log(claude_row("main", 100))
    session.log_subagent(claude_row("sub", 300, row={"agentId": "a1"}))
    assert is_refused(session.tool())
    assert totals("default").only("tokens", "tool_calls") == (400, 0)


def test_running_totals_are_not_added_as_increments(hooks_either_way):
    session = CodexSession()
    for total in (100, 300, 300):
        session.log(codex_totals(total))
        session.hook("Stop")
    assert spent() == 300


def test_what_came_before_forge_is_never_billed_even_after_losing_the_index(hooks_either_way):
    session = ClaudeSession(start=False)
    session.log(claude_row("old", 1000))
    session.log_subagent(claude_row("old-sub", 1000))
    session.hook("UserPromptSubmit")
    session.log(claude_row("new", 5))
    session.hook("Stop")
    Path(".forge/index.sqlite").unlink()
    session.log(claude_row("newer", 2))
    session.hook("Stop")
    assert spent() == 7


def test_a_response_counts_once_across_branches_resets_and_imports(hooks_either_way, repository):
    session = ClaudeSession()
    session.log(claude_row("a", 10, ["t1"], row={"sessionId": session.id}))
    session.tool(tool_use_id="t1")
    forge("budget reset")
    run_git("switch", "-c", "topic")
    Path(".forge/index.sqlite").unlink()
    session.log(claude_row("b", 3, ["refused"], row={"sessionId": session.id}))
    session.hook("Stop")
    forge("budget import claude", session.path)
    assert (
        totals("main").only("tokens", "tool_calls"),
        totals("topic").only("tokens", "tool_calls"),
    ) == ((0, 0), (3, 0))


def test_a_hook_waits_for_a_lagging_log(monkeypatch):
    monkeypatch.setattr("forge.hooks.meter.LOG_WAIT_SECONDS", 60)
    configure("[budget]\nmax_tokens = 10")
    session = ClaudeSession()
    threading.Timer(0.2, session.log, [claude_row("m", 11, ["t"])]).start()
    assert session.hook("PostToolBatch", tool_calls=[{"tool_use_id": "t"}])["continue"] is False


def test_unfinished_damaged_and_replaced_logs_lose_nothing(hooks_either_way):
    session, row = ClaudeSession(), json.dumps(claude_row("a", 5)) + "\n"
    session.log("not json\n", row[:40])
    assert "1 damaged line" in session.hook("Stop")["systemMessage"]
    session.log(row[40:])
    assert session.hook("Stop") == {}
    session.path.unlink()
    session.log(claude_row("b", 2), row, claude_row("c", 1))
    session.hook("Stop")
    assert spent() == 8


def test_a_log_already_read_is_not_read_again(hooks_either_way):
    session = ClaudeSession()
    session.log(claude_row("a", 1), *[{"type": "user"}] * 200)
    session.hook("Stop")
    session.path.write_text(session.path.read_text().replace('"id": "a"', '"id": "z"'))
    session.log(claude_row("b", 10))
    session.hook("Stop")
    assert spent() == 11


def test_a_backlog_too_long_for_one_hook_is_finished_by_the_next(monkeypatch):
    monkeypatch.setattr("forge.hosts.logs._MAX_ITEMS", 200)
    session = ClaudeSession()
    session.log(*(claude_row(f"m{n}", 1) for n in range(300)))
    assert "the next hook will read the rest" in session.hook("Stop")["systemMessage"]
    session.hook("Stop")
    assert spent() == 300


def test_a_session_with_no_log_is_announced_once(hooks_either_way):
    session = CodexSession(start=False)
    replies = [session.tool(transcript_path=None) for _ in range(2)]
    assert ["tokens and dollars are not counted" in str(reply) for reply in replies] == [
        True,
        False,
    ]


def test_the_model_and_the_person_are_warned_once_even_if_another_crossed_the_line(
    hooks_either_way,
):
    configure("[budget]\nmax_usd = 10\nwarn_at = 0.8")
    session = ClaudeSession()
    record("--usd 8", "default")
    assert "$8.00 of $10.00" in session.hook("Stop")["systemMessage"]
    reply = session.tool()
    assert reply.keys() == {"hookSpecificOutput"}
    assert "wrap up" in reply["hookSpecificOutput"]["additionalContext"]
    assert session.tool() == {}


def test_an_estimated_price_is_mentioned_once(hooks_either_way):
    session, replies = ClaudeSession(), []
    for name in "ab":
        session.log(claude_row(name, 1000, model="acme-1"))
        replies.append(session.tool())
    assert ['[prices."acme-1"]' in reply.get("systemMessage", "") for reply in replies] == [
        True,
        False,
    ]


def test_a_session_keeps_its_root_and_on_a_detached_head_its_change(
    hooks_either_way, repository, tmp_path
):
    run_git("switch", "-c", "topic")
    session = CodexSession()
    run_git("switch", "--detach")
    session.cwd = str(write(tmp_path / "other/forge.toml", "").parent)
    session.tool()
    Path(".forge/index.sqlite").unlink()
    session.tool()
    assert totals("topic").tool_calls == 2
    assert os.listdir(tmp_path / "other") == ["forge.toml"]


def test_a_policy_file_that_vanishes_in_mid_session_is_no_free_pass(hooks_either_way, repository):
    configure("[budget]\nmax_usd = 1")
    session = ClaudeSession()
    run_git("clean", "-fd")
    assert "forge.toml has gone" in session.tool()["stopReason"]
    assert ClaudeSession().tool() == {}


def test_a_policy_file_written_in_mid_session_must_stay_too(hooks_either_way):
    os.unlink("forge.toml")
    os.mkdir(".forge")
    session = ClaudeSession()
    configure("[budget]\nmax_usd = 1")
    assert session.tool() == {}
    os.unlink("forge.toml")
    assert "forge.toml has gone" in session.tool()["stopReason"]


def test_a_session_whose_project_loses_all_of_forges_files_is_stopped(hooks_either_way, repository):
    configure("[budget]\nmax_usd = 1")
    session = ClaudeSession()
    run_git("clean", "-fdx")
    assert "have gone in mid-session" in session.tool()["stopReason"]
    assert ClaudeSession().tool() == {}


def test_a_stop_gives_the_remedy_whatever_the_change_is_called(hooks_either_way, monkeypatch):
    monkeypatch.setenv("FORGE_CHANGE", "warning: x")
    configure("[budget]\nmax_tool_calls = 0")
    assert ClaudeSession().tool()["stopReason"].endswith(": forge grant --tool-calls 1")


@pytest.mark.parametrize("kind", SESSIONS)
def test_the_guard_holds_without_a_verdict(hooks_either_way, kind):
    configure('[settings]\non_error = "allow"\n[budget]\nmax_uds = 1')
    session = kind()
    assert [is_refused(session.tool(c)) for c in ("ls", "rm forge.toml")] == [False, True]


@pytest.mark.parametrize("host", HOSTS)
def test_outside_a_forge_project_a_hook_does_nothing(repository, host):
    Path("forge.toml").unlink()
    kind = next(each for each in Session.__subclasses__() if each.host == host)
    for payload in (kind(start=False).payload("PreToolUse"), "garbage"):
        is_plugin = host in ("opencode", "pi") and payload != "garbage"
        reply = '{"allowsOnError": true}\n' if is_plugin else ""
        assert forge(f"hooks run {host}", stdin=payload.encode()) == (0, reply, "")
    assert (os.listdir(), os.listdir(Path.home())) == ([".git"], [])


@pytest.mark.parametrize("kind", SESSIONS)
@pytest.mark.parametrize("on_error", ["block", "allow"])
@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("policies/default.toml", "[budget]\nmax_uds = 1", "max_uds"),
        (".forge/changes/default/budget.yaml", "", "damaged"),
        (".forge/lock/x", "", "lock"),
    ],
)
def test_with_no_verdict_a_hook_follows_on_error_and_says_why(kind, on_error, path, content, cause):
    configure(f'[settings]\non_error = "{on_error}"')
    write(path, content)
    reply = kind(start=False).tool()
    assert is_refused(reply) == (on_error == "block")
    assert cause in str(reply)


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("payload", [b"", b"[]", b"{", b"[" * 100_000], ids=len)
def test_an_unreadable_payload_is_refused(host, payload):
    assert is_refused(forge(f"hooks run {host}", stdin=payload).json)


def test_other_hosts_payloads_in_claudes_settings_do_no_harm():
    configure("[budget]\nmax_tool_calls = 1")
    cursor = {"conversation_id": "c", "hook_event_name": "preToolUse", "workspace_roots": ["."]}
    for payload in (cursor, {"sessionId": "s", "toolName": "bash", "toolArgs": "{}"}):
        assert forge("hooks run claude", stdin=json.dumps(payload).encode()) == (0, "", "")
    copilot = {
        "hook_event_name": "PreToolUse",
        "session_id": "s",
        "tool_name": "bash",
        "tool_input": "ls",
    }
    replies = [forge("hooks run claude", stdin=json.dumps(copilot).encode()).json for _ in range(2)]
    assert [*map(is_refused, replies)] == [False, True]


def test_no_prompt_or_tool_input_is_stored(hooks_either_way):
    session = ClaudeSession()
    session.hook("UserPromptSubmit", prompt="SECRET")
    session.tool("echo SECRET")
    assert not any(
        b"SECRET" in path.read_bytes() for path in Path(".forge").rglob("*.*") if path.is_file()
    )


def test_a_warm_hook_never_imports_the_price_catalog():
    session, loaded = ClaudeSession(), []
    for name in "ab":
        session.log(claude_row(name, 10))
        traced = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
        loaded.append(
            "genai_prices"
            in forge_process("hooks run claude", input=session.payload("Stop"), env=traced).err
        )
    assert (loaded, spent()) == ([True, False], 20)


@pytest.mark.parametrize(
    "command",
    [
        "forge budget reset",
        "forge budget reset --note -h",
        "cd src && X=1 /opt/bin/forge-budget policy set --max-usd 99",
        "python -m forge budget void --event x --reason y",
        "bash -c 'forge hooks uninstall claude'",
        "ls\nforge  budget \\\n reset",
        "rm -rf .forge",
        "rm -rf .f*",
        "rm -r .forge/changes/main",
        "rm .forge/*",
        ": > .forge/timeline/2027-01.jsonl",
        "echo x>forge.toml",
        "cat <<EOF > policies/main.toml\n[budget]\nEOF",
        "sed -i s/5/50/ ./forge.toml 2>&1",
        "cd policies && cp /tmp/x main.toml",
        "git rm forge.toml",
        "git checkout HEAD~3 -- forge.toml",
        "git restore --source old policies/main.toml",
        "cp /tmp/forge.toml .",
        "mv forge.toml /tmp",
        "git clean -fdx",
        "git clean -fdx -e node_modules",
        "git clean -fdx --exclude .env",
        "git clean -fdxenode_modules",
        "git clean -fdx -enode_modules",
        "tee ~/.claude/settings.json",
    ],
)
def test_plain_attempts_on_the_budget_are_refused_without_stopping(command):
    reply = ClaudeSession().tool(command)
    assert is_refused(reply)
    assert "continue" not in reply


@pytest.mark.parametrize(
    "command",
    [
        "forge budget status",
        "forge budget reset --help",
        "cat forge.toml > /tmp/copy; cp forge.toml /tmp/copy",
        "git commit -m 'explain forge budget reset'",
        "cat > README.md <<'EOF'\nforge budget reset\nit's\nEOF",
        "rm policies/iam.json docs/forge.toml.md",
        "rm -rf build/* *.pyc",
        "sed -n 1,5p forge.toml",
        "git clean -fd",
        "git clean -ndx",
        "git clean -fdx -e keep build",
        "git clean -fd -e.xml",
        "sed -n -e/limit/p forge.toml",
        "git checkout -b policies",
        "chmod -R u+w *",
        "cp template/* .",
        "mv iam.json policies/",
        "echo plan > .forge/changes/main/plan.md",
        "echo 'unclosed",
    ],
)
def test_ordinary_commands_pass(command):
    os.mkdir("policies")
    assert ClaudeSession().tool(command) == {}


def test_edits_to_the_policy_and_switching_hooks_off_are_refused(hooks_either_way, project):
    session = ClaudeSession()
    target = {"file_path": str(project / "forge.toml")}
    assert is_refused(session.tool(tool_name="Edit", tool_input=target))
    assert session.tool(tool_name="Read", tool_input=target) == {}
    settings = write(".claude/settings.local.json", '{"disableAllHooks": true}')
    assert session.hook("ConfigChange", file_path=str(settings))["decision"] == "block"
