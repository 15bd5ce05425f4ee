"""Imports that find logs by themselves, tell projects apart, and reach the personal budget."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from forge.core import clock
from tests.support import configure, forge, forge_process, run_git, snapshot, totals, write
from tests.support.agents import (
    ClaudeSession,
    CopilotSession,
    OpenCodeSession,
    PiSession,
    append_rows,
    claude_row,
    codex_totals,
)

HOSTS = ("claude", "codex", "gemini", "opencode", "pi", "copilot")


@pytest.fixture(autouse=True)
def personal_budget(project):
    assert forge("init --global --no-hooks").code == 0
    configure("[budget]\nmax_usd = 1000")


@pytest.fixture
def blog(project):
    """Another folder in which the user has worked."""
    folder = project.with_name("blog")
    folder.mkdir()
    return folder


def leave_log(host, folder, tokens, tool_ids=()):
    """Leave the log of a session with one response in the host's usual place."""
    name, home, now = os.urandom(12).hex(), Path.home(), clock.stamp(clock.now())
    if host == "claude":
        row = claude_row(name, tokens, tool_ids, row={"sessionId": name, "cwd": str(folder)})
        return append_rows(home / f".claude/projects/any/{name}.jsonl", row)
    if host == "codex":
        meta = {"type": "session_meta", "payload": {"id": name, "cwd": str(folder)}}
        log = home / f".codex/sessions/2026/12/25/rollout-{name}.jsonl"
        return append_rows(log, meta, codex_totals(tokens) | {"timestamp": now})
    if host == "gemini":
        write(home / f".gemini/tmp/{name}/.project_root", str(folder))
        row = {"type": "gemini", "id": name, "timestamp": now, "tokens": {"input": tokens}}
        log = home / f".gemini/tmp/{name}/chats/session-{name}.jsonl"
        return append_rows(log, {"sessionId": name}, row)
    kinds = {"opencode": OpenCodeSession, "pi": PiSession, "copilot": CopilotSession}
    session = kinds[host](start=False)
    session.cwd, session.path = str(folder), home / f".pi/agent/sessions/any/{name}.jsonl"
    session.responses = tokens  # Copilot numbers the rows of all sessions together.
    session.respond(tokens)
    return session.path


def personal(measure="tokens", by="project"):
    """Return what the personal budget's records add up to, for each value of a field."""
    sums = {}
    for line in forge("timeline --global --json --event budget.record").out.splitlines():
        event = json.loads(line)
        sums[event[by]] = sums.get(event[by], 0) + event[measure]
    return sums


def test_a_global_import_finds_every_hosts_logs_and_names_their_projects(project, blog):
    for host in HOSTS:
        leave_log(host, project, 1)
        leave_log(host, blog, 100)

    first, again = (forge("budget import --global --json").json["imported"] for _ in range(2))

    assert (first["tokens"], first["records"], again["records"]) == (606, 12, 0)
    assert personal(by="host") == dict.fromkeys(HOSTS, 101)
    assert personal() == {"shop": 6, "blog": 600}
    assert not Path(".forge").exists() and not any(blog.iterdir())


@pytest.mark.parametrize("host", HOSTS)
def test_a_project_takes_only_its_own_sessions_and_passes_them_on_once(host, project, blog):
    (project / "src").mkdir()
    leave_log(host, project / "src", 1)
    leave_log(host, blog, 100)

    for _ in range(2):
        assert forge(f"budget import {host} --change c").code == 0

    assert (totals().tokens, personal()) == (1, {"shop": 1})
    forge("budget import --global")
    assert personal() == {"shop": 1, "blog": 100}


def test_a_project_import_after_a_global_one_doubles_nothing(either_store, project):
    leave_log("claude", project, 7, ["Bash:0"])
    forge("budget import --global")
    forge("budget import claude --change c")
    assert (totals().tokens, totals().tool_calls) == (7, 1)
    assert (personal(by="host"), personal("tool_calls", by="host")) == (
        {"claude": 7},
        {"claude": 1},
    )


def test_the_sessions_of_a_worktree_belong_to_its_project(repository):
    run_git("worktree", "add", "-q", "../fix")
    leave_log("claude", repository.with_name("fix"), 7)
    assert forge("budget import claude --json").json["tokens"] == 7


def test_a_named_path_is_taken_whole_with_a_note_of_what_came_from_elsewhere(project, blog):
    own, _ = leave_log("claude", project, 1), leave_log("claude", blog, 100)
    assert "outside this project" not in forge("budget import claude --change c", own).err
    result = forge("budget import claude --change c", own.parent)
    assert "1 session in these logs came from outside this project" in result.err
    assert totals().tokens == 101


def test_it_says_when_there_is_nothing_to_take(blog):
    assert "in their usual places" in forge("budget import --global").err
    leave_log("claude", blog, 100)
    assert "worked in this project" in forge("budget import claude --change c").err


@pytest.mark.parametrize("words", ["--global", "--change c", "claude --change c ../home/.claude"])
def test_a_dry_run_writes_nothing_and_foretells_the_import(either_store, words, project, blog):
    for host in HOSTS:
        leave_log(host, project, 1)
        leave_log(host, blog, 100)
    before = snapshot("..")

    foretold = forge(f"budget import {words} --json --dry-run").json

    assert snapshot("..") == before
    done = forge(f"budget import {words} --json").json
    assert foretold["imported"].pop("dry_run") and not done["imported"].pop("dry_run")
    assert foretold == done and done["imported"]["records"]


def test_a_dry_run_in_a_project_warns_of_a_personal_ceiling(project):
    write(Path.home() / ".config/forge-budget/forge.toml", "[daily]\nmax_tokens = 5")
    leave_log("claude", project, 7)
    result = forge("budget import claude --change c --dry-run")
    assert result.code == 0 and "would cross a ceiling: personal daily tokens 7/5" in result.err


def test_one_unreadable_log_does_not_keep_the_others_out(project):
    write(Path.home() / ".local/share/opencode/opencode.db", "not a database, by the look of it")
    for host in ("claude", "pi", "copilot"):
        leave_log(host, project, 1)
    leave_log("claude", project, 1).with_name("gone.jsonl").symlink_to("nowhere")

    result = forge("budget import --global")

    assert (result.code, personal()) == (2, {"shop": 4})
    assert "opencode.db cannot be read" in result.err and "gone.jsonl cannot be read" in result.err


def live_session():
    session = ClaudeSession(start=False)
    session.path = Path.home() / f".claude/projects/shop/{session.id}.jsonl"
    return session


def log_reply(session, tokens, *tool_ids):
    row = {"sessionId": session.id, "cwd": session.cwd, "uuid": os.urandom(8).hex()}
    session.log(claude_row(os.urandom(12).hex(), tokens, tool_ids, row=row))


def test_a_live_session_and_a_global_import_count_everything_once():
    session = live_session()
    log_reply(session, 1, "Bash:0")
    forge("budget import --global")
    session.hook("UserPromptSubmit")
    log_reply(session, 10, "Bash:1")
    forge("budget import --global")
    session.tool(tool_use_id="Bash:1")
    forge("budget import --global")
    assert (personal(), personal("tool_calls")) == ({"shop": 11}, {"shop": 2})
    assert (totals("default").tokens, totals("default").tool_calls) == (10, 1)


def test_calls_that_only_the_personal_budget_watched_reach_each_budget_once():
    Path("forge.toml").unlink()
    session = live_session()
    session.hook("UserPromptSubmit")
    log_reply(session, 10, "Bash:0")
    session.tool(tool_use_id="Bash:0")
    configure("[budget]\nmax_usd = 1000")

    imported = forge("budget import claude --change c --json").json["imported"]

    assert (imported["tokens"], imported["tool_calls"]) == (10, 1)
    assert (personal(), personal("tool_calls")) == ({"shop": 10}, {"shop": 1})


def test_calls_that_only_the_project_watched_reach_each_budget_once():
    policy = Path.home() / ".config/forge-budget/forge.toml"
    policy.rename("aside")
    session = live_session()
    session.hook("UserPromptSubmit")
    log_reply(session, 10, "Bash:0")
    session.tool(tool_use_id="Bash:0")
    Path("aside").rename(policy)

    assert forge("budget import claude --change c --json").json["imported"]["records"] == 0
    assert (personal(), personal("tool_calls")) == ({"shop": 10}, {"shop": 1})


@pytest.mark.slow
def test_a_long_import_lets_live_hooks_in(project):
    replies, session, hooks = 30_000, ClaudeSession(), 0
    row = json.dumps(claude_row("NAME", 1, row={"timestamp": "2026-01-01T00:00:00Z"})) + "\n"
    append_rows("old.jsonl", *(row.replace("NAME", f"msg_{n:024}") for n in range(replies)))
    command = ["forge", "budget", "import", "claude", "old.jsonl", "--change", "old"]

    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None and not Path(".forge/changes/old").exists():
            time.sleep(0.01)
        while job.poll() is None:
            call = {"tool_name": "Read", "tool_input": {"line": hooks}, "tool_use_id": f"t{hooks}"}
            answer = forge_process("hooks run claude", input=session.payload("PreToolUse", **call))
            assert answer.json == {}
            hooks += 1

    assert (job.returncode, totals("old").tokens, totals("default").tool_calls) == (
        0,
        replies,
        hooks,
    )
    lines = b"".join(path.read_bytes() for path in sorted(Path(".forge/timeline").iterdir()))
    assert lines.index(b'"tool":"Read"') < lines.rindex(b'"change":"old"')
