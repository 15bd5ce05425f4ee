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

from tests.support import configure, forge, forge_process, program, record, totals, write
from tests.support.agents import ClaudeSession, claude_row

pytestmark = pytest.mark.slow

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
    assert totals().usd_nanos == 3 * 10**9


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
    assert (totals("other").tokens, totals().tokens) == (70, 0)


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


def wait_until(condition):
    deadline = time.time() + 60
    while not condition():
        assert time.time() < deadline
        time.sleep(0.02)


def start(script, number=signal.SIGINT):
    """Start a run in a session of its own, and wait until its command has printed a line."""
    process = subprocess.Popen(
        ["forge", *RUN.split(), "--", "sh", "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    return process, process.stdout.readline()


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT"])
@pytest.mark.parametrize("tidies", [False, True])
def test_a_signal_that_ends_the_command_ends_the_run_alike(name, tidies):
    number = getattr(signal, f"SIG{name}")
    trap = f"trap 'exit {128 + number}' {name};" if tidies else ""
    process, _ = start(f"ulimit -c 0; {trap} echo; while :; do sleep 0.05; done", number)
    process.send_signal(number)
    assert f"interrupted by SIG{name}" in process.communicate()[1]
    assert process.returncode == -number


@pytest.mark.parametrize("script", ["kill -INT $$", "kill -TERM $$", "exit 130"])
def test_a_command_that_signals_itself_has_failed(script):
    assert run(script).code == 4


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_the_group_does_not_outlive_a_killed_run(kill):
    process, line = start("trap '' TERM; sleep 600 & echo $$ $!; wait")
    kill(process.pid, signal.SIGKILL)
    process.communicate(timeout=60)
    wait_until(lambda: not any(map(is_running, line.split())))


class Shell:
    """An interactive bash on a terminal of its own."""

    def __init__(self):
        self.terminal, device = pty.openpty()
        become_shell = (
            "import os, signal; os.login_tty(0); signal.signal(signal.SIGINT, signal.SIG_DFL);"
            "os.execvp('bash', ['bash', '--norc', '-i'])"
        )
        environment = {**os.environ, "PS1": "prompt> ", "TERM": "xterm"}
        self.process = subprocess.Popen(
            [sys.executable, "-c", become_shell], stdin=device, env=environment
        )
        self.device, self.unread = device, ""
        self.send("", "prompt> ")

    def send(self, keys, expected):
        """Type some keys, and return what is shown before the expected text."""
        os.write(self.terminal, keys.encode())
        deadline = time.time() + 60
        while expected not in self.unread:
            assert time.time() < deadline, self.unread
            if select.select([self.terminal], [], [], 0.1)[0]:
                self.unread += os.read(self.terminal, 4096).decode(errors="replace")
        shown, _, self.unread = self.unread.partition(expected)
        return shown


@pytest.fixture
def shell():
    shell = Shell()
    yield shell
    os.close(shell.terminal)
    os.close(shell.device)
    shell.process.send_signal(signal.SIGHUP)
    shell.process.wait()


ASKS = f"forge {RUN} -- sh -c 'echo $((6*7)); read a </dev/tty; echo got-$a'"
PLUMBING = ["{}", "echo x | {}", "{} | cat", "{} </dev/null"]


@pytest.mark.parametrize("plumbing", PLUMBING)
def test_the_terminal_passes_through_with_job_control(shell, plumbing):
    shell.send(plumbing.format(ASKS) + "\n", "42\r")
    shell.send("\x1a", "Stopped")
    shell.send("", "prompt> ")
    shell.send("fg; echo code-$?\n", "got-$a")
    shell.send("hello\n", "got-hello")
    shell.send("", "code-0")


def test_a_run_in_the_background_waits_for_the_terminal(shell):
    shell.send(f"set -b; {ASKS} &\n", "Stopped")
    shell.send("fg\n", "fg")
    shell.send("hello\n", "got-hello")


@pytest.mark.parametrize("launch", ["source", "sh"])
def test_a_pager_keeps_the_keyboard_while_the_command_runs(shell, launch):
    command = "seq 500; until [ -e done ]; do sleep 0.05; done"
    write("job", f"forge {RUN} -- sh -c '{command}' | {program('less')}; echo code-$?")
    shell.send(f"{launch} ./job\n", "20\r")
    shell.send("400g", "410\r")
    write("done", "")
    assert "Stopped" not in shell.send("q", "code-0")


def test_the_command_and_its_reader_take_turns_at_the_terminal(shell):
    command = "read a </dev/tty; echo $a; until [ -e done ]; do sleep 0.05; done"
    reader = "read a; echo got-$a; read b </dev/tty; echo got-$b; touch done"
    shell.send(f"forge {RUN} -- sh -c '{command}' | sh -c '{reader}'; echo code-$?\n", "code-$?")
    shell.send("one\n", "got-one")
    shell.send("two\n", "got-two")
    shell.send("", "code-0")


@pytest.mark.parametrize("plumbing", PLUMBING)
@pytest.mark.parametrize("launch", ["source", "bash", "sh"])
def test_ctrl_c_stops_a_shell_loop(shell, launch, plumbing):
    # The sleeps are short because Python sleeps through a signal that comes just as one begins.
    waits = "import time; print('ready', flush=True); [time.sleep(0.05) for _ in range(12000)]"
    step = plumbing.format(f'forge {RUN} -- {sys.executable} -c "{waits}"')
    write("loop", f"for i in 1 2; do {step}; touch went-on; done")
    shell.send(f"{launch} ./loop\n", "ready")
    shell.send("\x03", "prompt> ")
    assert not Path("went-on").exists()


def test_a_command_that_handles_ctrl_c_carries_on(shell):
    script = 'trap "echo caught-$((6*7))" INT; echo $((6*7)); until read a; do :; done; exit 1'
    shell.send(f"forge {RUN} -- sh -c '{script}'; echo code-$?\n", "42\r")
    shell.send("\x03", "^C")
    shell.send("on\n", "caught-42")
    shell.send("", "code-4")


def test_a_crossed_flag_is_named_as_the_flag():
    run = forge_process("budget run --change c --max-usd 1 -- forge budget record --usd 2")
    assert (run.code, "--max-usd" in run.err, "FORGE_MAX_USD" in run.out + run.err) == (
        1,
        True,
        False,
    )
