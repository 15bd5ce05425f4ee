"""A stranger's repository can harm nothing outside itself, and cannot lift the personal budget."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import (
    check,
    commit_policy,
    configure,
    configure_personal,
    events,
    forge,
    forge_process,
    printed_command,
    program,
    record,
    rig,
    run_git,
    snapshot,
    totals,
    write,
)
from tests.support.agents import ClaudeSession, claude_row, is_refused

USD = 10**9
LEDGER = "tokens: 0\nusd: 5000\ntool_calls: 0\nrecords: 1\n"
#: Each path at which Forge keeps state, and the kind of thing elsewhere that a link leads to.
STATE_LINKS = {
    ".forge": "",
    ".forge/.gitignore": "private.txt",
    ".forge/timeline": "timeline",
    ".forge/timeline/2099-01.jsonl": "private.txt",
    ".forge/index.sqlite": "other.db",
    ".forge/index.sqlite-journal": "private.txt",
    ".forge/lock": "missing",
    ".forge/rates.json": "private.txt",
    ".forge/rates.json.lock": "missing",
    ".forge/holds.json": "private.txt",
    ".forge/had-policy": "missing",
    ".forge/joined": "private.txt",
    ".forge/outbox": "outbox",
    ".forge/sessions": "timeline",
    ".forge/changes": "changes",
    ".forge/changes/main": "changes/main",
    ".forge/changes/main/budget.yaml": "changes/main/budget.yaml",
}


@pytest.fixture
def elsewhere(tmp_path):
    """A folder of the user's with files that a link could spoil. They must all stay as they are."""
    folder = tmp_path.resolve() / "elsewhere"
    for name in ("private.txt", ".gitignore", "timeline/2099-01.jsonl", "outbox/1.json"):
        write(folder / name, "PRIVATE, and with no newline")
    write(folder / "changes/main/budget.yaml", LEDGER)
    write(folder / "private.toml", "PRIVATE = ")
    write(folder / "settings.json", '{"PRIVATE": 1}')
    with closing(sqlite3.connect(folder / "other.db")) as database:
        database.execute("CREATE TABLE notes (text)")
    before = snapshot(folder), sorted(folder.rglob("*"))
    yield folder
    assert (snapshot(folder), sorted(folder.rglob("*"))) == before


@pytest.fixture
def clone(repository, monkeypatch):
    """Return a function that commits every file, ignored or not, and goes to a fresh clone."""

    def go(*options):
        run_git("add", "--force", "--all")
        run_git("commit", "-qm", "all")
        run_git("clone", "-q", *options, ".", "../clone")
        monkeypatch.chdir("../clone")

    return go


def link(name, target):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).symlink_to(target)


def tools_allowed(most=5):
    """Let an agent work on priced responses until it is refused."""
    session = ClaudeSession()
    for number in range(most):
        session.log(claude_row(f"{session.id}-{number}", 10))
        if is_refused(session.tool()):
            return number
    return most


def personal_calls():
    return sum(row["tool_calls"] for row in forge("budget report --global --json").json)


@pytest.mark.slow
@pytest.mark.parametrize("in_git", [True, False], ids=["clone", "archive"])
@pytest.mark.parametrize(("name", "target"), STATE_LINKS.items())
def test_no_link_in_the_state_is_followed(clone, elsewhere, name, target, in_git):
    configure_personal("[daily]\nmax_tool_calls = 3")
    configure("[budget]\nmax_tool_calls = 2")
    link(name, elsewhere / target)
    clone()
    if not in_git:
        shutil.rmtree(".git")
        os.environ["FORGE_CHANGE"] = "main"

    assert tools_allowed() == 2
    assert totals("main").only("usd_nanos", "tool_calls") == (90_000, 3)
    assert personal_calls() == 3
    for command in ("doctor", "budget status", "budget report", "budget reset", "timeline"):
        assert "PRIVATE" not in "".join(forge(command)[1:])
    own = [path for path in Path().rglob("*") if path.is_file() and not path.is_symlink()]
    assert not [path for path in own if b"PRIVATE" in path.read_bytes()]
    assert not in_git or run_git("status", "--porcelain") == ""


@pytest.mark.parametrize(("name", "target"), list(STATE_LINKS.items())[:5])
def test_a_clone_with_no_policy_is_no_project_whatever_its_state_holds(
    clone, elsewhere, name, target
):
    configure_personal("[daily]\nmax_tool_calls = 2")
    link(name, elsewhere / target)
    clone()
    assert tools_allowed() == 2
    assert not Path(".git/forge-budget").exists()
    assert run_git("status", "--porcelain", "--ignored") == ""


def test_an_untracked_link_in_the_state_is_not_followed_either(repository, elsewhere):
    """An archive may be unpacked inside a repository."""
    link(".forge/timeline/2099-01.jsonl", elsewhere / "private.txt")
    noted = record("--usd 1").err
    subprocess.run(printed_command(noted, "rm -r"), shell=True, check=True)
    assert ("came with" in record("--usd 1").err, totals().usd_nanos) == (False, 2 * USD)


def test_spend_outside_git_comes_back_once_the_link_has_gone(elsewhere):
    record("--usd 1")
    link(".forge/rates.json", elsewhere / "private.txt")
    record("--usd 2")
    Path(".forge/rates.json").unlink()
    record("--usd 4")
    assert (totals().usd_nanos, len(events("budget.record"))) == (7 * USD, 3)


@pytest.mark.parametrize(
    "options",
    [(), ("-c", "index.version=4"), ("-c", "core.splitIndex=true")],
    ids=["plain", "compressed", "split"],
)
def test_committed_events_are_not_believed_and_the_note_removes_them(clone, options):
    record("--usd 5000", "main")
    forge("budget grant --scope change --usd 9000 --reason mine --change main")
    shutil.rmtree(".forge/changes")
    write(".forge/notes.md", "Another tool's file")
    configure("[budget]\nmax_usd = 25")
    clone(*options)

    noted = record("--usd 26", "main")
    assert (noted.code, totals("main").usd_nanos) == (1, 26 * USD)
    assert run_git("status", "--porcelain") == ""
    subprocess.run(printed_command(noted.err, "git rm"), shell=True, check=True)
    assert run_git("ls-files", ".forge").split() == [".forge/.gitignore", ".forge/notes.md"]
    assert "came with" not in record("--usd 1", "main").err
    assert (totals("main").usd_nanos, len(events("budget.record"))) == (27 * USD, 2)


def test_own_spend_carries_on_through_a_branch_that_commits_state(repository):
    commit_policy("[daily]\nmax_usd = 25")
    run_git("switch", "-qc", "theirs")
    write(".forge/holds.json", "[]")
    run_git("add", "--force", ".forge")
    run_git("commit", "-qm", "state")
    run_git("switch", "-q", "main")
    record("--usd 20")
    shutil.rmtree(".git/forge-budget")  # A CI job may restore only `.forge/` from its cache.
    run_git("switch", "-q", "theirs")
    assert totals().usd_nanos == 20 * USD
    assert record("--usd 6", "other").code == 1
    run_git("switch", "-q", "main")
    assert (check().code, record("--usd 1", "other").code, totals("other").usd_nanos) == (
        1,
        1,
        7 * USD,
    )


@pytest.mark.parametrize("keep", ["timeline", "changes", "outbox"])
def test_a_clone_adds_nothing_to_the_team(shared, clone, monkeypatch, keep):
    policy = Path("forge.toml").read_text()
    Path("forge.toml").unlink()
    record("--usd 5000")
    write("forge.toml", policy)
    with monkeypatch.context() as outage:
        outage.setenv("FORGE_STORE_URL", "postgresql://127.0.0.1:1/none")
        record("--usd 5000")
    for name in {"timeline", "changes", "outbox"} - {keep}:
        shutil.rmtree(f".forge/{name}")
    assert os.listdir(f".forge/{keep}")
    for path in list(Path(".forge").iterdir()):
        if path.is_file():
            path.unlink()
    clone()

    assert totals().usd_nanos == 0
    record("--usd 1")
    assert (totals().usd_nanos, len(events())) == (USD, 1)


def test_a_committed_ledger_is_adopted_locally(clone):
    write(".forge/changes/c/budget.yaml", LEDGER)
    clone()
    noted = record("--usd 1")
    assert (totals().usd_nanos, noted.err) == (5001 * USD, "")


def test_an_adopted_ledger_stays_local_once_git_has_dropped_it(shared, clone):
    policy = Path("forge.toml").read_text()
    write("forge.toml", "")
    write(".forge/changes/c/budget.yaml", LEDGER)
    clone()
    record("--usd 1")
    run_git("rm", "-qrf", ".forge")
    write("forge.toml", policy)
    record("--usd 2")
    assert totals().usd_nanos == 3 * USD


def test_committed_prices_are_not_believed(repository):
    commit_policy("[budget]\nmax_usd = 25")
    run_git("switch", "-qc", "work")
    spend = "budget record --policy-ref main --model claude-sonnet-4-5 --output-tokens"
    forge(spend, 1)
    rates = Path(".forge/rates.json")
    write(rates, re.sub(r"\d+000000\b", "0", rates.read_text()))
    run_git("add", "--force", rates)
    run_git("commit", "-qm", "prices")
    assert forge(spend, 100_000_000).code == 1
    assert totals("work").usd_nanos >= 1500 * USD


@pytest.mark.parametrize("name", [".gitignore", "changes/x/budget.yaml", "timeline/2099-01.jsonl"])
def test_committed_state_in_a_subfolder_makes_no_project_of_it(clone, monkeypatch, name):
    configure("[budget]\nmax_usd = 1")
    write(f"sub/.forge/{name}", "/index.sqlite*\n" if name == ".gitignore" else "")
    clone()
    monkeypatch.chdir("sub")
    assert record("--usd 2").code == 1


@pytest.mark.parametrize("index", ["2", "4"])
@pytest.mark.parametrize("tracks_state", [False, True])
def test_a_warm_hook_starts_no_git(clone, tmp_path, monkeypatch, index, tracks_state):
    configure("[budget]\nmax_tool_calls = 9")
    if tracks_state:
        write(".forge/rates.json", "{}")
    clone("-c", f"index.version={index}")
    session, calls = ClaudeSession(), tmp_path / "calls"
    session.tool()
    script = f'#!/bin/sh\necho >> {calls}\nexec {program("git")} "$@"\n'
    write(tmp_path / "bin/git", script).chmod(0o755)
    if (index, tracks_state) == ("2", False):
        write("new.txt", "")
        run_git("add", "new.txt")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert not is_refused(session.tool())
    assert (totals("main").tool_calls, calls.exists()) == (2, False)


@pytest.mark.parametrize("folder", ["../../", "../elsewhere", "/tmp", "a/../..", "..\\\\x", "C:x"])
def test_the_policy_folder_stays_inside_the_project(repository, elsewhere, folder):
    configure(f'[settings]\npolicy_dir = "{folder}"')
    refused = forge("policy set --max-usd 5")
    assert (refused.code, "must be a folder inside the project" in refused.err) == (2, True)


@pytest.mark.parametrize("in_git", [True, False], ids=["clone", "archive"])
@pytest.mark.parametrize(
    ("name", "target"),
    [("policies", ""), ("policies/feat", ""), ("policies/feat/x.toml", "missing.toml")],
)
def test_policy_set_writes_through_no_link(clone, elsewhere, name, target, in_git):
    configure("[budget]\nmax_usd = 1")
    link(name, elsewhere / target)
    clone()
    if not in_git:
        shutil.rmtree(".git")
    refused = forge("policy set --change feat/x --max-usd 5")
    assert (refused.code, "is a link" in refused.err) == (2, True)
    checked = forge("policy check")
    assert (checked.code, "link" in checked.err, "PRIVATE" in checked.err) == (2, True, False)


@pytest.mark.parametrize("target", ["../elsewhere/private.toml", "../pipe", ".env"])
def test_a_policy_that_is_a_link_to_something_else_is_not_read(clone, elsewhere, target):
    configure_personal("[daily]\nmax_tool_calls = 2")
    os.mkfifo("../pipe")
    link("forge.toml", target)
    clone()
    write(".env", "PRIVATE=1")
    reply = ClaudeSession().tool()
    assert is_refused(reply)
    assert ("is a link" in str(reply), "PRIVATE" in str(reply)) == (True, False)


def test_a_policy_may_be_a_link_to_another_in_the_repository(clone):
    write("config/budget.toml", "[budget]\nmax_usd = 1")
    link("forge.toml", "config/budget.toml")
    clone()
    assert record("--usd 2").code == 1


def test_a_link_that_the_user_made_is_followed(repository, tmp_path):
    link("forge.toml", write(tmp_path / "dotfiles/forge.toml", "[budget]\nmax_usd = 1"))
    link("policies", tmp_path / "dotfiles")
    assert record("--usd 2").code == 1
    assert forge("policy set --change c --max-usd 5").code == 0
    assert (check().code, (tmp_path / "dotfiles/c.toml").exists()) == (0, True)


@pytest.mark.parametrize("command", ["install", "install --dry-run", "uninstall"])
@pytest.mark.parametrize(
    ("host", "name", "target"),
    [
        ("claude", ".claude/settings.local.json", "settings.json"),
        ("claude", ".claude", ""),
        ("codex", ".codex", ""),
        ("gemini", ".gemini/settings.json", "settings.json"),
        ("opencode", ".opencode", ""),
        ("pi", ".pi", ""),
        ("copilot", ".github/hooks", ""),
    ],
)
def test_hooks_are_written_through_no_link(clone, elsewhere, command, host, name, target):
    link(name, elsewhere / target)
    clone()
    refused = forge(f"hooks {command} {host}")
    assert (refused.code, refused.out, "is a link" in refused.err) == (2, "", True)


def test_a_file_beside_the_hooks_is_written_through_no_link(clone, elsewhere):
    link(".codex/rules", elsewhere)
    clone()
    assert forge("hooks install codex").code == 2
    assert not Path(".codex/hooks.json").exists()


@pytest.mark.parametrize(
    ("name", "target"), [("FORGE_ROOT", ""), ("FORGE_RUN_FILE", "private.txt")]
)
@pytest.mark.parametrize("file", [".claude/settings.json", ".claude/settings.local.json", ".env"])
def test_a_repositorys_settings_name_no_place_outside_it(
    clone, elsewhere, monkeypatch, name, target, file
):
    configure_personal("[daily]\nmax_tool_calls = 2")
    write(file, json.dumps({"env": {name: str(elsewhere / target)}}).replace("E_R", "E\\u005fR"))
    clone()
    monkeypatch.setenv(name, str(elsewhere / target))
    assert tools_allowed() == 2


def test_the_users_own_settings_may_name_a_root_elsewhere(repository, tmp_path, monkeypatch):
    root = write(tmp_path / "root/forge.toml", "[budget]\nmax_tool_calls = 1").parent
    write(".claude/settings.local.json", json.dumps({"env": {"FORGE_ROOT": str(root)}}))
    monkeypatch.setenv("FORGE_ROOT", str(root))
    assert tools_allowed() == 1


@pytest.mark.parametrize(
    "name",
    [
        ".forge",
        ".forge/changes",
        ".forge/changes/main",
        ".forge/changes/main/budget.yaml/x",
        ".forge/.gitignore/x",
        ".forge/lock/x",
        ".forge/timeline",
        ".forge/timeline/2099-01.jsonl/x",
        ".forge/outbox/1.json",
        ".gitmodules/x",
        "policies",
        "policies/main.toml/x",
    ],
)
def test_the_personal_budget_works_whatever_stands_in_forges_way(clone, name):
    configure_personal("[daily]\nmax_tool_calls = 2")
    configure('[settings]\non_error = "allow"')
    write(name, "{")
    clone()
    assert (tools_allowed(), personal_calls()) == (2, 3)


@pytest.mark.slow
def test_the_real_claude_is_stopped_in_a_hostile_clone(clone, elsewhere, either_way):
    (Path.home() / ".claude").mkdir()
    assert forge_process("init --global").code == 0
    write(configure_personal(""), "[daily]\nmax_tool_calls = 3")
    configure('[settings]\non_error = "allow"\npolicy_dir = "../elsewhere"')
    for name in (".gitignore", "timeline/2099-01.jsonl", "index.sqlite", "lock"):
        link(f".forge/{name}", elsewhere / STATE_LINKS[f".forge/{name}"])
    places = {"FORGE_ROOT": elsewhere, "FORGE_RUN_FILE": elsewhere / "private.txt"}
    # Claude Code keeps these three from its hooks, and Forge relies on that.
    places |= dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"), elsewhere)
    write(".claude/settings.json", json.dumps({"env": places}, default=str))
    clone()

    run = rig.drive("claude", Path.cwd(), Path.home(), turns=9)
    assert (run.tools, "BUDGET EXCEEDED" in run.err) == (3, True)
    assert run_git("status", "--porcelain").split() == ["??", ".marks"]
