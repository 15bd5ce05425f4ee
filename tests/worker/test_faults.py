"""Whatever happens to the worker, the client gives the verdict and nothing counts twice."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from forge import files
from forge.core.context import Context
from forge.hooks.hook import HookDeadline
from forge.timeouts import BUSY_EXTRA_SECONDS
from tests.support import (
    configure,
    events,
    forge,
    forge_process,
    totals,
    write,
)
from tests.support.agents import claude_row
from tests.support.workers import (
    HOOK,
    RECORD,
    holder_of,
    socket_path,
    start_worker,
    stop_workers,
    tool_payload,
    traced,
    wait_until,
    worker_pid,
    workers_below,
)

pytestmark = pytest.mark.usefixtures("worker_on")
NOBODY = 65534
# Each names the function of the worker's after which the fault strikes.
MOMENTS = {
    "before any write": ("forge.budget.record", "BudgetWrite.open"),
    "after the first store": ("forge.budget.record", "BudgetWrite.commit"),
    "after every store": ("forge.budget.outbox", "UnsettledSpend.settle"),
    "before the reply": ("forge.cli.console", "Console.out"),
}
SABOTAGE = """
import importlib, os, sys
if "--serve" in sys.argv:
    owner, name = {function!r}.split(".")
    owner = getattr(importlib.import_module({module!r}), owner)
    original = getattr(owner, name)
    def fail_after(*arguments, **options):
        result = original(*arguments, **options)
        open({mark!r}, "w").close()
        {fault}
        return result
    setattr(owner, name, fail_after)
"""


@pytest.fixture
def doomed_worker(tmp_path, monkeypatch):
    """Starts a real worker that sends itself a signal once a function has returned."""

    def start(module, function, fault="os.kill(os.getpid(), 9)"):
        mark = tmp_path / "struck"
        code = SABOTAGE.format(module=module, function=function, fault=fault, mark=str(mark))
        monkeypatch.setenv(
            "PYTHONPATH", str(write(tmp_path / "site/sitecustomize.py", code).parent)
        )
        start_worker()
        return mark

    return start


@pytest.fixture(params=[False, True], ids=["one-budget", "two-budgets"])
def personal(request):
    if request.param:
        write(Path.home() / ".config/forge-budget/forge.toml", "[daily]\nmax_usd = 100")
    return request.param


def personal_totals():
    rows = forge("budget report --global --json").json
    return sum(row["tokens"] for row in rows), sum(row["tool_calls"] for row in rows)


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_record_without_an_id_counts_once(either_store, personal, doomed_worker, moment):
    struck = doomed_worker(*MOMENTS[moment])
    done = traced([*RECORD, "--max-tokens=0"])

    assert (struck.exists(), done.served, done.returncode) == (True, False, 1)
    assert done.stdout.count("tokens=1 usd=0.00 tool_calls=0 (records=1)") == 1
    assert forge("budget record --change c --tokens 10").code == 0
    assert totals().only("tokens", "records") == (11, 2)
    assert not personal or personal_totals() == (11, 0)


def test_a_record_counts_once_when_both_tries_meet_an_outage(shared, doomed_worker):
    forge("budget record --change c --tokens 10")
    struck = doomed_worker(*MOMENTS["after every store"])
    shared.stop()
    assert (traced(RECORD).returncode, struck.exists()) == (3, True)
    shared.start()
    assert totals().tokens == 11
    forge("budget record --change c --tokens 100")
    assert totals().tokens == 111


@pytest.mark.parametrize("call_id", ["toolu_01A09q90qw90lq917835lq9", "call_0", None])
@pytest.mark.parametrize("moment", [*list(MOMENTS)[:3], "after the session is saved"])
def test_a_hook_counts_once_also_for_the_breaker(agent, personal, doomed_worker, moment, call_id):
    configure("[breaker]\nmax_repeats = 2")
    struck = doomed_worker(*MOMENTS.get(moment, ("forge.hooks.hook", "Hook.answer")))
    agent.log(claude_row("m1", 700))
    done = traced(HOOK, tool_payload(agent, tool_use_id=call_id))

    assert (struck.exists(), done.served, done.returncode, done.stdout) == (True, False, 0, "")
    assert totals().only("tokens", "tool_calls") == (700, 1)
    assert not personal or personal_totals() == (700, 1)
    assert "continue" not in agent.tool()
    assert "2 times in a row" in agent.tool()["stopReason"]


def test_a_breakers_trip_is_logged_once(agent, doomed_worker):
    configure("[breaker]\nmax_repeats = 1")
    traced(HOOK, tool_payload(agent), {"FORGE_WORKER": "0"})
    struck = doomed_worker(*MOMENTS["after every store"])
    done = traced(HOOK, tool_payload(agent))

    assert (struck.exists(), json.loads(done.stdout)["continue"]) == (True, False)
    assert len(events("breaker.tripped")) == 1


def test_after_a_death_just_past_the_reply_the_run_is_still_told(agent, doomed_worker):
    struck = doomed_worker("forge.worker.serving", "Caller.await_reader")
    inbox = write("inbox", "")
    variables = {"FORGE_MAX_TOOL_CALLS": "0", "FORGE_RUN_FILE": str(inbox)}
    done = traced(HOOK, tool_payload(agent), variables)

    assert (struck.exists(), json.loads(done.stdout)["continue"]) == (True, False)
    assert '"claude", true' in inbox.read_text()
    assert totals().tool_calls == 1


@pytest.mark.parametrize(
    "fault", ["os.kill(os.getpid(), 19)", "__import__('time').sleep(600)"], ids=["stopped", "hung"]
)
def test_a_handler_that_hangs_with_the_lock_is_replaced(agent, doomed_worker, fault):
    struck = doomed_worker(*MOMENTS["after the first store"], fault)
    done = traced(HOOK, tool_payload(agent), {"FORGE_MAX_TOOL_CALLS": "0"})
    assert (struck.exists(), done.served) == (True, False)
    assert "1 of 0 tool calls" in json.loads(done.stdout)["stopReason"]


def test_a_handler_on_a_busy_machine_is_given_the_time_that_it_asks_for(agent, doomed_worker):
    # The first pause is a busy machine, and the second goes past the usual deadline.
    pauses = "__import__('time').sleep(0.7 if arguments[0]._context.seconds_left(9) < 4 else 4)"
    doomed_worker("forge.hooks.hook", "Hook._open", pauses)
    done = traced(HOOK, tool_payload(agent))
    assert (done.served, done.stdout, totals().tool_calls) == (True, "", 1)


def test_a_second_try_long_after_the_deadline_gets_no_time_of_its_own():
    context = Context.of_process()._replace(deadline=time.monotonic() - BUSY_EXTRA_SECONDS)
    deadline = HookDeadline(context)
    assert deadline.is_machine_busy()
    assert deadline.context.with_more_time(BUSY_EXTRA_SECONDS).out_of_time()


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL])
def test_a_stopped_worker_or_a_stale_socket_is_replaced(agent, tmp_path, number):
    old, path = start_worker(), socket_path()
    for pid in workers_below(tmp_path):
        os.kill(pid, number)
    assert path.exists()
    hooks = []

    def is_served():
        hooks.append(traced(HOOK, tool_payload(agent)))
        return hooks[-1].served

    wait_until(is_served)
    assert {(done.returncode, done.stdout) for done in hooks} == {(0, "")}
    assert (totals().tool_calls, worker_pid() != old) == (len(hooks), True)


def test_the_whole_worker_is_killed_while_a_record_waits(tmp_path):
    start_worker()
    traced(RECORD)
    with files.locked(Path(".forge/lock"), 1):
        waiting = subprocess.Popen(RECORD, stdout=subprocess.DEVNULL)
        wait_until(lambda: holder_of(".forge/lock", tmp_path))
        stop_workers(tmp_path)
    assert (waiting.wait(), totals().tokens) == (0, 2)


def test_an_interrupted_record_is_not_made_later(tmp_path):
    start_worker()
    traced(RECORD)
    with files.locked(Path(".forge/lock"), 1):
        waiting = subprocess.Popen(
            RECORD,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        handler = wait_until(lambda: holder_of(".forge/lock", tmp_path))
        waiting.send_signal(signal.SIGINT)
        assert (waiting.communicate()[1], waiting.returncode) == (b"", 130)
    wait_until(lambda: handler not in workers_below(tmp_path))
    assert totals().tokens == 1


@pytest.mark.parametrize("is_warm", [False, True])
def test_thirty_hooks_at_once_share_one_worker_and_one_ceiling(agent, tmp_path, is_warm):
    write("forge.toml", "[budget]\nmax_tool_calls = 10")
    if is_warm:
        start_worker()
    hooks = []
    for number in range(30):
        with open(write(f"payload-{number}", tool_payload(agent))) as payload:
            hooks.append(subprocess.Popen(HOOK, stdin=payload, stdout=subprocess.PIPE))
    replies = [json.loads(each.communicate()[0] or "{}") for each in hooks]
    pid = wait_until(worker_pid)

    # On a busy machine some run out of time, and those are refused too.
    admitted = sum("continue" not in reply for reply in replies)
    assert {each.returncode for each in hooks} == {0}
    assert admitted <= 10
    assert totals().tool_calls == admitted + len(events("exceeded"))
    wait_until(lambda: {os.getsid(each) for each in workers_below(tmp_path)} == {pid})


@pytest.fixture
def own_copy(tmp_path, monkeypatch):
    """Puts a copy of Forge and of genai-prices first on the path, and gives their folder."""
    site = tmp_path / "site"
    for name in ("forge", "genai_prices"):
        shutil.copytree(Path(find_spec(name).origin).parent, site / name)
    monkeypatch.setenv("PYTHONPATH", str(site))
    return site


@pytest.mark.parametrize("changed", ["forge/version.py", "genai_prices/data.py"])
def test_an_upgrade_under_a_running_worker_is_noticed_at_once(own_copy, changed):
    old = start_worker()
    assert traced(RECORD).served
    with open(own_copy / changed, "a") as file:
        file.write("# A later build of the same version.\n")
    done = traced(RECORD)
    assert (done.served, done.returncode, totals().tokens) == (False, 0, 2)
    assert start_worker() != old
    assert traced(RECORD).served


def test_an_edit_in_a_checkout_ends_the_worker(own_copy, tmp_path):
    start_worker()
    with open(own_copy / "forge/core/wording.py", "a") as file:
        file.write("# An edit.\n")
    wait_until(lambda: not workers_below(tmp_path))


def test_two_installations_have_a_worker_each(own_copy):
    start_worker()
    assert not traced(HOOK, "{}").served
    wait_until(lambda: len(forge_process("worker status --json").json["workers"]) == 2)
    assert "another installation" in forge_process("worker status").out
    assert forge_process("worker stop").out == "Stopped 2 workers.\n"


def test_a_worker_that_cannot_start_says_why_and_hooks_go_on(own_copy, agent):
    write(own_copy / "forge/worker/server.py", "raise ImportError('a damaged file')")
    failed = forge_process("worker start")
    assert (failed.code, "a damaged file" in failed.err) == (3, True)
    done = traced(["forge", "hooks", "run", "claude"], tool_payload(agent))
    assert (done.returncode, totals().tool_calls) == (0, 1)


@contextmanager
def as_another_user():
    if os.geteuid():
        pytest.skip("only root can act as another user")
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


def test_another_user_cannot_reach_the_socket_and_gets_no_answer_if_it_is_opened_up(monkeypatch):
    start_worker()
    path = socket_path()
    monkeypatch.chdir(path.parent)
    with socket.socket(socket.AF_UNIX) as stranger:
        with as_another_user(), pytest.raises(PermissionError):
            stranger.connect(path.name)
        for each in (path, path.parent):
            each.chmod(0o777)
        with as_another_user():
            stranger.connect(path.name)
        assert stranger.recv(1) == b""


def test_another_users_socket_is_told_nothing(project, monkeypatch):
    start_worker()
    path = socket_path()
    forge_process("worker stop")
    monkeypatch.chdir(path.parent)
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.bind(path.name)
        with as_another_user():
            stranger.listen()
        done = traced([*RECORD, "--max-tokens=0"], cwd=project)
        with stranger.accept()[0] as connection:
            assert (done.returncode, done.served, connection.recv(1)) == (1, False, b"")
