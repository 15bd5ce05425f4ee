"""Layers, validation, and the `init` and `policy` commands."""

import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.support import check, configure, events, forge, record, run_git, totals, write
from tests.support.agents import ClaudeSession


def shown(flags="", change="c"):
    return forge(f"policy show --json --change {change} {flags}").json


def test_each_layer_overrides_the_ones_before(monkeypatch):
    configure(
        '[budget]\nmax_usd = 1\n[changes."feat/*"]\nmax_usd = 2\n[changes."*/x"]\nmax_usd = 3'
    )
    configure("[changes.other]\nmax_usd = 99")
    write("policies/feat/x.toml", "[budget]\nmax_usd = 4")
    monkeypatch.setenv("FORGE_MAX_USD", "5")
    winner = shown("--max-usd 6", "feat/x")["budget"]["max_usd"]
    assert [(each["value"], each["source"]) for each in (winner, *winner["overrode"])] == [
        (6, "--max-usd"),
        (5, "FORGE_MAX_USD"),
        (4, "[budget] in policies/feat/x.toml"),
        (3, '[changes."*/x"] in forge.toml'),
        (2, '[changes."feat/*"] in forge.toml'),
        (1, "[budget] in forge.toml"),
    ]
    assert (
        "5.00 from FORGE_MAX_USD; 4.00 from" in forge("policy show --change feat/x --max-usd 6").out
    )


def test_zero_is_a_ceiling():
    configure("[budget]\nmax_usd = 5")
    write("policies/c.toml", "[budget]\nmax_usd = 0")
    assert check().code == 0
    assert record("--usd 0.01").code == 1


def test_keys_resolve_on_their_own_and_a_refusal_names_file_key_and_remedy(repository):
    configure("[budget]\nmax_usd = 5")
    write("policies/feat/login.toml", "[budget]\nmax_tokens = 100")
    run_git("switch", "-c", "feat/login")
    result = forge("budget record --usd 6 --tokens 101")
    assert result.code == 1
    assert "max_tokens = 100 comes from [budget] in policies/feat/login.toml" in result.err
    assert "max_usd = 5.00 comes from [budget] in forge.toml" in result.err
    for note in result.err.splitlines():
        subprocess.run(note.partition("raise it with: ")[2], shell=True, check=True)
    assert forge("budget check").code == 0


@pytest.mark.parametrize(
    ("flag", "held_at"),
    [("--max-usd 50", 5), ("--max-usd unlimited", 5), ("", 5), ("--max-usd 2", 2)],
)
def test_nothing_escapes_hard(flag, held_at):
    configure("[hard]\nmax_usd = 5")
    assert record(f"--usd {held_at} {flag}").code == 0
    assert f"usd {held_at}.01/{held_at}.00" in record(f"--usd 0.01 {flag}").out


def test_unlimited_lifts_a_lower_layer():
    configure('[budget]\nmax_usd = 1\n[changes.main]\nmax_usd = "unlimited"')
    assert (record("--usd 9", "main").code, record("--usd 9", "topic").code) == (0, 1)


def test_a_file_applies_through_its_last_day_in_the_configured_zone(set_clock):
    configure('[budget]\nmax_usd = 1\n[settings]\ntimezone = "Asia/Tokyo"')
    write("policies/c.toml", "expires = 2027-01-31\n[budget]\nmax_usd = 60")
    set_clock("2027-01-31T14:59:59Z")
    assert record("--usd 2").code == 0
    set_clock("2027-01-31T15:00:00Z")
    assert check().code == 1
    assert "expired" in check().err
    assert forge("policy check").code == 0


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf[budget]\r\nmax_usd = 0.5\r\n",
        b'[Budget]\nMAX_USD = "0.50"',
        b"budget.max_usd = ' $0.5 '",
        b'[budget]\nmax_usd = 5e-1\nmax_tokens = "Unlimited"\nwarn_at = "80%"',
        b'[budget]\nmax_usd = 0.5\n[settings]\ntimezone = "asia/tokyo"\non_error = "Block"',
    ],
)
def test_a_file_as_people_type_it_means_the_same(content):
    write("forge.toml", content)
    assert "usd 0.51/0.50" in record("--usd 0.51").out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[budget]\nmax_uds = 5", "unknown key 'max_uds' under [budget]. Did you mean 'max_usd'?"),
        ("[bugdet]\nmax_usd = 5", "unknown table 'bugdet'. Did you mean 'budget'?"),
        ("max_usd = 5", "Put it under [budget]"),
        ("[changes]\nmax_usd = 5", 'belongs under [changes."NAME"]'),
        ("[changes.v1.2]\nmax_usd = 5", "in quotes"),
        ("[[budget]]\nmax_usd = 5", "must be a table"),
        ("[budget]\nmax_usd = 1\nMax_Usd = 2", "given twice"),
        *(
            (f"[hard]\nmax_usd = {bad}", "max_usd under [hard]")
            for bad in ("-1", "nan", "inf", "true", '""')
        ),
        ("[budget]\nmax_tokens = 1.5", "whole number"),
        ("[budget]\nwarn_at = 80", "at most 1"),
        ('[settings]\ntimezone = "Europe/Pariss"', "Europe/Paris"),
        ('[settings]\non_error = "ignore"', "block or allow"),
        ("[prices.m]\ninput = 1", "also needs output"),
        ("[budget]\nmax_usd = ", "not valid TOML"),
        ("[budget]".encode("utf-16"), "UTF-8"),
        ("a = " + "[" * 5000, "nested"),
        ("a." * 50_000 + "b = 1", "nested"),
        ("#" * 300_000, "256 KB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_file_is_exit_2_and_record_still_keeps_the_spend(content, cause):
    write("forge.toml", content)
    for result in (check(), forge("policy check"), kept := record("--tokens 7")):
        assert result.code == 2
        assert "forge.toml" in result.err
        assert cause in result.err
    assert "The spend was kept" in kept.err
    Path("forge.toml").unlink()
    assert totals().tokens == 7


@pytest.mark.parametrize("value", ["", "lots", "-1"])
def test_a_broken_variable_gives_no_verdict(monkeypatch, value):
    monkeypatch.setenv("FORGE_MAX_TOKENS", value)
    assert check().code == 2
    assert "FORGE_MAX_TOKENS" in check().err


def test_an_emptied_file_does_not_pass_in_silence():
    write("forge.toml", "")
    assert "forge.toml holds no settings" in check().err


def test_a_dangling_link_does_not_read_as_no_policy():
    Path("forge.toml").symlink_to("moved.toml")
    assert check().code == 2


def test_policy_check_reports_every_file():
    configure('[settings]\npolicy_dir = "limits"')
    write("limits/good.toml", "[budget]\nmax_usd = 1")
    assert forge("policy check forge.toml") == (0, "Valid: forge.toml and 1 change file\n", "")
    write("limits/a/b.toml", "[hard]\nmax_usd = 1")
    write("limits/c.toml", "[budget]\nexpires = 2030-01-01")
    result = forge("policy check")
    assert result.code == 2
    assert [line.split()[2] for line in result.err.splitlines()] == [
        "limits/a/b.toml:",
        "limits/c.toml:",
    ]


def test_the_resolved_toml_is_the_same_policy():
    configure('[budget]\nmax_usd = 1e-9\nwarn_at = 0.75\n[daily]\nmax_tokens = "2M"')
    configure('[prices."a.b"]\ninput = 0.1\noutput = 2\n[changes.c]\nmax_tokens = "unlimited"')
    text = forge("policy show --change c --toml --max-tool-calls 3").out
    assert tomllib.loads(text)["budget"] == {
        "max_usd": 1e-9,
        "warn_at": 0.75,
        "max_tokens": "unlimited",
        "max_tool_calls": 3,
    }
    write("forge.toml", text)
    assert forge("policy show --change other --toml").out == text


@pytest.mark.parametrize("default_branch", ["main", "trunk", "release/1.x"])
def test_init_suits_a_first_user_and_never_overwrites(default_branch):
    run_git("init", "-b", default_branch)
    assert forge("init").code == 0
    text = Path("forge.toml").read_text()
    assert (forge("init").code, Path("forge.toml").read_text()) == (2, text)
    Path("forge.toml").write_text(text.replace("# max_usd = 200 ", "max_usd = 200"))
    for change, scopes in (
        (default_branch, ["session", "daily", "rolling"]),
        ("topic", ["change", "session", "daily", "rolling"]),
    ):
        ceilings = check("--json --session s", change).json["ceilings"]
        assert [(c["scope"], c["measure"]) for c in ceilings] == [
            (scope, "usd") for scope in scopes
        ]


def test_set_lets_a_stopped_change_go_on_with_its_history(either_store):
    configure("[budget]\nmax_usd = 1")
    assert record("--usd 2").code == 1
    result = forge(
        "policy set --change c --max-usd 2.50 --expires 2099-01-01 --reason", 'say "why"'
    )
    assert "policies/c.toml" in result.out
    assert Path("policies/c.toml").read_text() == (
        'reason = "say \\"why\\""\nexpires = 2099-01-01\n\n[budget]\nmax_usd = 2.50\n'
    )
    assert (check().code, totals().usd_nanos) == (0, 2 * 10**9)
    assert events("policy.set")[0]["max_usd_nanos"] == 2_500_000_000


def test_set_keeps_comments_order_case_and_line_endings():
    before = (
        "# why\r\n[Budget]\r\nMAX_USD = 5  # agreed\r\nmax_tokens = 1\r\nmax_tool_calls = 9\r\n"
    )
    path = write("policies/c.toml", before)
    assert forge("policy set --change c --max-usd 0.1 --unset max_tokens --reason more").code == 0
    after = path.read_bytes().decode()
    assert after.endswith("[Budget]\r\nMAX_USD = 0.10  # agreed\r\nmax_tool_calls = 9\r\n")
    assert "# why\r\n" in after
    assert shown()["reason"] == "more"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--max-usd 6", "[hard]"),
        ("--max-usd unlimited", "[hard]"),
        ("--max-usd 1 --expires 2020-01-01", "would not apply"),
        ("--expires soon", "2027-01-31"),
        ("--unset nothing", "max_tokens, max_usd"),
        ("--max-usd 1 --unset max_usd", "contradict"),
        ("", "nothing to set"),
    ],
)
def test_set_refuses_what_would_not_hold(flags, cause):
    configure("[hard]\nmax_usd = 5")
    path = write("policies/c.toml", "[budget]\nmax_usd = 2\n")
    result = forge(f"policy set --change c {flags}")
    assert (result.code, path.read_text(), events()) == (2, "[budget]\nmax_usd = 2\n", [])
    assert cause in result.err


def test_set_says_when_something_else_still_blocks(monkeypatch):
    configure("[daily]\nmax_usd = 1")
    record("--usd 2")
    monkeypatch.setenv("FORGE_MAX_USD", "9")
    notes = forge("policy set --change c --max-usd 50").err
    assert "FORGE_MAX_USD is set" in notes
    assert "still over budget: daily usd 2.00/1.00" in notes


@pytest.mark.parametrize("expired", [False, True])
def test_the_suggested_command_works_and_stays_within_hard(expired):
    configure("[budget]\nmax_usd = 10\n[hard]\nmax_usd = 20")
    if expired:
        write("policies/c.toml", "expires = 2020-01-01\n[budget]\nmax_usd = 18")
    suggestion = record("--usd 15").err.partition("raise it with: forge ")[2]
    assert forge(suggestion).code == 0
    assert check("--json").json["ceilings"][0]["limit"] == 20
    assert "first raise max_usd under [hard]" in record("--usd 21", "other").err


@pytest.mark.parametrize("content", ["budget = 5", "budget = [1]", "[[budget]]"])
def test_set_refuses_a_file_whose_budget_is_no_table(content):
    path = write("policies/c.toml", content)
    result = forge("policy set --change c --max-usd 5")
    assert (result.code, path.read_text()) == (2, content)
    assert "policies/c.toml: budget must be a table" in result.err


@pytest.mark.parametrize("name", ["feat%2Flogin.toml", "c.TOML", "c.yaml", "c.toml.txt", "c"])
def test_check_points_out_a_file_that_would_never_apply(name):
    write(f"policies/{name}", "[budget]\nmax_usd = 1")
    write("policies/iam.json", "{}")
    notes = forge("policy check").err
    assert f"policies/{name} never applies" in notes
    assert "iam.json" not in notes


def test_check_covers_the_project_of_each_named_file():
    configure("[budget]\nmax_usd = 1")
    write("app/forge.toml", "[budget]\nmax_uds = 1")
    result = forge("policy check forge.toml app/forge.toml")
    assert (result.code, "in app: forge.toml: unknown key" in result.err) == (2, True)
    assert forge("policy check missing.toml").code == 2
    assert "was not checked" in forge("policy check", write("draft.toml", "")).err


def test_set_says_that_a_pattern_belongs_in_forge_toml():
    assert '[changes."deps/*"]' in forge("policy set --change deps/* --max-usd 2").err


def test_a_branch_that_lacks_forge_toml_is_told_so(repository):
    run_git("branch", "old")
    configure("[daily]\nmax_usd = 1")
    run_git("add", ".")
    run_git("commit", "-m", "Add a budget")
    assert record("--usd 1").err == ""
    run_git("switch", "old")
    assert "forge.toml is missing or empty here" in check().err
    assert (
        "forge.toml is missing or empty here" in ClaudeSession(start=False).tool()["systemMessage"]
    )


def test_steering_a_branch_names_the_worktree_whose_own_policy_holds(repository, tmp_path):
    configure("[budget]\nmax_usd = 1")
    run_git("worktree", "add", "-b", "topic", tmp_path / "topic")
    record("--usd 2", "topic")
    assert forge("budget status").err == ""
    write(tmp_path / "topic/policies/topic.toml", "[budget]\nmax_usd = 50")
    for command in ("budget status", "policy set --change topic --max-usd 10"):
        assert f"checked out in {tmp_path.resolve() / 'topic'}" in forge(command).err


def test_a_price_table_without_cache_reads_is_remarked_on():
    configure('[prices."acme"]\ninput = 1\noutput = 2')
    result = forge("policy check")
    assert (result.code, "has no cache_read" in result.out + result.err) == (0, True)


def test_set_does_not_take_a_plus_for_a_new_ceiling():
    configure("[budget]\nmax_usd = 20")
    result = forge("policy set --change c --max-usd +5 --reason more")
    assert (result.code, "25" in result.err, Path("policies").exists()) == (2, True, False)


def test_a_key_like_no_other_gets_the_valid_keys():
    configure("[budget]\nbanana = 1")
    error = check().err
    assert ("max_tool_calls" in error, "Did you mean" in error) == (True, False)


@pytest.mark.parametrize(("line", "shown"), [("max_usd =\xa05", r"\xa0"), ("a = 1\rb = 2", r"\r")])
def test_an_invisible_mistake_is_shown(line, shown):
    write("forge.toml", f"[budget]\n{line}\n")
    assert (check().code, shown in check().err) == (2, True)
