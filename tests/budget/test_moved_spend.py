"""Spend that moves, with a branch, a project or a joining machine, is never lost or doubled."""

import time
from pathlib import Path

import pytest

from forge import Budget
from tests.support import commit_policy, configure, events, forge, record, run_git, write
from tests.support.agents import ClaudeSession


def usd(change):
    return forge(f"budget check --json --change {change}").json["usd"]


@pytest.fixture
def later(set_clock):
    """Return a function that moves Forge's clock past the second in which git renamed a branch."""
    return lambda: set_clock(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 5)))


@pytest.fixture
def branch(either_store, repository):
    commit_policy("[budget]\nmax_usd = 25")
    run_git("switch", "-qc", "a")


def test_a_renamed_branch_adds_its_spend_to_what_the_new_name_has(branch):
    record("--usd 20", "a")
    record("--usd 15", "b")
    run_git("branch", "-m", "b")
    assert (usd("b"), record("--usd 1", "b").code, usd("b")) == (35, 1, 36)


def test_two_branches_that_swap_a_name_each_keep_their_own_spend(repository, later):
    for name, amount in (("feat", 20), ("v2", 5)):
        run_git("switch", "-qc", name)
        record(f"--usd {amount}", name)
    run_git("branch", "-m", "feat", "old")
    run_git("branch", "-m", "v2", "feat")
    later()
    for name in ("feat", "old", "feat"):
        record("--usd 1", name)
    assert (usd("old"), usd("feat")) == (21, 7)


@pytest.mark.parametrize("names", ["b", "b c", "b a"])
def test_a_void_refunds_the_branch_under_its_present_name(branch, names):
    record("--usd 400", "a")
    for name in names.split():
        run_git("branch", "-m", name)
        record("--usd 1", name)
    voided = forge("budget void --reason typo --event", events("record")[0]["id"])
    assert (voided.code, usd(name)) == (0, len(names.split()))


def test_a_void_takes_nothing_off_a_renamed_branch_that_was_reset_since(branch):
    record("--usd 4", "a")
    run_git("branch", "-m", "b")
    forge("budget reset")
    record("--usd 9", "b")
    forge("budget void --reason typo --event", events("record")[0]["id"])
    assert usd("b") == 9


def test_a_grant_just_after_a_rename_lets_the_branch_go_on(branch):
    record("--usd 30", "a")
    run_git("branch", "-m", "b")
    assert forge("budget grant --usd 10 --reason more").code == 0
    assert [record(f"--usd {amount}", "b").code for amount in (10, 0.01)] == [0, 1]


def test_a_reset_that_came_after_an_unnoticed_rename_holds(branch, later):
    record("--usd 30", "a")
    run_git("branch", "-m", "b")
    later()
    log = Path(".git/logs").rename(".git/hidden")  # An earlier version did not read the reflog.
    forge("budget reset")
    log.rename(".git/logs")
    assert (usd("b"), record("--usd 1", "b").code, usd("b")) == (0, 0, 1)


@pytest.mark.parametrize("how", ["pull", "edit and clean"])
def test_spend_follows_a_project_whose_policy_file_is_new_after_the_move(
    repository, monkeypatch, how
):
    write("app/forge.toml", "[budget]\nmax_usd = 25\n")
    run_git("add", "--all")
    run_git("commit", "-qm", "app")
    monkeypatch.chdir("app")
    record("--usd 20")
    monkeypatch.chdir(repository)
    if how == "pull":
        run_git("clone", "-q", ".", "../teammate")
        run_git("-C", "../teammate", "mv", "app", "svc")
        run_git("-C", "../teammate", "commit", "-qm", "move")
        run_git("pull", "-q", "../teammate", "main")
    else:
        run_git("mv", "app", "svc")
        write("svc/forge.toml", "[budget]\nmax_usd = 26\n")
        run_git("clean", "-fdx")
    monkeypatch.chdir("svc")
    assert (usd("c"), record("--usd 1").code, usd("c")) == (20, 0, 21)


@pytest.mark.parametrize("read", ["hook", "retry", "hold"])
def test_a_clone_that_only_read_the_teams_ledger_never_adds_it_again(
    shared, repository, monkeypatch, read
):
    commit_policy("")
    record("--usd 20 --id step", "main")
    run_git("clone", "-q", ".", "../second")
    monkeypatch.chdir("../second")
    for _ in range(2):
        if read == "hook":
            ClaudeSession()
        elif read == "retry":
            record("--usd 20 --id step", "main")
        else:
            with Budget("main").reserve(usd=1):
                pass
        run_git("clean", "-fdx")
    assert usd("main") == 20


def test_a_copy_of_the_teams_ledger_from_an_earlier_version_is_not_added(shared):
    configure("")
    record("--usd 1", "own")
    write(".forge/changes/theirs/budget.yaml", "tokens: 0\nusd: 20\ntool_calls: 0\nrecords: 1\n")
    Path(".forge/joined").unlink()
    record("--usd 1", "own")
    assert usd("theirs") == 0
