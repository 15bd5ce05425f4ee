"""Allowances for people, and closing changes."""

from tests.support import (
    commit_policy,
    configure,
    events,
    forge,
    record,
    run_git,
    totals,
)
from tests.support.agents import ClaudeSession, is_refused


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
    assert (totals("old-work").usd_nanos, "old-work" in forge("budget status").out) == (10**9, True)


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
    assert ([each["change"] for each in planned], totals("merged").records) == (
        ["merged", "squashed"],
        1,
    )
    forge("budget close --merged")
    left = {each["change"] for each in forge("budget status --json").json["changes"]}
    assert left == {"open", "just-begun", "main", "nightly"}
    assert forge("budget close --merged --json").json == []
