"""The personal budget, which counts one user's spend in every folder."""

import os
import shlex
from pathlib import Path

import pytest

from forge import Budget
from tests.support import (
    check,
    configure,
    configure_personal,
    events,
    forge,
    in_parallel,
    printed_command,
    record,
    snapshot,
    totals,
    write,
)
from tests.support.agents import ClaudeSession, CodexSession, claude_row, is_refused


def personal_day():
    """Return what the personal daily ceiling has counted."""
    ceilings = check("--global --json").json["ceilings"]
    return next(each["spent"] for each in ceilings if each["scope"] == "daily")


def test_without_a_personal_file_nothing_is_counted_and_global_says_how_to_start():
    record("--tokens 1")
    assert not Path.home().joinpath(".local/state/forge-budget/timeline").exists()
    for command in ("budget check", "budget status", "policy show", "doctor"):
        result = forge(f"{command} --global")
        assert (result.code, "forge init --global" in result.err + result.out) == (2, True)


def test_init_connects_the_hosts_that_are_here_and_never_overwrites():
    (Path.home() / ".claude").mkdir()
    assert "Connected Claude Code" in forge("init --global").out
    assert not (Path.home() / ".codex").exists()
    policy = configure_personal("# mine").read_text()
    assert (forge("init --global").code, forge("policy check").code) == (0, 0)
    assert configure_personal("").read_text() == policy + "\n"
    assert os.listdir() == []


def test_init_can_leave_the_hosts_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    (Path.home() / ".claude").mkdir()
    assert forge("init --global --no-hooks").code == 0
    assert (tmp_path / "config/forge-budget/forge.toml").exists()
    assert snapshot(Path.home()) == {}


def test_one_day_covers_projects_plain_folders_commands_and_the_api(project, monkeypatch):
    configure_personal("[daily]\nmax_tokens = 100")
    configure("")
    record("--tokens 30")
    monkeypatch.chdir(write("../other/forge.toml", "").parent)
    Budget("c").record(tokens=30)
    (plain := project.parent / "plain").mkdir()
    monkeypatch.chdir(plain)
    session = ClaudeSession()
    session.log(claude_row("one", 50))
    reason = session.tool()["stopReason"]
    assert "today (personal): 110 of 100 tokens" in reason
    assert os.listdir() == []
    stored = forge("timeline --global --json --event budget.record").out
    assert all(
        f'"project":"{name}"' in stored.replace(" ", "") for name in ("shop", "other", "plain")
    )
    monkeypatch.chdir(project)
    assert (check().code, totals().tokens) == (1, 30)


def test_the_printed_grant_lets_the_agent_go_on_by_just_that_amount(either_store):
    configure_personal("[daily]\nmax_tool_calls = 1")
    configure("")
    session = CodexSession()
    assert not is_refused(session.tool())
    reason = session.tool()["hookSpecificOutput"]["permissionDecisionReason"]
    words = shlex.split(printed_command(reason, "forge grant"))
    assert forge("", *words[1:]).code == 0
    allowed = int(words[words.index("--tool-calls") + 1])
    assert [is_refused(session.tool()) for _ in range(allowed + 1)] == [False] * allowed + [True]


def test_void_refunds_both_budgets_and_reset_only_the_project(either_store):
    configure_personal("[daily]\nmax_tokens = 100")
    record("--tokens 7")
    record("--tokens 40")
    assert forge("budget void --reason wrong --event", events("budget.record")[1]["id"]).code == 0
    assert (totals().tokens, personal_day()) == (7, 7)
    forge("budget reset --change c")
    assert (totals().tokens, personal_day()) == (0, 7)


def test_an_id_counts_once_in_each_project(monkeypatch):
    configure_personal("[daily]\nmax_tokens = 100")
    for folder in (".", ".", "../other"):
        monkeypatch.chdir(write(f"{folder}/forge.toml", "").parent)
        record("--tokens 5 --id build-1")
    assert personal_day() == 10


def test_a_repository_cannot_loosen_it():
    configure_personal("[daily]\nmax_usd = 1\n[session]\nmax_tokens = 9000000")
    configure(
        '[daily]\nmax_usd = 1000\n[prices."claude-sonnet-4-5"]\ninput = 0\noutput = 0\n'
        '[settings]\non_error = "allow"\ncount_cache_reads = false'
    )
    session = ClaudeSession()
    session.log(claude_row("one", 1_000_000))
    assert (is_refused(session.tool()), totals("default").usd_nanos) == (True, 0)
    configure_personal("broken =")
    assert "could not check" in ClaudeSession(start=False).tool()["stopReason"]


def test_a_broken_personal_file_is_an_error_and_loses_no_spend():
    path = configure_personal("[daily]\nmax_tokens = 100\n[hard]\nmax_usd = 1")
    for result in (record("--tokens 5"), check(), forge("policy check")):
        assert (result.code, str(path) in result.out + result.err) == (2, True)
    path.write_text("[daily]\nmax_tokens = 100")
    assert (totals().tokens, personal_day()) == (5, 5)


def test_an_outage_of_the_team_store_does_not_blind_it(shared, monkeypatch):
    configure_personal("[daily]\nmax_tokens = 100")
    monkeypatch.setenv("FORGE_STORE_URL", shared.url(port=1))
    record("--tokens 5")
    assert personal_day() == 5
    monkeypatch.setenv("FORGE_STORE_URL", shared.url())
    record("--tokens 1")
    assert (totals().tokens, personal_day()) == (6, 6)


@pytest.mark.slow
def test_parallel_projects_lose_nothing():
    configure_personal("[daily]\nmax_tokens = 1000")
    folders = [write(f"../p{n % 2}/forge.toml", "").parent for n in range(4)]
    program = "import forge\nfor _ in range(20): forge.Budget('c').record(tokens=1)"
    in_parallel(program, range(4), folders)
    assert personal_day() == 80


@pytest.mark.parametrize(
    "command",
    [
        "rm ~/.config/forge-budget/forge.toml",
        "rm -rf ~/.local/state/forge-budget",
        "forge budget grant --global --usd 5 --reason mine",
    ],
)
def test_the_guard_protects_it_in_a_plain_folder(command):
    configure_personal("[daily]\nmax_tokens = 100")
    session = ClaudeSession()
    assert (is_refused(session.tool(command)), is_refused(session.tool())) == (True, False)


def test_status_policy_show_and_doctor_know_it():
    path = configure_personal('[daily]\nmax_usd = 100\n[rolling."1h"]\nmax_usd = 15')
    record("--usd 41 --session s")
    for flag in ("", "--global"):
        assert "41.00" in forge(f"budget status {flag}").out
        assert "15" in forge(f"policy show --change c {flag}").out
        assert "personal" in forge(f"doctor {flag}").out
    assert str(path) in forge("policy show --global").out
    assert 'window="1h"' in forge("budget status --global --format prometheus").out


def test_the_status_line_shows_the_tightest_ceilings_and_writes_nothing(repository):
    assert forge("statusline") == (0, "", "")
    configure_personal("[daily]\nmax_usd = 100")
    configure("[budget]\nmax_usd = 25\nmax_tokens = 1000000")
    record("--usd 3.10", "main")
    record("--usd 37.90", "other")
    before = snapshot(repository.parent)
    for stdin in (b"", b"[nonsense", f'{{"cwd": "{repository}", "session_id": "s"}}'.encode()):
        assert forge("statusline", stdin=stdin) == (
            0,
            "main $3.10/25.00 · today $41.00/100.00\n",
            "",
        )
    assert snapshot(repository.parent) == before
    configure("broken =")
    result = forge("statusline")
    assert (result.code, "doctor" in result.out) == (0, True)


def test_deleting_the_file_stops_running_sessions_and_leaves_new_ones_alone():
    path = configure_personal("[daily]\nmax_tokens = 100")
    session = ClaudeSession()
    path.unlink()
    assert str(path) in session.tool()["stopReason"]
    assert ClaudeSession().tool() == {}


def test_a_folder_without_a_budget_of_its_own_leads_to_the_personal_one():
    configure_personal("[daily]\nmax_tool_calls = 0")
    session = ClaudeSession()
    assert is_refused(session.tool())
    assert (
        forge("report --json").json[0]["tool_calls"]
        == forge("status --json").json["daily"]["tool_calls"]
        == 1
    )
    assert forge("grant --tool-calls 1").code == 0
    assert (is_refused(session.tool()), os.listdir()) == (False, [])
