"""A budget holds through what people and agents do to a work tree."""

import os
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from forge.core import clock
from tests.support import (
    check,
    commit_policy,
    configure,
    events,
    forge,
    forge_process,
    record,
    run_git,
    snapshot,
    timeline_file,
    totals,
    write,
)
from tests.support.agents import ClaudeSession, claude_row, is_refused

CLEANINGS = ["git clean -fdxq", "git stash --all -q", "rm -rf .forge"]


@pytest.mark.parametrize("cleaning", CLEANINGS)
def test_cleaning_loses_no_spend_key_session_or_period(repository, cleaning):
    commit_policy("[budget]\nmax_usd = 1\n[session]\nmax_usd = 5\n[daily]\nmax_usd = 9")
    record("--usd 2 --id once --session s")
    before, files = check("--session s --json").json, snapshot(".forge/changes").keys()
    os.system(cleaning)
    assert not Path(".forge").exists()
    after = check("--session s --json")
    assert (after.code, after.json, Path(".forge").exists()) == (1, before, False)
    assert "restored" in record("--usd 2 --id once --session s").err
    assert (totals().usd_nanos, snapshot(".forge/changes").keys()) == (2 * 10**9, files)
    assert len(events("budget.record")) == 1


@pytest.mark.parametrize("spends_between", [False, True])
def test_popping_a_stash_neither_loses_nor_doubles_spend(repository, spends_between):
    commit_policy("[budget]\nmax_tokens = 100")
    record("--tokens 2")
    run_git("stash", "--all")
    if spends_between:
        record("--tokens 4")
        run_git("clean", "-fdx")
    run_git("stash", "pop")
    assert totals().tokens == 2 + 4 * spends_between
    record("--tokens 1")
    run_git("clean", "-fdx")
    assert totals().tokens == 3 + 4 * spends_between


def test_a_stash_that_ends_in_an_unfinished_line_hides_no_later_spend(repository):
    record("--tokens 2")
    with open(timeline_file(), "a") as file:
        file.write('{"left by a writer that was killed')
    run_git("stash", "--all")
    record("--tokens 4")
    run_git("clean", "-fdx")
    run_git("stash", "pop")
    assert totals().tokens == 6
    assert record("--tokens 1 --json").json["tokens"] == 7


def test_deleting_both_folders_starts_afresh(repository):
    record("--tokens 2")
    os.system("rm -rf .forge .git/forge-budget")
    assert totals().tokens == 0


@pytest.mark.slow
@pytest.mark.parametrize("cleaning", CLEANINGS)
def test_a_command_that_cleans_is_still_ended_by_run(repository, cleaning):
    commit_policy("[budget]\nmax_usd = 1")
    spend = "forge budget record --usd 0.6"
    run = forge_process("budget run -- sh -c", f"{spend}; {cleaning}; {spend}; true")
    assert (run.code, totals("main").usd_nanos) == (1, 1_200_000_000)


def test_spend_that_waits_for_the_server_survives_cleaning(repository, shared, monkeypatch):
    commit_policy("")
    record("--tokens 1")
    monkeypatch.setenv("FORGE_STORE_URL", shared.url(port=1))
    assert record("--tokens 2").code == 3
    run_git("clean", "-fdx")
    monkeypatch.setenv("FORGE_STORE_URL", shared.url())
    assert totals().tokens == 3
    record("--tokens 4")
    assert (totals().tokens, len(events("budget.record"))) == (7, 3)


def test_a_session_goes_on_counting_after_a_cleaning(repository):
    commit_policy("[session]\nmax_tokens = 100")
    session = ClaudeSession()
    session.log(claude_row("one", 60))
    assert not is_refused(session.tool())
    run_git("clean", "-fdx")
    session.log(claude_row("two", 60))
    assert (is_refused(session.tool()), totals("main").tokens) == (True, 120)


def test_outside_git_a_session_whose_store_is_gone_never_sees_zero():
    configure("[budget]\nmax_tokens = 100")
    session = ClaudeSession()
    session.log(claude_row("one", 60))
    session.tool()
    shutil.rmtree(".forge")
    assert all("could not check" in session.tool()["stopReason"] for _ in range(2))
    assert not is_refused(ClaudeSession().tool())


@pytest.mark.parametrize("fate", [("remove", "../linked"), ("move", "../linked", "../moved")])
def test_a_session_outlives_its_worktree(repository, monkeypatch, fate):
    commit_policy("[budget]\nmax_tokens = 100")
    run_git("worktree", "add", "../linked")
    monkeypatch.chdir("../linked")
    session = ClaudeSession()
    session.log(claude_row("one", 60))
    session.tool()
    monkeypatch.chdir(repository)
    run_git("worktree", *fate)
    monkeypatch.chdir(Path.home())
    session.log(claude_row("two", 60))
    assert is_refused(session.tool())
    monkeypatch.chdir(repository)
    assert totals("linked").tokens == 120


def test_a_session_whose_project_is_renamed_is_metered_there_or_told_why_not(project, monkeypatch):
    configure("[budget]\nmax_tokens = 100")
    follows, stays = ClaudeSession(), ClaudeSession()
    follows.cwd = str(project.rename(project.with_name("renamed")))
    follows.log(claude_row("one", 120))
    assert "120 of 100 tokens" in follows.tool()["stopReason"]
    monkeypatch.chdir(Path.home())
    assert "moved or removed" in stays.tool()["stopReason"]


@pytest.fixture
def submodule(repository):
    run_git("clone", "-q", ".", "../library")
    run_git("-c", "protocol.file.allow=always", "submodule", "add", "../library", "library")
    commit_policy("[budget]\nmax_tool_calls = 0")
    return repository / "library"


def test_a_submodule_belongs_to_its_superproject(submodule, monkeypatch):
    monkeypatch.chdir(submodule)
    assert is_refused(ClaudeSession().tool())
    assert not Path(".forge").exists()


def test_another_tools_folder_marks_no_root(monkeypatch):
    configure("[budget]\nmax_tool_calls = 0")
    monkeypatch.chdir(write("app/.forge/agents.yaml", "theirs").parents[1])
    assert is_refused(ClaudeSession().tool())


@pytest.mark.parametrize("layout", ["submodule", "separate git folder"])
def test_all_worktrees_share_one_ledger(repository, request, monkeypatch, layout):
    if layout == "submodule":
        monkeypatch.chdir(request.getfixturevalue("submodule"))
    else:
        run_git("init", "--separate-git-dir", "../git-folder")
    commit_policy("[budget]\nmax_tokens = 100")
    first, linked = Path.cwd(), repository.parent / "linked"
    run_git("worktree", "add", str(linked))
    for folder in (first, linked, first):
        monkeypatch.chdir(folder)
        record("--tokens 1")
    monkeypatch.chdir(linked)
    assert totals().tokens == 3


def test_a_nested_project_names_the_outer_one(project, monkeypatch):
    configure("[budget]\nmax_usd = 1")
    monkeypatch.chdir(write("app/forge.toml", "[budget]\nmax_usd = 5").parent)
    for command in ("doctor", "policy show --change c"):
        result = forge(command)
        assert str(project / "forge.toml") in result.out + result.err


def test_a_bisect_bills_its_branch(repository):
    for _ in range(3):
        commit_policy("#")
    run_git("bisect", "start", "HEAD", "HEAD~3")
    ClaudeSession().tool()
    assert totals("main").tool_calls == 1


def test_hooks_and_commands_agree_when_the_root_is_elsewhere(repository, monkeypatch):
    monkeypatch.setenv("FORGE_ROOT", str(write("../budget/forge.toml", "").resolve().parent))
    ClaudeSession().tool()
    assert forge("budget record --tool-calls 1 --json").json["tool_calls"] == 2


def test_outside_git_init_exempts_the_change_that_hooks_bill():
    forge("init")
    write("forge.toml", Path("forge.toml").read_text().replace("# max_usd = 200 ", "max_usd = 25"))
    ClaudeSession().tool()
    assert (record("--usd 30", "default").code, totals("default").tool_calls) == (0, 1)
    assert record("--usd 30", "other").code == 1


@pytest.mark.parametrize("mishap", ["old commit", "conflict", "typo"])
def test_a_session_keeps_its_last_good_policy(repository, mishap):
    commit_policy('[budget]\nmax_tool_calls = 2\n[settings]\non_error = "allow"')
    session = ClaudeSession()
    if mishap == "old commit":
        run_git("checkout", "HEAD~")
    else:
        configure("<<<<<<< HEAD\n=======\n>>>>>>> other" if mishap == "conflict" else "[daily")
    first = session.tool()
    assert (is_refused(first), "last good policy" in first["systemMessage"]) == (False, True)
    assert [is_refused(session.tool()) for _ in range(2)] == [False, True]


@pytest.mark.parametrize(("on_error", "is_stopped"), [("allow", False), ("block", True)])
def test_with_no_good_policy_on_error_decides(on_error, is_stopped):
    configure(f'[settings]\non_error = "{on_error}"\n[daily')
    assert is_refused(ClaudeSession(start=False).tool()) == is_stopped


def test_deleting_the_index_does_not_free_a_session_whose_policy_vanished():
    configure("[budget]\nmax_tool_calls = 9")
    session = ClaudeSession()
    os.remove("forge.toml")
    assert is_refused(session.tool())
    os.remove(".forge/index.sqlite")
    assert is_refused(session.tool())


def test_adding_a_store_to_a_spent_budget_leaves_it_spent(postgres_server, monkeypatch):
    configure("[budget]\nmax_usd = 1")
    record("--usd 2")
    configure(f'[store]\nproject = "{os.urandom(4).hex()}"')
    monkeypatch.setenv("FORGE_STORE_URL", postgres_server.url())
    assert (check().code, totals().usd_nanos) == (1, 2 * 10**9)


def test_a_row_dated_in_the_future_counts_today():
    configure("[daily]\nmax_tokens = 100")
    session, later = ClaudeSession(), clock.stamp(clock.now() + timedelta(days=40))
    session.log(claude_row("one", 120, row={"timestamp": later}))
    assert "120 of 100 tokens" in session.tool()["stopReason"]
