"""Every test runs in an empty folder, with a scratch HOME and none of the caller's variables."""

import json
import os
import signal
import sys
from datetime import datetime
from pathlib import Path

import pytest

from forge.core import clock
from forge.hosts import managed
from tests.support import UNDER_CI, check_event, forge_process, run_git
from tests.support.agents import ClaudeSession
from tests.support.postgres import Server
from tests.support.workers import run_hook_in_worker, stop_workers, workers_below

pytest.register_assert_rewrite("tests.support.rig")
pytest_plugins = ["tests.support.organisation", "tests.support.real_hosts", "tests.support.webhook"]
# These need wine or PowerShell, so they run only when `make test-windows` names them.
collect_ignore = ["windows"]
#: Windows cannot start a program without these.
KEPT_ON_WINDOWS = ("SYSTEMROOT", "COMSPEC", "PATH", "TEMP", "WINE") * (sys.platform == "win32")

# A shell starts a background job with SIGINT ignored, which every test's commands would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def share_of_the_machine(request, tmp_path_factory):
    """Let tests run side by side, except that one marked `alone` waits for the others to end."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        yield
        return
    import fcntl

    folder = tmp_path_factory.getbasetemp().parent
    with open(folder / "queue", "a") as queue, open(folder / "machine", "a") as machine:
        is_alone = request.node.get_closest_marker("alone")
        fcntl.flock(queue, fcntl.LOCK_EX)
        fcntl.flock(machine, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        yield
        fcntl.flock(machine, fcntl.LOCK_UN)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, request):
    for name in list(os.environ):
        if not name.startswith(("PYTEST_", "COVERAGE_", *KEPT_ON_WINDOWS)):
            monkeypatch.delenv(name)
    folder, home = tmp_path.resolve() / "shop", tmp_path.resolve() / "home"
    folder.mkdir()
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    if sys.platform == "win32":
        monkeypatch.setenv("USERPROFILE", str(home))
    else:
        monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:/usr/bin:/bin")
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("FORGE_WORKER", "0")
    for name in managed.FOLDERS:  # Commands in this process never see the machine's own settings.
        monkeypatch.setitem(managed.FOLDERS, name, (str(tmp_path / "etc" / name.split()[0]),) * 3)
    monkeypatch.chdir(folder)
    yield folder
    assert not workers_below(tmp_path), "the test left a worker running"
    # Whatever a test had Forge write must fit the shipped schema.
    for path in tmp_path.rglob("timeline/*.jsonl"):
        for line in path.read_bytes().splitlines(keepends=True) if path.is_file() else ():
            if line.endswith(b"\n") and not request.node.get_closest_marker("damages_timeline"):
                assert len(line) < 8000
                check_event(json.loads(line))


@pytest.fixture
def repository(project):
    """The project as a git repository on `main`, with one commit."""
    run_git("init", "-q", "-b", "main")
    run_git("commit", "-q", "--allow-empty", "-m", "first")
    return project


@pytest.fixture
def worker_on(project, tmp_path, monkeypatch):
    """Hooks may start a worker, which is stopped when the test ends."""
    if sys.platform != "linux":
        pytest.skip("the worker runs only on Linux")
    monkeypatch.setenv("FORGE_WORKER", "1")
    yield
    stop_workers(tmp_path)


@pytest.fixture
def agent(monkeypatch):
    """A session of Claude Code that has begun, on the change `c`."""
    monkeypatch.setenv("FORGE_CHANGE", "c")
    Path("forge.toml").write_text("[budget]\nwarn_at = 1\n")
    return ClaudeSession()


@pytest.fixture(params=["worker", "no-worker"])
def either_way(request):
    if request.param == "worker":
        request.getfixturevalue("worker_on")


@pytest.fixture(params=["no-worker", "worker"])
def hooks_either_way(request, monkeypatch):
    """The fake agents' hooks run in this process, and then through the thin client and a worker.

    The worker is another process, so a test that patches Forge or sets the clock cannot use this.
    """
    if request.param == "worker":
        request.getfixturevalue("worker_on")
        assert forge_process("worker start").code == 0
        monkeypatch.setattr("tests.support.agents.run_hook", run_hook_in_worker)


@pytest.fixture
def set_clock(monkeypatch):
    def set_to(moment):
        monkeypatch.setattr(clock, "now", lambda: datetime.fromisoformat(moment))

    return set_to


@pytest.fixture(scope="session")
def postgres_server():
    with Server.running() as server:
        yield server


@pytest.fixture
def shared(postgres_server, monkeypatch):
    """The project keeps its budget on a real PostgreSQL server."""
    name = f"shop-{os.urandom(4).hex()}"
    Path("forge.toml").write_text(f'[store]\nproject = "{name}"\n')
    monkeypatch.setenv("FORGE_STORE_URL", postgres_server.url())
    yield postgres_server
    if not postgres_server.is_up():
        postgres_server.start()
    for line in postgres_server.stored_lines(name):
        check_event(json.loads(line))
    assert postgres_server.refused_to_a_spender(name) == []


@pytest.fixture(params=["embedded", "postgresql"])
def either_store(request):
    if request.param == "postgresql":
        request.getfixturevalue("shared")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow each test whose fixtures start PostgreSQL, a worker or a real host."""
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        if (
            {"postgres_server", "worker_on", "drive"} & set(item.fixturenames)
            or given.get("either_store") == "postgresql"
            or "worker" in (given.get("either_way"), given.get("hooks_either_way"))
        ):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and UNDER_CI:
        report.outcome, report.longrepr = "failed", f"no test may skip under CI: {report.longrepr}"
    return report
