"""`run` with a host whose hooks are silent, in a folder that is no project, and with `--wait`."""

import json
import os
from datetime import timedelta
from pathlib import Path

import pytest

from forge.core import clock
from tests.support import configure, forge, forge_process, record, totals, write
from tests.support.agents import ClaudeSession, claude_row

pytestmark = pytest.mark.slow


@pytest.fixture
def claude(tmp_path, monkeypatch):
    """A program called `claude`, which runs its last argument as a script."""
    script = (
        '#!/bin/sh\ncase "$1" in --version|doctor) exit;; esac\nfor last; do :; done\neval "$last"'
    )
    write(tmp_path / "bin/claude", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


def spending(session, folder=None):
    """Return a script that logs a response of 70 tokens, as Claude Code would."""
    session.path = write(Path.home() / f".claude/projects/p/{session.id}.jsonl", "")
    row = {"sessionId": session.id, "cwd": str(folder or session.cwd), "timestamp": "NOW"}
    write("row", json.dumps(claude_row("m", 70, row=row)) + "\n")
    return f'sleep 0.05; sed "s/NOW/$(date -u +%FT%T.%3NZ)/" row >> {session.path}'


@pytest.mark.parametrize(
    ("installed", "flags", "cause"),
    [
        (False, "", "forge hooks install claude"),
        (True, "--bare", "--bare skips"),
        ('{"disableAllHooks": true}', "", "disableAllHooks"),
    ],
)
def test_a_host_whose_hooks_would_not_load_is_not_started(claude, installed, flags, cause):
    if installed:
        forge("hooks install claude")
    if isinstance(installed, str):
        write(".claude/settings.json", installed)
    result = forge(f"budget run -- claude {flags}", "touch ran")
    assert (result.code, cause in result.err, Path("ran").exists()) == (3, True, False)


@pytest.mark.parametrize("then", ["true", "sleep 600"])
def test_spend_with_no_hook_ends_the_run_and_is_counted(claude, then):
    script = f"{spending(ClaudeSession(start=False))}; {then}"
    result = forge("budget run --change c -- claude --settings {}", script)
    assert (result.code, "spent while no hook reported" in result.err) == (3, True)
    assert totals().tokens == 70


def test_a_session_that_is_not_the_runs_own_does_not_end_it(claude, tmp_path):
    configure("[budget]\nmax_usd = 5")
    forge("hooks install claude")
    elsewhere = spending(ClaudeSession(start=False), tmp_path)
    assert forge("budget run -- claude", elsewhere).code == 0
    assert forge("budget run -- sh -c", spending(ClaudeSession(start=False))).code == 0
    script = spending(watched := ClaudeSession(start=False))
    write("start", watched.payload("UserPromptSubmit"))
    hook = "sleep 0.05; env -u FORGE_RUN_FILE forge hooks run claude < start"
    assert forge("budget run -- claude", f"{hook}; {script}").code == 0


@pytest.mark.parametrize(("ceiling", "code"), [("--max-usd 5", 3), ("--max-tool-calls 5", 0)])
def test_a_session_with_no_log_ends_a_run_that_needs_its_tokens(ceiling, code):
    write("batch", ClaudeSession(start=False).payload("PostToolBatch"))
    assert forge(f"budget run {ceiling} -- sh -c", "forge hooks run claude < batch").code == code


@pytest.mark.parametrize("in_git", [False, True])
def test_it_makes_no_folder_a_project_and_still_keeps_the_spend(request, in_git):
    if in_git:
        request.getfixturevalue("repository")
    before = set(Path().rglob("*"))
    run = "budget run --max-tokens 5 -- forge budget record --tokens 3"
    assert [forge_process(run).code for _ in range(2)] == [0, 1]
    assert totals("main" if in_git else "default").tokens == 6
    assert ClaudeSession().tool() == {}
    assert totals("main" if in_git else "default").tool_calls == 0
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize(("table", "minutes"), [('rolling."1h"', 70), ("daily", 12 * 60)])
def test_wait_starts_the_command_once_there_is_room(set_clock, monkeypatch, table, minutes):
    def sleep(seconds):
        if seconds == 2:
            assert not Path("ran").exists()
            set_clock(clock.stamp(clock.now() + timedelta(minutes=10)))

    configure(f'[settings]\ntimezone = "UTC"\n[{table}]\nmax_tokens = 5')
    set_clock("2026-03-01T12:00:00Z")
    began = clock.now()
    record("--tokens 6")
    monkeypatch.setattr("forge.run.supervisor.time.sleep", sleep)
    result = forge("budget run --wait -- touch ran")
    assert (result.code, Path("ran").exists(), result.err.count("waiting for")) == (0, True, 1)
    assert clock.now() - began == timedelta(minutes=minutes)


def test_wait_does_not_wait_for_a_ceiling_that_has_no_end():
    configure("[daily]\nmax_tokens = 5")
    record("--tokens 6")
    result = forge("budget run --wait --change c --max-tokens 5 -- touch ran")
    assert (result.code, "does not wait" in result.err, Path("ran").exists()) == (1, True, False)
