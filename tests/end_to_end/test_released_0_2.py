"""What commit 0c93d3d stored must open whole in every later release. Keep these tests for good.

`formats/0c93d3d/write.py` says what is stored there, and how it came about.
"""

import hashlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from forge import Budget, BudgetExceeded
from forge.core import clock
from tests.support import REPOSITORY, agents, check, events, forge, record, run_git, totals, write

pytestmark = pytest.mark.slow

WRITTEN = REPOSITORY / "tests/formats/0c93d3d"
WRITTEN_IN = "/tmp/forge-fixture"
SESSIONS = {
    "claude": agents.ClaudeSession,
    "codex": agents.CodexSession,
    "gemini": agents.GeminiSession,
    "opencode": agents.OpenCodeSession,
    "pi": agents.PiSession,
    "copilot": agents.CopilotSession,
}
HOOK_FILES = {
    ("claude", "local"): "shop/.claude/settings.local.json",
    ("claude", "project"): "shop/.claude/settings.json",
    ("claude", "user"): "home/.claude/settings.json",
    ("codex", "project"): "shop/.codex/hooks.json",
    ("codex", "user"): "home/.codex/hooks.json",
    ("gemini", "project"): "shop/.gemini/settings.json",
    ("gemini", "user"): "home/.gemini/settings.json",
    ("opencode", "project"): "shop/.opencode/plugins/forge-budget.js",
    ("opencode", "user"): "home/.config/opencode/plugins/forge-budget.js",
    ("pi", "project"): "shop/.pi/extensions/forge-budget.js",
    ("pi", "user"): "home/.pi/agent/extensions/forge-budget.js",
    ("copilot", "project"): "shop/.github/hooks/forge-budget.json",
    ("copilot", "user"): "home/.copilot/hooks/forge-budget.json",
}


def names_for(root):
    """Return the names that Forge makes from paths: of each project, and of each user's memo."""
    projects = [f"{n}-{zlib.crc32(f'{root}/{n}'.encode()):08x}" for n in ("shop", "blog", "team")]
    files = [f"{root}/{name}".encode() for name in HOOK_FILES.values()]
    return projects + [hashlib.sha256(file).hexdigest()[:16] for file in files]


def moved(content, root):
    """Return what the release would have written, had it run in `root` from this installation."""
    places = {"@ROOT@": root, "@BIN@": Path(sys.executable).parent, "@CHECKOUT@": REPOSITORY}
    for old, new in [*places.items(), *zip(names_for(WRITTEN_IN), names_for(root), strict=True)]:
        content = content.replace(old.encode(), str(new).encode())
    return content


def unpack(folder, root):
    for path in (WRITTEN / folder).rglob("*"):
        name = re.sub("(^|/)dot-", r"\1.", path.relative_to(WRITTEN / folder).as_posix())
        target = root / moved(name.encode(), root).decode()
        if path.is_dir():
            target.mkdir(parents=True, exist_ok=True)
        elif path.suffix == ".sql":
            with closing(sqlite3.connect(target.with_suffix(""))) as database:
                database.executescript(path.read_text())
        else:
            write(target, moved(path.read_bytes(), root))
    for project in root.glob("*/.git"):
        run_git("init", "-q", "-b", "main", str(project.parent))
        # Git cannot store that the copy under `.git/` consists of hard links.
        backup = project / "forge-budget/store"
        for copy in [path for path in backup.rglob("*") if path.is_file() and path.name != "lock"]:
            copy.unlink()
            os.link(project.parent / ".forge" / copy.relative_to(backup), copy)


class Machine:
    """The released machine: its home folder, its three projects and their database."""

    def __init__(self, root, request, monkeypatch):
        self.root, self._request, self._monkeypatch, self._url = root, request, monkeypatch, None
        self._printed = json.loads(moved((WRITTEN / "printed.json").read_bytes(), root))
        unpack("spend", root)

    def enter(self, name):
        self._monkeypatch.chdir(self.root / name)
        self._monkeypatch.delenv("FORGE_STORE_URL", raising=False)
        if name == "team":
            self._url = self._url or self._restore_database()
            self._monkeypatch.setenv("FORGE_STORE_URL", self._url)

    def assert_prints_as_released(self, name, when):
        self.enter(name)
        for line, expected in self._printed[when][name].items():
            for actor in expected["actors"] if line == "budget status" else ():
                actor.pop("per_hour", None)  # That version always gave 0 here.
                actor.pop("seconds_left", None)
            assert known_part(forge(f"{line} --json").json, expected) == expected, line

    def _restore_database(self):
        server = self._request.getfixturevalue("postgres_server")
        database = server.new_database()
        server.sql((WRITTEN / "postgresql.sql").read_text(), database=database)
        return server.url(database=database)


def known_part(found, expected):
    """Leave out the fields that later releases have added."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: known_part(found[key], expected[key]) for key in found if key in expected}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(known_part, found, expected))
    return found


@pytest.fixture
def machine(project, request, monkeypatch, set_clock):
    set_clock("2026-12-29T12:00Z")
    for name, value in {"FORGE_CHANGE": "feat/login", "USER": "dev", "LOGNAME": "dev"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TZ", "UTC")
    return Machine(project.parent, request, monkeypatch)


@pytest.fixture(params=["shop", "team"])
def either_project(machine, request):
    machine.enter(request.param)


@pytest.mark.parametrize("name", ["shop", "blog", "team"])
def test_checks_status_and_reports_are_as_they_were(machine, name):
    machine.assert_prints_as_released(name, "before")


def test_they_are_the_same_without_the_indexes(machine):
    for index in list(machine.root.rglob("index.sqlite*")):
        index.unlink()
    machine.assert_prints_as_released("shop", "before")


def test_the_copy_under_git_brings_back_a_cleaned_store(machine):
    shutil.rmtree(".forge")
    machine.assert_prints_as_released("shop", "before")
    assert "already recorded" in record("--usd 2.5 --id deploy", "feat/login").err
    assert totals("old") == (1201, 420_000_000, 37, 6)


def test_the_timeline_shows_every_event_as_it_was_stored(machine):
    files = sorted(Path(".forge/timeline").iterdir())
    stored = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert len(stored) > 50
    assert events() == stored


def test_every_kind_of_outbox_is_delivered_once(machine):
    waiting = [*machine.root.glob("*/.forge/outbox/*"), *Path.home().rglob("outbox/*")]
    waiting += Path.home().rglob("for-projects/*/*")
    contents = {path: path.read_bytes() for path in waiting}
    assert len(contents) == 4
    for name in ("shop", "blog", "team"):
        machine.enter(name)
        assert record("--tokens 1 --id first", "delivery").code == 0
    assert not any(path.exists() for path in waiting)
    for name in ("shop", "blog", "team"):
        machine.assert_prints_as_released(name, "after")

    # A crash can leave the files behind although their spend has been stored.
    for path, content in contents.items():
        write(path, content)
    for name in ("shop", "blog", "team"):
        machine.enter(name)
        assert record("--tokens 1 --id first", "delivery").code == 0
    for name in ("shop", "blog", "team"):
        machine.assert_prints_as_released(name, "after")


def test_a_hold_counts_until_it_lapses(either_project, set_clock):
    # Both projects' holds count against the personal ceiling on their session.
    budget, session = Budget(), Budget(session="s1")
    assert session.remaining().usd == Decimal("1.50")
    unspent = 8 - Decimal(totals("feat/login").usd_nanos) / 10**9
    assert budget.remaining().usd == unspent - Decimal("1.25")
    with pytest.raises(BudgetExceeded):
        budget.reserve(usd=unspent - 1)
    set_clock("2026-12-29T12:31Z")
    assert (budget.remaining().usd, session.remaining().usd) == (unspent, 4)


def test_a_grant_still_raises_its_ceiling_and_can_be_revoked(either_project):
    assert record("--usd 5", "feat/login").code == 0
    assert forge("budget void --reason no --event", events("grant")[0]["id"]).code == 0
    assert "/6.00" in check(change="feat/login").out
    assert check(change="feat/login").code == 1


def test_a_record_can_be_voided_but_only_once(either_project):
    before, personal = totals("feat/login").usd_nanos, forge("budget report --global --json").json
    deploy, mistake = (
        next(event["id"] for event in events("record") if event["usd"] == usd) for usd in (2.5, 4)
    )
    assert forge("budget void --reason again --event", mistake).code == 2
    assert forge("budget void --reason wrong --event", deploy).code == 0
    assert totals("feat/login").usd_nanos == before - 2_500_000_000
    assert forge("budget report --global --json").json[0]["usd"] < personal[0]["usd"] - 2


def test_ids_and_imported_logs_still_count_once(either_project):
    record("--tokens 1", "delivery")
    reports = [forge(f"budget report --json {flag}").json for flag in ("", "--global")]
    assert "already recorded" in record("--usd 2.5 --id deploy", "feat/login").err
    for capture in ("claude/plain", "codex/basic-0.140.0"):
        logs = REPOSITORY / "tests/data/captures" / capture
        result = forge(f"budget import {capture.split('/')[0]} --change history --json", logs)
        assert result.json["imported"]["records"] == 0
    assert [forge(f"budget report --json {flag}").json for flag in ("", "--global")] == reports


@pytest.mark.parametrize("state", ["with its state", "without its state"])
@pytest.mark.parametrize("name", [*(f"live-{host}" for host in SESSIONS), "team-claude"])
def test_a_live_session_carries_on_and_counts_nothing_twice(machine, monkeypatch, name, state):
    machine.enter("team" if name == "team-claude" else "shop")
    monkeypatch.setenv("FORGE_CHANGE", name)
    if state == "without its state":
        shutil.rmtree(Path.home() / ".local/state/forge-budget/sessions")
    host = name.partition("-")[2]
    session = SESSIONS[host](start=False)
    session.id, session.path, session.responses = name, Path.home() / f"logs/{name}.jsonl", 2
    session.hook(session.prompt_event)
    assert totals(name).only("tokens", "tool_calls") == (100, 1)

    now = {"timestamp": clock.stamp(clock.now())}
    if host == "claude":
        session.log(agents.claude_row("msg_after_the_upgrade", 5))
    elif host == "codex":
        session.log(agents.codex_totals(7105, 5) | now)
    elif host == "gemini":
        row = {"id": "after", "type": "gemini", "model": "gemini-2.5-pro", "tokens": {"input": 5}}
        session.log(row | now)
    else:
        session.respond(5)
    assert not agents.is_refused(session.tool("pwd"))
    assert totals(name).only("tokens", "tool_calls") == (105, 2)
    personal = {row["change"]: row for row in forge("budget report --global --json").json}
    assert (personal[name]["tokens"], personal[name]["tool_calls"]) == (105, 2)
    assert [event["session"] for event in events("started")].count(name) == 1


def test_a_live_session_remembers_its_last_good_policy(machine, monkeypatch):
    monkeypatch.setenv("FORGE_CHANGE", "live-claude")
    session = agents.ClaudeSession(start=False)
    session.id, session.path = "live-claude", Path.home() / "logs/live-claude.jsonl"
    write("forge.toml", "<<<<<<< HEAD\n")
    assert not agents.is_refused(session.tool())
    session.log(agents.claude_row("msg_after_the_upgrade", 10**7))
    assert "of $5.00" in json.dumps(session.tool())


@pytest.fixture
def installed(project):
    unpack("hooks", project.parent)
    return {key: project.parent / name for key, name in HOOK_FILES.items()}


def findings(host):
    return [finding for finding in forge("doctor --json").json if finding["topic"] == host]


@pytest.mark.parametrize(("host", "scope"), HOOK_FILES)
def test_an_installed_command_still_stops_an_agent(installed, host, scope):
    strings = re.findall(r'"(?:[^"\\\n]|\\.)*"', installed[host, scope].read_text())
    command = json.loads(next(each for each in strings if f"hooks run {host} || exit 2" in each))
    session = SESSIONS[host](start=False)

    def is_refused(call_id):
        call = {"tool_name": "Bash", "tool_input": {"command": call_id}, "tool_use_id": call_id}
        payload = session.payload(session.tool_event, **call)
        done = subprocess.run(["sh", "-c", command], input=payload, capture_output=True, text=True)
        assert done.returncode == 0, done
        reply = json.loads(done.stdout or "{}")
        return "BUDGET EXCEEDED" in json.dumps(reply) and (
            agents.is_refused(reply) or "deny" in reply.values() or reply.get("continue") is False
        )

    assert not is_refused("first")
    assert record("--usd 6", "main").code == 1
    assert is_refused("second")


@pytest.mark.parametrize("host", SESSIONS)
def test_the_doctor_finds_no_fault_but_a_lack_of_trust(installed, host):
    found = findings(host)
    assert any(finding["level"] == "ok" for finding in found)
    failures = [finding["text"] for finding in found if finding["level"] == "failure"]
    assert [text for text in failures if not re.search("trust|approve", text)] == []


@pytest.mark.parametrize(("host", "scope"), HOOK_FILES)
def test_the_doctor_remembers_hooks_that_have_gone(installed, host, scope):
    installed[host, scope].unlink()
    fixes = [finding["fix"] for finding in findings(host) if "missing" in finding["text"]]
    assert any(f"forge hooks install {host} --scope {scope}" in fix for fix in fixes)


def test_uninstall_takes_out_all_of_forge_and_keeps_a_rule_of_the_persons(installed):
    for host, scope in installed:
        assert forge(f"hooks uninstall {host} --scope {scope}").code == 0
    for (host, scope), path in installed.items():
        if host == "claude" and scope != "local":
            settings = json.loads(path.read_text())
            assert not settings.pop("hooks", None)
            rules = {"deny": ["Bash(forge budget reset *)"]}
            assert settings == {"model": "opus", "permissions": rules}
        else:
            assert not path.exists()
    assert not list(Path("..").rglob("forge-budget.rules"))
    assert not [finding for host in SESSIONS for finding in findings(host)]


@pytest.mark.parametrize(("host", "scope"), HOOK_FILES)
def test_installing_again_adds_no_second_hook_and_stays_strict(installed, host, scope):
    path = installed[host, scope]
    before = path.read_text()
    assert forge(f"hooks install {host} --scope {scope}").code == 0
    assert path.read_text().count('"command"') == before.count('"command"')
    assert ("is not installed, so" in path.read_text()) == ("is not installed, so" in before)
