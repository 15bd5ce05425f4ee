"""Spend and holds outlast a cleaning at any moment, a move, another user and a copied work tree."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from forge import Budget, BudgetExceeded, StoreError
from tests.support import (
    check,
    commit_policy,
    configure_personal,
    events,
    forge,
    forge_process,
    program,
    record,
    run_git,
    timeline_file,
    totals,
    unshare,
    write,
)
from tests.support.agents import ClaudeSession, claude_row, is_refused

pytestmark = pytest.mark.slow

USD = 10**9
NOBODY = 65534
RESERVE = """
from forge import Budget, BudgetExceeded
try:
    Budget("c").reserve(usd="0.90")
    print("held")
except BudgetExceeded:
    print("refused")
"""


def clean():
    run_git("clean", "-fdxq", ":/", check=False)  # It fails if a writer refills a folder.


def reserve_in_a_process(*launcher):
    command = [*launcher, sys.executable, "-c", RESERVE]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def sandbox():
    """The command that runs another with git's folder read-only, as Codex does."""
    script = 'mount --bind .git .git && mount -o remount,ro,bind .git && exec "$@"'
    return [*unshare("m"), "sh", "-c", script, "sh"]


@pytest.mark.parametrize("has_spend", [False, True])
@pytest.mark.parametrize("cleaning", ["clean -fdx", "stash --all"])
def test_a_hold_outlasts_a_cleaning(repository, cleaning, has_spend):
    commit_policy("[budget]\nmax_usd = 1")
    if has_spend:
        record("--tokens 1")
    with Budget("c").reserve(usd="0.90"):
        run_git(*cleaning.split())
        assert str(Budget("c").remaining().usd).startswith("0.1")
        assert reserve_in_a_process() == "refused"
    clean()
    run_git("stash", "pop", check=False)
    assert reserve_in_a_process() == "held"


def test_a_sandboxed_writer_shares_its_holds_with_the_others(repository):
    commit_policy("[budget]\nmax_usd = 1")
    with Budget("c").reserve(usd="0.90"):
        assert reserve_in_a_process(*sandbox()) == "refused"
    assert reserve_in_a_process(*sandbox()) == "held"
    with pytest.raises(BudgetExceeded):
        Budget("c").reserve(usd="0.90")


@contextmanager
def cleaning_before_step(number):
    """Run `git clean` just before one of the block's calls to the system. Yields whether it ran."""
    steps, ran = itertools.count(), []

    def watch(_, kind, function):
        module = getattr(function, "__module__", None)
        is_step = kind == "c_call" and module in ("posix", "io", "_io", "_sqlite3")
        if is_step and function.__name__ not in ("fspath", "getpid") and next(steps) == number:
            ran.append(clean())

    sys.setprofile(watch)
    try:
        yield ran
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("is_clean_already", [False, True])
def test_a_cleaning_at_any_step_of_a_hook_stops_and_loses_nothing(repository, is_clean_already):
    commit_policy("[budget]\nmax_tokens = 1000000\n[session]\nmax_usd = 50")
    session = ClaudeSession()
    for step in itertools.count():
        session.log(claude_row(f"response-{session.id}-{step}", 10))
        if is_clean_already:
            clean()
        else:
            record("", "other")
        with cleaning_before_step(step) as ran:
            reply = session.tool()
        assert "stopReason" not in reply, step
        assert totals("main").only("tokens", "tool_calls") == (10 * (step + 1), step + 1), step
        if not ran:
            break
    assert step > 50
    assert sum(event["tokens"] for event in events("budget.record")) == 10 * (step + 1)


def test_a_cleaning_at_any_step_of_a_check_hides_nothing(repository):
    commit_policy("[budget]\nmax_usd = 1")
    record("--usd 2")
    for step in itertools.count():
        record("--tokens 1")
        with cleaning_before_step(step) as ran:
            result = check("--json")
        assert (result.code, result.json.get("tokens")) == (1, step + 1), result.err
        if not ran:
            break
    assert step > 20


def test_hook_processes_go_on_while_the_tree_is_cleaned_again_and_again(repository):
    commit_policy("[budget]\nmax_tool_calls = 1000")
    session = ClaudeSession()
    for number in range(12):
        call = {"tool_name": "Read", "tool_input": {"file": number}, "tool_use_id": str(number)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["forge", "hooks", "run", "claude"], **pipes) as hook:
            hook.stdin.write(session.payload("PreToolUse", **call))
            hook.stdin.close()
            while hook.poll() is None:
                clean()
            assert "stopReason" not in hook.stdout.read()
    assert totals("main").tool_calls == 12


def two_months(set_clock):
    for month in (1, 2):
        set_clock(f"2027-0{month}-15T00:00:00Z")
        record("--usd 10", f"month-{month}")


def test_a_cleaning_that_is_half_done_is_not_taken_for_housekeeping(repository, set_clock):
    two_months(set_clock)
    os.remove(".forge/timeline/2027-01.jsonl")
    record("--usd 1")
    clean()
    assert len(events("budget.record")) == 3


def test_an_old_file_that_a_person_deleted_leaves_the_backup_too(repository, set_clock):
    two_months(set_clock)
    os.remove(".forge/timeline/2027-01.jsonl")
    os.utime(".forge/timeline", (0, 0))
    record("--usd 1")
    assert not list(Path(".git").rglob("2027-01.jsonl"))


@pytest.fixture
def monorepo(repository, monkeypatch):
    """Two projects. `app` has spent $20, and `web` $3. Returns a way to ask what one has spent."""
    for name, usd in (("app", 20), ("web", 3)):
        monkeypatch.chdir(write(repository / name / "forge.toml", "[budget]\nmax_usd = 25").parent)
        record(f"--usd {usd}")
    monkeypatch.chdir(repository)
    commit_policy("")

    def spent(name, adding=0):
        with monkeypatch.context() as inside:
            inside.chdir(name)
            if adding:
                record(f"--usd {adding}")
            return totals().usd_nanos // USD

    return spent


@pytest.mark.parametrize("records_first", [0, 1])
def test_spend_follows_a_moved_project_through_a_cleaning(monorepo, records_first):
    run_git("mv", "app", "svc")
    monorepo("svc", adding=records_first)
    clean()
    assert (monorepo("svc"), monorepo("web")) == (20 + records_first, 3)
    assert monorepo("svc", adding=2) == 22 + records_first
    write("svc/forge.toml", "[budget]\nmax_usd = 30")
    clean()
    assert monorepo("svc") == 22 + records_first


@pytest.mark.parametrize("cleans", [False, True])
@pytest.mark.parametrize("records_first", [0, 1])
def test_a_new_project_at_the_old_path_starts_from_zero(monorepo, records_first, cleans):
    run_git("mv", "app", "svc")
    monorepo("svc", adding=records_first)
    write("app/forge.toml", "[budget]\nmax_usd = 25")
    commit_policy("")
    if cleans:
        clean()
    assert (monorepo("app"), monorepo("app", adding=5)) == (0, 5)
    clean()
    assert (monorepo("svc"), monorepo("app")) == (20 + records_first, 5)


def test_a_plain_folder_at_the_old_path_belongs_to_the_outer_project(monorepo):
    record("--usd 7")
    run_git("mv", "app", "svc")
    write("app/notes.txt", "")
    assert monorepo("app") == 7


def test_a_moved_project_keeps_its_spend_on_a_branch_from_before_the_move(monorepo):
    run_git("switch", "-c", "moved")
    run_git("mv", "app", "svc")
    commit_policy("")
    monorepo("svc", adding=1)
    for branch, name, total in (("main", "app", 22), ("moved", "svc", 23)):
        run_git("switch", branch)
        clean()
        assert monorepo(name, adding=1) == total


def test_projects_that_git_makes_again_keep_their_own_spend(monorepo):
    for name in ("app", "web"):
        shutil.rmtree(name)
    run_git("restore", "web")
    run_git("restore", "app")
    assert (monorepo("app"), monorepo("web")) == (20, 3)


def test_no_verdict_comes_from_a_worktree_whose_repository_has_moved(repository, monkeypatch):
    commit_policy("[budget]\nmax_usd = 1")
    record("--usd 2")
    run_git("worktree", "add", "../linked")
    monkeypatch.chdir("../linked")
    budget, session = Budget("c"), ClaudeSession()
    moved = repository.rename(repository.with_name("moved"))

    for command in ("budget check --change c", "budget record --change c --usd 1", "doctor"):
        result = forge_process(command)
        assert (result.code, "git worktree repair" in result.err + result.out) == (3, True)
    with pytest.raises(StoreError, match="git worktree repair"):
        budget.record(usd=1)
    session.log(claude_row("one", 60))
    for each in (session, ClaudeSession(start=False)):
        assert "git worktree repair" in each.tool()["stopReason"]
    forge("hooks install claude")
    assert (repository.exists(), Path(".forge").exists()) == (False, False)

    run_git("-C", str(moved), "worktree", "repair")
    assert not is_refused(session.tool())
    assert (check().code, totals("linked").tokens) == (1, 60)


@pytest.mark.parametrize("way", ["gitdir", "commondir"])
@pytest.mark.parametrize("has_policy", [False, True])
def test_nothing_is_made_in_a_target_that_is_no_git_folder(tmp_path, has_policy, way):
    target = tmp_path / "documents"
    target.mkdir()
    write(".git", f"gitdir: {target if way == 'gitdir' else 'inner'}\n")
    write("inner/HEAD", "ref: refs/heads/main\n")
    write("inner/commondir", str(target))
    configure_personal("[daily]\nmax_tool_calls = 2")
    if has_policy:
        write("forge.toml", "[budget]\nmax_usd = 1")
    session = ClaudeSession(start=False)
    replies = [session.tool() for _ in range(3)]
    assert [*map(is_refused, replies)] == [has_policy, has_policy, True]
    assert "git worktree repair" in json.dumps(replies[0])
    assert record("--usd 1").code == 3
    forge("hooks install claude")
    assert os.listdir(target) == []


def test_a_hook_does_not_guess_that_a_repository_out_of_reach_has_no_policy(
    repository, monkeypatch
):
    write("forge.toml", "[budget]\nmax_usd = 1")
    run_git("worktree", "add", "../linked")
    monkeypatch.chdir("../linked")
    repository.rename(repository.with_name("moved"))
    assert "git worktree repair" in ClaudeSession(start=False).tool()["stopReason"]


def test_a_backup_that_another_user_made_is_an_error_at_the_record(repository):
    if os.geteuid():
        pytest.skip("only root can give files to another user")
    # Without these rights, root is bound like any user, and NOBODY's files stand for sudo's.
    user = [program("setpriv"), "--bounding-set=-dac_override,-dac_read_search,-fowner"]
    command = [*user, "forge", "budget", "record", "--change=c", "--usd=22"]
    record("--usd 1")
    subprocess.run(["chown", "-R", str(NOBODY), ".forge", ".git/forge-budget"], check=True)
    shutil.rmtree(".forge")

    refused = subprocess.run(command, capture_output=True, text=True)
    assert (refused.returncode, totals().usd_nanos) == (3, USD)
    subprocess.run(refused.stderr.split("`")[1].removeprefix("sudo "), shell=True, check=True)
    subprocess.run(command, check=True)
    clean()
    assert totals().usd_nanos == 23 * USD


def test_a_sandboxed_writer_records_and_says_when_a_cleaning_would_erase_that(repository):
    command = [*sandbox(), "forge", "budget", "record", "--change=c", "--usd=2"]
    record("--usd 1")
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""
    clean()
    assert "would erase" in subprocess.run(command, capture_output=True, text=True).stderr
    record("--usd 4")
    clean()
    assert totals().usd_nanos == 9 * USD


def copy_over(source, target):
    """Copy a work tree as `rsync -a --exclude .git` does, which replaces each file."""
    names = [path for path in source.iterdir() if path.name != ".git"]
    subprocess.run(["cp", "-a", "--remove-destination", *names, target], check=True)


@pytest.mark.parametrize("history", ["separate", "shared", "reset"])
def test_no_total_falls_when_another_clone_is_copied_over_this_one(
    repository, monkeypatch, history
):
    commit_policy("[budget]\nmax_usd = 19")
    other = repository.with_name("other")
    run_git("clone", ".", str(other))
    record("--usd 1")
    if history == "shared":
        copy_over(repository, other)
    record("--usd 19")
    for copies in (1, 2):
        monkeypatch.chdir(other)
        if history == "reset":
            forge("budget reset --change c")
        record("--usd 2")
        monkeypatch.chdir(repository)
        before = totals().usd_nanos
        copy_over(other, repository)
        assert (check().code, totals().usd_nanos >= before) == (1, True)
        record("--usd 1")
        clean()
        assert totals().usd_nanos > before
        spent = [event["usd_nanos"] // USD for event in events("budget.record")]
        assert sorted(spent) == [1] * (1 + copies) + [2] * copies + [19]


def test_a_copy_that_replaces_only_an_old_month_loses_nothing(repository, monkeypatch, set_clock):
    two_months(set_clock)
    other = repository.with_name("other")
    run_git("clone", ".", str(other))
    monkeypatch.chdir(other)
    set_clock("2027-01-20T00:00:00Z")
    record("--usd 2", "theirs")
    monkeypatch.chdir(repository)
    copy_over(other, repository)
    record("--usd 1")
    assert (totals("month-1").usd_nanos, len(events("budget.record"))) == (10 * USD, 4)


@pytest.mark.parametrize("was_reset", [False, True])
def test_a_copy_that_adds_a_later_month_lowers_nothing(
    repository, monkeypatch, set_clock, was_reset
):
    other = repository.with_name("other")
    run_git("clone", ".", str(other))
    set_clock("2027-01-20T00:00:00Z")
    if was_reset:
        record("--usd 1")
        forge("budget reset --change c")
    record("--usd 20")
    monkeypatch.chdir(other)
    set_clock("2027-02-20T00:00:00Z")
    record("--usd 1")
    record("--usd 1")
    monkeypatch.chdir(repository)
    copy_over(other, repository)
    assert totals().usd_nanos == 22 * USD
    record("--usd 1")
    assert totals().usd_nanos == 23 * USD


def test_a_damaged_line_that_a_person_deletes_stays_deleted(repository):
    record("--usd 1")
    with open(timeline_file(), "a") as file:
        file.write("damaged\n")
    record("--usd 2")
    subprocess.run(["sed", "-i", "/^damaged/d", timeline_file()], check=True)
    assert "is damaged" not in record("--usd 4").err
    clean()
    assert (totals().usd_nanos, "is damaged" in check().err) == (7 * USD, False)
