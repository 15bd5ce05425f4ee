"""The worker and its client, as real processes. Faults are in test_faults.py."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from forge import files, timeouts
from forge.hooks import hook
from forge.worker import client, control
from forge.worker.address import Address
from tests.support import (
    configure,
    events,
    forge_process,
    program,
    totals,
    unshare,
    write,
)
from tests.support.agents import claude_row
from tests.support.workers import (
    HOOK,
    RECORD,
    holder_of,
    socket_path,
    start_worker,
    tool_payload,
    traced,
    wait_until,
    worker_pid,
    workers_below,
)

pytestmark = pytest.mark.usefixtures("worker_on")


def test_the_first_hook_starts_the_worker_and_later_ones_load_next_to_nothing(agent):
    first = traced(HOOK, tool_payload(agent))
    wait_until(worker_pid)
    agent.log(claude_row("m1", 700))
    second = traced(HOOK, tool_payload(agent), {"FORGE_MAX_TOKENS": "500"})

    assert (first.served, second.served) == (False, True)
    assert "700 of 500 tokens" in json.loads(second.stdout)["stopReason"]
    assert totals().only("tokens", "tool_calls") == (700, 1)
    assert not {"os", "typing", "re", "json", "socket", "contextlib", "site"} & set(second.imports)


def test_the_clients_limit_on_input_is_the_hooks():
    assert client.MAX_HOOK_BYTES == hook.MAX_PAYLOAD_BYTES


def test_each_time_limit_allows_for_the_waits_inside_it():
    slowest_hook = timeouts.HOOK_SECONDS + timeouts.BUSY_EXTRA_SECONDS
    assert slowest_hook + timeouts.CLIENT_GRACE_SECONDS < timeouts.HOST_HOOK_SECONDS
    assert timeouts.WORKER_START_SECONDS + timeouts.WORKER_GREETING_SECONDS < timeouts.HOOK_SECONDS
    assert min(timeouts.COMMAND_SECONDS, timeouts.BACKGROUND_SECONDS) > timeouts.LOCK_SECONDS


@pytest.mark.parametrize(
    ("line", "stdin"),
    [
        ("budget record --change café --tokens 6 --max-tokens 5", ""),
        ("budget record --tokens 6 --usd 0.5 --json", ""),
        ("budget record --tokens many", ""),
        ("budget record --help", ""),
        ("budget check --max-usd 1", ""),
        ("statusline", '{"session_id": "s"}'),
        ("hooks run claude", "no JSON"),
        ("hooks run nobody", "{}"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_command_gives_the_same_through_the_worker(monkeypatch, line, stdin, encoding):
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    monkeypatch.setenv("FORGE_CHANGE", "c")
    configure("[budget]\nmax_usd = 2")
    start_worker()
    results = []
    for setting in "01":
        shutil.rmtree(".forge", ignore_errors=True)
        done = traced(["forge", *line.split()], stdin, {"FORGE_WORKER": setting})
        assert done.served == (setting == "1")
        results.append((done.returncode, done.stdout, done.stderr))
    assert results[0] == results[1]


def test_only_a_hook_starts_a_worker_and_not_when_it_is_off(agent, tmp_path):
    for line in ("budget record --tokens 1", "budget check", "statusline", "worker status"):
        assert forge_process(line, input="").code == 0
    off = {**os.environ, "FORGE_WORKER": "0"}
    assert traced(HOOK, tool_payload(agent), off).returncode == 0
    assert workers_below(tmp_path) == []
    refused = forge_process("worker start", env=off)
    assert (refused.code, "FORGE_WORKER" in refused.err) == (2, True)


def test_start_stop_and_status(tmp_path):
    assert "not running" in forge_process("worker status").out
    pid = start_worker()
    assert start_worker() == pid
    assert f"process {pid}" in forge_process("worker status").out
    path = socket_path()
    assert [each.stat().st_mode & 0o777 for each in (path, path.parent)] == [0o600, 0o700]

    assert forge_process("worker stop") == (0, "Stopped 1 worker.\n", "")
    wait_until(lambda: not workers_below(tmp_path))
    assert os.listdir(path.parent) == []
    assert forge_process("worker stop").out == "No worker is running.\n"


def test_it_ends_when_it_is_idle(tmp_path):
    assert forge_process("worker start --idle 1").code == 0
    wait_until(lambda: not workers_below(tmp_path))
    assert os.listdir(Path.home() / ".local/state/forge-budget/workers") == []


def test_it_ends_when_its_home_is_deleted(tmp_path):
    start_worker()
    shutil.rmtree(Path.home())
    wait_until(lambda: not workers_below(tmp_path))


def test_it_keeps_no_pipe_folder_or_group_of_the_hook_that_started_it(agent):
    reader, writer = os.pipe()
    traced(HOOK, tool_payload(agent), pass_fds=[writer])
    os.close(writer)
    pid = wait_until(worker_pid)

    with open(reader, "rb") as pipe:
        assert pipe.read() == b""
    assert os.getsid(pid) == pid
    wait_until(lambda: os.readlink(f"/proc/{pid}/cwd") == "/")


def test_it_is_given_no_secret_of_the_process_that_starts_it(tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", "SECRET")
    with mock.patch("subprocess.Popen") as launch:
        control.spawn(Address(str(tmp_path / "workers"), "name"), idle_seconds=1)

    given = launch.call_args.kwargs["env"]
    assert b"HOME" in given
    assert b"API_KEY" not in given


def test_each_call_brings_its_own_folder_variables_and_umask(tmp_path):
    start_worker()
    other = tmp_path / "other"
    other.mkdir()
    strict = {"FORGE_MAX_TOKENS": "0", "FORGE_ACTOR": "ann", "FORGE_ROOT": "."}
    for _ in range(2):
        there = traced(RECORD, env=strict, cwd=other, umask=0o077)
        here = traced(RECORD, env={"USER": "bob"}, umask=0o002)
        assert [(each.served, each.returncode) for each in (there, here)] == [(True, 1), (True, 0)]

    assert [event["actor"] for event in events("record")] == ["bob", "bob"]
    ledgers = [folder / ".forge/changes/c/budget.yaml" for folder in (other, Path())]
    assert [ledger.stat().st_mode & 0o777 for ledger in ledgers] == [0o600, 0o664]
    assert all("tokens: 2" in ledger.read_text() for ledger in ledgers)


def test_a_policy_edit_holds_at_once():
    start_worker()
    for ceiling, code in ((9, 0), (1, 1), (8, 0)):
        write("forge.toml", f"[budget]\nmax_tokens = {ceiling}")
        done = traced(RECORD)
        assert (done.served, done.returncode) == (True, code)


def test_a_kept_connection_is_not_lent_to_a_caller_with_other_libpq_settings(shared):
    start_worker()
    assert [(done.served, done.returncode) for done in map(traced, [RECORD] * 2)] == [(True, 0)] * 2
    assert traced(RECORD, env={"PGSSLMODE": "require"}).returncode == 3


def test_a_slow_call_holds_up_no_other(tmp_path):
    start_worker()
    forge_process("budget record --change c --tokens 1")
    other = tmp_path / "other"
    other.mkdir()
    with files.locked(Path(".forge/lock"), 1):
        slow = subprocess.Popen(RECORD, stdout=subprocess.DEVNULL)
        wait_until(lambda: holder_of(".forge/lock", tmp_path))
        quick = traced(RECORD, cwd=other)
        assert (quick.served, quick.returncode, slow.poll()) == (True, 0, None)
    assert (slow.wait(), totals().tokens) == (0, 2)


def test_a_hook_in_the_worker_ends_a_run(agent):
    start_worker()
    write("payload", tool_payload(agent))
    script = f"FORGE_MAX_TOOL_CALLS=0 {' '.join(HOOK)} <payload >reply; exec sleep 100"
    assert forge_process("budget run -- sh -c", script).code == 1
    assert json.loads(Path("reply").read_text())["continue"] is False


def test_a_verdict_stands_when_it_cannot_be_printed():
    start_worker()
    with open("/dev/full", "w") as full:
        done = subprocess.run([*RECORD, "--max-tokens=0"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, b"could not be printed" in done.stderr) == (1, True)


def test_a_long_home_has_a_worker_and_another_home_does_not_reach_it(tmp_path):
    home = tmp_path / ("long" * 50) / ("name" * 50)
    home.mkdir(parents=True)
    state = {"XDG_STATE_HOME": str(home / "state")}
    start_worker(env={**os.environ, "HOME": str(home), **state})
    assert traced(RECORD, env={"HOME": str(home), **state}).served
    assert not traced(RECORD, env=state).served


def test_with_a_read_only_home_hooks_enforce_without_a_worker(agent, tmp_path):
    script = 'mount -o bind,ro "$HOME" "$HOME" && exec "$@"'
    command = [*unshare("m"), "sh", "-c", script, "sh", *HOOK]
    done = traced(command, tool_payload(agent), {"FORGE_MAX_TOOL_CALLS": "0"})
    assert json.loads(done.stdout)["stopReason"].startswith("BUDGET EXCEEDED")
    assert workers_below(tmp_path) == []


@pytest.mark.parametrize("sandbox", ["m", "n", "no new privileges", "file size limit"])
def test_a_confined_caller_does_not_use_the_worker_outside(sandbox):
    wrapper = {
        "no new privileges": lambda: [program("setpriv"), "--no-new-privs"],
        "file size limit": lambda: ["sh", "-c", 'ulimit -f 99999; exec "$@"', "sh"],
    }.get(sandbox, lambda: unshare(sandbox))()
    start_worker()
    done = traced([*wrapper, *RECORD])
    assert (done.served, done.returncode) == (False, 0)

    greeting = (
        f"from forge.worker.address import Address as A; import os; p = {str(socket_path())!r}"
    )
    greeting += "\nc = A(*os.path.split(p[:-5])).connect(); c.setblocking(True); print(c.recv(1))"
    ask = [sys.executable, "-c", greeting]
    assert subprocess.check_output([*wrapper, *ask]) == b"b''\n" != subprocess.check_output(ask)


def test_its_memory_and_descriptors_stay_flat(agent, tmp_path):
    """The benchmark watches 100,000 hooks. This catches a leak of a few kilobytes a call."""
    pid = start_worker()
    many = (
        "from forge.worker import address, client; import sys\n"
        "rights = address.own_confinement()\n"
        "for payload in sys.stdin.buffer:\n"
        "    call = client.Call(['hooks', 'run', 'claude']); call.stdin = payload\n"
        "    assert call.ask(address.address_for(rights).connect(), rights) == 0\n"
    )

    def use_after(hooks):
        payloads = "\n".join(agent.payload("UserPromptSubmit") for _ in range(hooks))
        subprocess.run([sys.executable, "-c", many], input=payloads, text=True, check=True)
        pids = workers_below(tmp_path)
        pages = max(int(Path(f"/proc/{each}/statm").read_text().split()[1]) for each in pids)
        return pages * os.sysconf("SC_PAGE_SIZE"), len(os.listdir(f"/proc/{pid}/fd")) - len(pids)

    (early_bytes, early_files), (late_bytes, late_files) = use_after(300), use_after(700)
    assert late_bytes - early_bytes < 2 * 1024 * 1024
    assert late_files <= early_files + 1
