"""`policy diff --strict` sees every raise, and patterns mean what people think."""

import itertools
import random
import shutil
from pathlib import Path

import pytest

from tests.support import commit_policy, configure, forge, record, run_git, write


def review():
    """Return the exit code, and each looser row."""
    result = forge("policy diff main --strict --json")
    rows = [row for row in result.json or () if row["looser"]]
    return result.code, [(row["file"], row["key"], row["before"], row["after"]) for row in rows]


@pytest.mark.parametrize("hard", ["", "[hard]\nmax_usd = 100"])
def test_a_new_file_for_one_change_is_seen(repository, hard):
    commit_policy(f"[budget]\nmax_usd = 25\n{hard}")
    write("policies/pr.toml", "[budget]\nmax_usd = 99")
    assert review() == (2, [("policies/pr.toml", "budget.max_usd", "25.00", "99.00")])


@pytest.mark.parametrize(
    ("base", "added", "key"),
    [
        ('[changes."deps/*"]', '[changes."*/big"]', 'changes."*/big".max_usd'),
        ('[actors."*-bot".daily]', '[actors."CI-*".daily]', 'actors."CI-*".daily.max_usd'),
    ],
)
def test_a_pattern_that_overlaps_a_tighter_one_is_seen(repository, base, added, key):
    commit_policy(f"[budget]\nmax_usd = 25\n{base}\nmax_usd = 2")
    configure(f"{added}\nmax_usd = 24")
    assert review() == (2, [("forge.toml", key, "2.00", "24.00")])


def test_a_pattern_that_overlaps_none_only_tightens(repository):
    commit_policy('[budget]\nmax_usd = 25\n[changes."deps/*"]\nmax_usd = 2')
    configure('[changes."docs/*"]\nmax_usd = 24')
    assert review() == (0, [])


def test_a_file_that_stops_lowering_a_pattern_sooner_is_seen(repository):
    write("policies/big.toml", "[budget]\nmax_usd = 30")
    commit_policy('[budget]\nmax_usd = 25\n[changes."b*"]\nmax_usd = 90')
    write("policies/big.toml", "expires = 2999-01-01\n[budget]\nmax_usd = 30")
    assert review() == (2, [("policies/big.toml", "expires", "not set", "2999-01-01")])


@pytest.mark.parametrize("text", ["", "[budget]\nmax_usd = 1"])
@pytest.mark.parametrize("start", [".", "svc"])
def test_a_new_project_inside_this_one_is_seen(repository, monkeypatch, text, start):
    commit_policy("[budget]\nmax_usd = 25")
    write("svc/forge.toml", text)
    monkeypatch.chdir(start)
    assert review() == (2, [("svc/forge.toml", "(the file)", "missing", "present")])


def test_a_project_inside_this_one_is_compared_too(repository):
    write("svc/forge.toml", "[budget]\nmax_usd = 5")
    write("tests/broken/forge.toml", "[")
    commit_policy("[budget]\nmax_usd = 25")
    assert review() == (0, [])
    write("svc/policies/pr.toml", "[budget]\nmax_usd = 6")
    assert review() == (2, [("svc/policies/pr.toml", "budget.max_usd", "5.00", "6.00")])
    shutil.rmtree("svc")
    assert review()[1][0] == ("svc/forge.toml", "(the file)", "present", "missing")


def test_a_file_that_is_removed_in_a_linked_worktree_is_seen(repository, monkeypatch):
    write("policies/pr.toml", "[budget]\nmax_usd = 1")
    commit_policy("[budget]\nmax_usd = 25")
    run_git("worktree", "add", "-q", "../pr")
    monkeypatch.chdir("../pr")
    Path("policies/pr.toml").unlink()
    assert review() == (2, [("policies/pr.toml", "budget.max_usd", "1.00", "25.00")])


def test_a_linked_folder_hides_no_raise(repository):
    commit_policy("[budget]\nmax_usd = 25")
    write("docs/x.toml", "[budget]\nmax_usd = 99")
    Path("policies").mkdir()
    Path("policies/feat").symlink_to("../docs")
    run_git("add", "--all")
    assert forge("policy diff main --strict").code == 2


@pytest.mark.slow
@pytest.mark.parametrize("table", ["changes", "actors"])
@pytest.mark.parametrize("seed", range(12))
def test_a_review_fails_exactly_when_some_name_gets_more(repository, table, seed):
    """Patterns have two letters at most, so names of four letters show every overlap."""
    chance = random.Random(seed)
    patterns = ["*", "a", "a*", "*a", "*b", "b*", "ab", "a?", "*ab*", "[ab]", "[!a]*", "a*b"]
    names = ["".join(each) for n in range(1, 5) for each in itertools.product("abx", repeat=n)]

    def policy(rules, files):
        shutil.rmtree("policies", ignore_errors=True)
        ending = ".daily" if table == "actors" else ""
        tables = [f'[{table}."{name}"{ending}]\nmax_usd = {usd}' for name, usd in rules.items()]
        write("forge.toml", "\n".join(["[budget]\nmax_usd = 3\n[hard]\nmax_usd = 9", *tables, ""]))
        for name, usd in files.items():
            write(f"policies/{name}.toml", f"[budget]\nmax_usd = {usd}")
        return [ceilings(name) for name in names]

    def ceilings(name):
        flags = f"--change {name}" if table == "changes" else f"--change x --actor {name}"
        found = forge(f"budget check --json {flags}").json["ceilings"]
        amounts = {each["scope"]: each["limit_nanos"] for each in found}
        return [amounts.get(scope, float("inf")) for scope in ("change", "actor_daily")]

    def some(choices, most):
        return {name: chance.randint(1, 5) for name in chance.sample(choices, most)}

    rules, files = some(patterns, 3), some(names[:4], int(table == "changes"))
    before = policy(rules, files)
    commit_policy("")
    edited = list((rules | some(patterns, 1)).items())
    if chance.random() < 0.3:
        chance.shuffle(edited)
    after = policy(dict(edited), files | some(names[:4], len(files) * chance.randint(0, 1)))
    pairs = zip(itertools.chain(*before), itertools.chain(*after), strict=True)
    is_raised = any(new > old for old, new in pairs)
    code, rows = review()
    # A raise that a change's own file hides for now is listed too.
    assert (code == 2) == is_raised or (code == 2 and set(files) & set(patterns)), rows
    assert code == 2 or not is_raised


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("*[bot]", ["renovate[bot]"]),
        ("*[BOT]", ["renovate[bot]"]),
        ("*[[]bot]", ["renovate[bot]"]),
        ("renovate[bot]", ["renovate[bot]"]),
        ("ci-[0-9]", ["ci-1"]),
    ],
)
def test_a_bots_pattern_matches_only_bots(pattern, matched):
    configure(f'[actors."{pattern}".daily]\nmax_usd = 1')
    actors = ["bob", "matt", "renovate[bot]", "renovateb", "ci-1"]
    assert [each for each in actors if record(f"--usd 2 --actor {each}").code] == matched


@pytest.mark.parametrize(
    ("pattern", "is_named"),
    [("*[bot]", True), ("*[app]", True), ("*[[]bot]", False), ("v[0-9]", False)],
)
def test_policy_check_names_an_ambiguous_pattern(pattern, is_named):
    configure(f'[actors."{pattern}".daily]\nmax_usd = 1')
    checked = forge("policy check")
    assert (checked.code, f'"{pattern}"] is ambiguous' in checked.err) == (0, is_named)
