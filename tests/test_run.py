import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.agents import ClaudeSession, claude_row
from tests.support import configure, forge, forge_process, record, totals, write

RUN = "budget run --change c"


def run(script, flags=""):
    return forge_process(f"{RUN} {flags} -- sh -c", script)


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"


@pytest.mark.parametrize(("script", "code"), [("true", 0), ("exit 1", 4), ("kill -9 $$", 4)])
def test_within_budget_the_exit_code_tells_success_from_failure(script, code):
    assert run(f"echo only this; {script}")[:2] == (code, "only this\n")


def test_it_refuses_to_start_when_over_or_under_a_broken_policy():
    record("--tokens 2")
    assert run("touch ran", "--max-tokens 1").code == 1
    configure("broken")
    assert run("touch ran").code == 2
    assert not Path("ran").exists()


def test_a_missing_command_is_a_bad_argument():
    assert forge_process(f"{RUN} -- no-such-program --help").code == 2


def test_the_change_and_ceilings_reach_the_command_and_a_zero_exit_hides_nothing(either_store):
    result = run("cd /; forge budget record --usd 3; true", "--max-usd 2.5")
    assert result.code == 1
    assert "usd 3.00/2.50" in result.out
    assert totals()[1] == 3 * 10**9


@pytest.mark.parametrize(
    ("crossing", "named"),
    [
        ("forge budget record --tokens 2 --max-tokens 1", "tokens 2/1"),
        ("FORGE_MAX_USD=1 forge budget record --usd 2 --change other", "usd 2.00/1.00"),
        ("forge budget record --tool-calls 2 --session s", "session tool_calls 2/1"),
    ],
)
def test_a_crossing_that_only_an_inner_record_knows_of_ends_the_run(crossing, named):
    configure("[session]\nmax_tool_calls = 1")
    result = run(f"{crossing} >/dev/null 2>&1; sleep 600")
    assert result.code == 1
    assert f"BUDGET EXCEEDED — {named}" in result.err


def test_a_hook_with_its_own_ceiling_ends_the_run():
    payload = ClaudeSession(start=False).payload("PreToolUse", tool_name="Bash", tool_use_id="t")
    write("payload", payload)
    result = run("FORGE_MAX_TOOL_CALLS=0 forge hooks run claude < payload >/dev/null; sleep 600")
    assert result.code == 1
    assert "tool_calls 1/0" in result.err


def test_a_session_on_another_change_is_billed_there_to_the_end():
    session = ClaudeSession(start=False)
    write("start", session.payload("UserPromptSubmit"))
    configure('[settings]\non_error = "allow"')
    write("reply", json.dumps(claude_row("m", 70, row={"timestamp": None})) + "\n")
    session.log()
    hooks = (
        "FORGE_MAX_USD=unreadable forge hooks run claude < start; forge hooks run claude < start"
    )
    assert run(f"export FORGE_CHANGE=other; {hooks}; cat reply >> {session.path}").code == 0
    assert (totals("other")[0], totals()[0]) == (70, 0)


def test_another_projects_crossing_leaves_the_run_alone(tmp_path):
    (other := tmp_path / "other").mkdir()
    assert run(f"FORGE_ROOT={other} forge budget record --tokens 2 --max-tokens 1; true").code == 0


def test_a_run_that_nothing_reported_to_says_so():
    assert "no hook of codex reported" in forge_process(f"{RUN} -- true npx codex").err
    assert "nothing was recorded" in run("true").err
    assert "no hook" not in run("forge budget record --tokens 1").err


def test_the_whole_group_is_ended_politely():
    script = "trap 'echo tidied; exit 0' TERM; sleep 600 & echo $! > pid;"
    script += "forge budget record --tokens 2; wait"
    result = run(script, "--max-tokens 1")
    assert (result.code, result.out.splitlines()[-1]) == (1, "tidied")
    assert not is_running(Path("pid").read_text().strip())


def test_a_command_that_will_not_go_is_killed(monkeypatch):
    monkeypatch.setattr("forge.run.child.POLITE_SECONDS", 0.1)
    script = "trap '' TERM; echo $$ > pid; forge budget record --tokens 2; sleep 600"
    assert forge(f"{RUN} --max-tokens 1 -- sh -c", script).code == 1
    assert not is_running(Path("pid").read_text().strip())


def test_a_policy_file_that_vanishes_during_the_run_is_not_green():
    configure("[budget]\nmax_usd = 1")
    result = run("rm forge.toml; forge budget record --usd 5")
    assert result.code == 2
    assert "forge.toml has gone" in result.err


def test_an_agent_stopped_for_want_of_a_verdict_is_not_green():
    result = run("echo garbage | forge hooks run claude")
    assert result.code == 3
    assert "not a JSON object" in result.err


def test_a_command_does_not_run_on_blind(monkeypatch):
    monkeypatch.setattr("forge.run.supervisor.BLIND_SECONDS", 0)
    assert forge(f"{RUN} -- sh -c", "echo broken > forge.toml; sleep 600").code == 2


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_signals_pass_through(name):
    script = f"trap 'echo got it; exit 0' {name}; echo ready; while :; do sleep 0.05; done"
    number = getattr(signal, f"SIG{name}")
    with subprocess.Popen(
        ["forge", *RUN.split(), "--", "sh", "-c", script],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(number)
        assert (process.communicate()[0], process.returncode) == ("got it\n", 0)


def test_the_terminal_passes_through_with_job_control():
    terminal, device = pty.openpty()
    become_shell = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '-i'])"
    shell = subprocess.Popen([sys.executable, "-c", become_shell], stdin=device)

    def send(keys, expected):
        os.write(terminal, keys.encode())
        screen, deadline = "", time.time() + 60
        while expected not in screen and time.time() < deadline:
            if select.select([terminal], [], [], 0.1)[0]:
                screen += os.read(terminal, 4096).decode(errors="replace")
        assert expected in screen

    try:
        send(f"forge {RUN} -- sh -c 'echo $((6*7)); read a; echo got-$a'\n", "42")
        send("\x1a", "Stopped")
        send("fg; echo code-$?\n", "got-$a")
        send("hello\n", "code-0")
    finally:
        shell.kill()
        shell.wait()
