"""Renaming, rebasing or pushing a branch gives it no fresh budget."""

import os
import time

import pytest

from tests.support import commit_policy, events, forge, run_git, totals
from tests.support.agents import ClaudeSession, is_refused

USD = 10**9


@pytest.fixture
def spent(either_store, repository):
    """The branch `feat` is checked out and over budget, and the repository has a remote."""
    commit_policy("[budget]\nmax_usd = 25")
    run_git("clone", "-q", "--bare", ".", "../origin.git")
    run_git("remote", "add", "origin", "../origin.git")
    run_git("switch", "-qc", "feat")
    assert forge("budget record --usd 26").code == 1


def commit(message="work"):
    run_git("commit", "-q", "--allow-empty", "-m", message)


def closed():
    run_git("switch", "-q", "main")
    return [each["change"] for each in forge("budget close --merged --json").json]


def move_main_on():
    run_git("switch", "-q", "main")
    commit("other work")
    run_git("switch", "-q", "feat")


@pytest.mark.parametrize("pushed", [False, True])
@pytest.mark.parametrize("step", ["", "rebase main", "merge main", "reset --hard main"])
def test_a_branch_with_no_commit_of_its_own_is_not_closed(spent, step, pushed):
    if step.startswith("reset"):
        commit()
    move_main_on()
    run_git(*(step or "status").split())
    if pushed:
        run_git("push", "-qu", "origin", "feat")
    assert (closed(), totals("feat").usd_nanos) == ([], 26 * USD)


def test_a_branch_that_is_only_on_the_remote_and_unstarted_is_not_closed(spent):
    run_git("push", "-q", "origin", "feat")
    run_git("switch", "-q", "main")
    run_git("branch", "-D", "feat")
    assert closed() == []


def test_a_branch_begun_from_one_that_is_merged_since_is_not_closed(spent):
    commit()
    run_git("switch", "-qc", "next")
    forge("budget record --usd 1")
    run_git("switch", "-q", "main")
    run_git("merge", "--no-ff", "-m", "merge", "feat")
    assert closed() == ["feat"]


@pytest.mark.parametrize("how", ["--ff-only", "--no-ff"])
def test_a_rebased_and_pushed_branch_is_closed_once_it_is_merged(spent, how):
    commit()
    move_main_on()
    run_git("rebase", "main")
    run_git("push", "-qu", "origin", "feat")
    run_git("switch", "-q", "main")
    run_git("merge", how, "-m", "merge", "feat")
    assert closed() == ["feat"]


@pytest.mark.parametrize("names", ["new", "new newer", "new feat", "fix/日本語"])
@pytest.mark.parametrize("used_between", [False, True])
def test_spend_follows_a_renamed_branch(spent, names, used_between):
    for name in names.split():
        run_git("branch", "-m", name)
        assert forge("budget check --json").json["usd_nanos"] == 26 * USD
        if used_between:
            assert is_refused(ClaudeSession().tool())
    assert forge("budget record --usd 1").code == 1
    assert totals(name).usd_nanos == 27 * USD
    assert sum(row["usd_nanos"] for row in forge("budget report --json").json) == 27 * USD


def test_the_move_is_noted_and_happens_once(spent):
    run_git("branch", "-m", "new")
    assert "the branch 'feat' is now 'new'" in forge("budget record --usd 1").err
    assert [each["renamed_from"] for each in events("budget.adopted")] == ["feat"]
    assert totals("feat").usd_nanos == (26 * USD if "FORGE_STORE_URL" in os.environ else 0)
    forge("budget reset")
    assert (forge("budget record --usd 1")[::2], totals("new").usd_nanos) == ((0, ""), USD)


def test_a_reset_just_after_a_rename_holds(spent):
    run_git("branch", "-m", "new")
    forge("budget reset")
    assert forge("budget record --usd 1").code == 0


def test_a_former_name_is_not_closed_as_deleted(spent):
    run_git("branch", "-m", "new")
    assert (closed(), totals("new").usd_nanos) == ([], 26 * USD)


def test_a_copy_of_a_renamed_branch_takes_nothing(spent):
    run_git("branch", "-m", "new")
    run_git("branch", "-c", "copy")
    assert (totals("copy").usd_nanos, totals("new").usd_nanos) == (0, 26 * USD)


def test_a_new_branch_under_the_former_name_keeps_its_own_spend(repository, set_clock):
    run_git("switch", "-qc", "feat")
    forge("budget record --usd 5")
    run_git("branch", "-m", "new")
    set_clock(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 60)))
    run_git("switch", "-qc", "feat")
    forge("budget record --usd 2")
    forge("budget record --usd 1 --change new")
    forge("budget record --usd 2")
    forge("budget record --usd 1 --change new")
    assert (totals("new").usd_nanos, totals("feat").usd_nanos) == (7 * USD, 4 * USD)
