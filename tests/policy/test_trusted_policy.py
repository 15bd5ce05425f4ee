"""A branch cannot loosen a policy that comes from a git ref, and `policy diff` names each try."""

import os
from pathlib import Path

import pytest

from tests.support import commit_policy, forge, forge_process, run_git, write
from tests.support.agents import ClaudeSession, claude_row, is_refused

BASE = "[budget]\nmax_usd = 1\n[hard]\nmax_usd = 2\n"
FREE = '[prices."claude-sonnet-4-5"]\ninput = 0\noutput = 0\n'
THREE_DOLLARS = "budget record --model claude-sonnet-4-5 --output-tokens 200000"


@pytest.fixture
def branch(repository, monkeypatch):
    """Return a function that commits the base policy, and goes to a branch of a fresh clone."""

    def start(policy=BASE):
        commit_policy(policy)
        run_git("clone", ".", "../clone")
        monkeypatch.chdir("../clone")
        run_git("switch", "-c", "work")

    return start


def ceiling(ref="origin/main"):
    (only,) = forge(f"budget check --json --policy-ref {ref}").json["ceilings"]
    return only["limit_nanos"] / 10**9


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda text: text.replace("= 1", "= 90").replace("= 2", "= 99"), "hard.max_usd"),
        (lambda text: text + FREE, "claude-sonnet-4-5"),
        (lambda text: text + "[settings]\ncount_cache_reads = false", "count_cache_reads"),
        (lambda text: text + '[changes."work"]\nmax_usd = 2', "work"),
        (
            lambda text: text[text.index("[budget]") :] + "[settings]\non_error = 'allow'",
            "on_error",
        ),
        (lambda text: None, "missing"),
    ],
)
def test_a_loosened_branch_is_stopped_at_the_bases_ceiling(either_store, branch, edit, named):
    branch()
    text = edit(Path("forge.toml").read_text())
    write("forge.toml", text) if text else os.remove("forge.toml")
    result = forge(f"{THREE_DOLLARS} --policy-ref origin/main")
    assert (result.code, "usd 3.00/1.00" in result.out) == (1, True)
    assert Path(".forge/joined").exists() == ("FORGE_STORE_URL" in os.environ)
    for form in ("table", "json", "markdown"):
        listed = forge(f"policy diff origin/main --strict --format {form}")
        assert (listed.code, named in listed.out.replace("\\", "")) == (2, True)


def test_a_dropped_store_is_named(shared, branch):
    branch()
    write("forge.toml", BASE)
    assert "store" in forge("policy diff origin/main").out


def test_a_tighter_branch_passes_a_strict_diff(branch):
    branch()
    assert forge("policy diff origin/main --strict").code == 0
    write("forge.toml", BASE.replace("= 1", "= 0.5") + "[daily]\nmax_usd = 5")
    listed = forge("policy diff origin/main --strict")
    assert (listed.code, "lowered" in listed.out) == (0, True)


@pytest.mark.parametrize(
    ("policy", "wanted", "given"),
    [(BASE, 0.5, 0.5), (BASE, 1.5, 1.5), (BASE, 50, 2), ("[budget]\nmax_usd = 1", 50, 1)],
)
def test_the_changes_own_file_raises_only_as_far_as_hard(branch, policy, wanted, given):
    branch(policy)
    write("policies/work.toml", f"[budget]\nmax_usd = {wanted}")
    assert ceiling() == given


def test_a_nested_file_does_not_move_the_root(branch, monkeypatch):
    branch()
    monkeypatch.chdir(write("app/forge.toml", "[budget]\nmax_usd = 99").parent)
    assert ceiling() == 1


def test_a_ref_that_moves_is_seen_at_once(branch, repository):
    branch()
    forge("budget record --usd 0 --policy-ref origin/main")
    write(repository / "forge.toml", "[budget]\nmax_usd = 7")
    run_git("-C", str(repository), "commit", "-am", "more")
    run_git("fetch")
    assert ceiling() == 7


def test_run_hands_the_ref_to_its_hooks(branch):
    branch("[budget]\nmax_tool_calls = 0")
    os.remove("forge.toml")
    payload = ClaudeSession(start=False).payload("PreToolUse", tool_use_id="t")
    run = forge_process(
        "budget run --policy-ref origin/main -- forge hooks run claude", input=payload
    )
    assert (run.code, "tool_calls 1/0" in run.err) == (1, True)


def test_a_warm_hook_starts_no_git_process(branch, monkeypatch):
    branch("[budget]\nmax_tokens = 100")
    monkeypatch.setenv("FORGE_POLICY_REF", "origin/main")
    session = ClaudeSession()
    monkeypatch.setenv("PATH", "")
    assert not is_refused(session.tool())
    session.log(claude_row("one", 101))
    assert "101 of 100 tokens" in session.tool()["stopReason"]


@pytest.mark.parametrize("ref", ["origin/gone", "--output=made", "$(touch made)", "a b", ""])
def test_a_bad_ref_is_a_broken_policy_and_only_ever_text(branch, monkeypatch, ref):
    branch()
    monkeypatch.setenv("FORGE_POLICY_REF", ref)
    result = forge("budget check")
    assert (result.code, ref in result.err) == (2, True)
    assert "git fetch" in result.err or ref != "origin/gone"
    assert is_refused(ClaudeSession(start=False).tool())
    monkeypatch.delenv("FORGE_POLICY_REF")
    assert forge("policy diff", ref).code == 2
    assert not Path("made").exists()
