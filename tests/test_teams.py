"""Allowances for people, closing changes, and machines that upgrade one at a time."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents import ClaudeSession, is_refused
from tests.support import (
    REPOSITORY,
    check,
    commit_policy,
    configure,
    events,
    forge,
    record,
    run_git,
    totals,
    write,
)

FIRST_RELEASE = "b079f36"


def test_two_actors_are_stopped_separately_and_topped_up_separately(either_store, monkeypatch):
    configure('[actors."*".daily]\nmax_usd = 5\n[actors."bot-*".daily]\nmax_usd = 1')
    spends = [("ann", 4), ("bob", 4), ("bot-1", 2), ("ann", 2)]
    assert [record(f"--actor {who} --usd {usd}").code for who, usd in spends] == [0, 0, 1, 1]
    for actor, is_stopped in (("ann", True), ("bob", False)):
        monkeypatch.setenv("FORGE_ACTOR", actor)
        assert is_refused(ClaudeSession(start=False).tool()) == is_stopped
    assert forge("budget grant --change c --actor ann --usd 1 --reason demo").code == 0
    assert [record(f"--actor {who} --usd 1").code for who in ("ann", "bot-1", "ann")] == [0, 1, 1]
    assert all(actor in forge("budget status").out for actor in ("ann", "bob", "bot-1"))


def test_the_actor_is_the_flag_then_the_variable_then_git_then_the_user(repository, monkeypatch):
    monkeypatch.setenv("USER", "login")
    run_git("config", "user.email", "ann@example.com")
    record("--tokens 1")
    configure('[settings]\nactor = "git"')
    record("--tokens 1")
    monkeypatch.setenv("FORGE_ACTOR", "variable")
    record("--tokens 1")
    record("--tokens 1 --actor flag")
    actors = [event["actor"] for event in events()]
    assert actors == ["login", "ann@example.com", "variable", "flag"]


def test_a_closed_change_leaves_status_stays_in_reports_and_starts_again(either_store):
    configure("[daily]\nmax_usd = 100")
    record("--usd 24", "old-work")
    assert forge("budget close --change old-work").code == 0
    assert "old-work" not in forge("budget status").out
    assert "old-work" in forge("budget status --all").out
    assert "24.00" in forge("budget report").out
    assert record("--usd 1 --json", "old-work").json["ceilings"][0]["spent_nanos"] == 25 * 10**9
    assert (totals("old-work")[1], "old-work" in forge("budget status").out) == (10**9, True)


def test_only_finished_branches_are_closed(either_store, repository):
    commit_policy("")
    for name in ("merged", "squashed", "open", "just-begun"):
        run_git("switch", "-c", name, "main")
        if name != "just-begun":
            run_git("commit", "--allow-empty", "-m", name)
        forge("budget record --usd 1")
    run_git("switch", "main")
    run_git("merge", "merged")
    run_git("branch", "-D", "squashed")
    for name in ("main", "nightly"):
        record("--usd 1", name)
    planned = forge("budget close --merged --dry-run --json").json
    assert ([each["change"] for each in planned], totals("merged")[3]) == (
        ["merged", "squashed"],
        1,
    )
    forge("budget close --merged")
    left = {each["change"] for each in forge("budget status --json").json["changes"]}
    assert left == {"open", "just-begun", "main", "nightly"}
    assert forge("budget close --merged --json").json == []


@pytest.fixture
def first_release(project, shared):
    """Return a function that runs the first release, from git history, in a clone of its own."""
    source = project.parent / "release"
    source.mkdir()
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "forge"], cwd=REPOSITORY)
    subprocess.run(["tar", "x"], input=archive, cwd=source, check=True)

    def run(line):
        clone = write("../old-clone/forge.toml", Path("forge.toml").read_text()).parent
        return subprocess.run(
            [sys.executable, "-m", "forge", *line.split()],
            env={**os.environ, "PYTHONPATH": str(source)},
            cwd=clone,
            capture_output=True,
            text=True,
        )

    assert "0.1" in run("--version").stdout
    return run


def test_the_first_release_shares_a_database_with_this_one(first_release):
    def old_record(tokens):
        done = first_release(
            f"budget record --change c --tokens {tokens} --actor ann --id o{tokens}"
        )
        assert done.returncode in (0, 1), done.stderr
        return done.stdout

    configure("[budget]\nmax_tokens = 100\n[daily]\nmax_tokens = 1000")
    old_record(1)
    record("--tokens 2 --actor ann")
    record("--tokens 1 --actor ann --id o1")
    forge("budget grant --change c --scope daily --tokens 5 --reason more")
    assert "tokens=7 " in old_record(4)
    forge("budget close --change c")
    assert "tokens=8 " in old_record(8)
    assert totals()[0] == 8
    for command in ("status", "report"):
        assert first_release(f"budget {command}").returncode == 0
    assert (
        first_release("budget report --format csv").stdout
        == forge("budget report --format csv").out
    )
    configure('[rolling."1h"]\nmax_tokens = 500\n[actors.ann.daily]\nmax_tokens = 500')
    for result in (record("--tokens 0 --actor ann --json"), check("--json")):
        assert {c["spent"] for c in result.json["ceilings"] if c["scope"] != "change"} == {15}
