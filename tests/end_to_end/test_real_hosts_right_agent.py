"""With the real hosts: subscriptions, models and subagents stop the right agent, and on time."""

import json
from pathlib import Path

import pytest

from tests.support import configure, events, forge, forge_process, rig, totals

pytestmark = pytest.mark.slow

#: At Sonnet's list price, a response with this many output tokens costs about $0.83, or $15.
SMALL, LARGE = 55_000, 1_000_000


@pytest.fixture
def run(repository, worker_on):
    def run(host, policy="", **scenario):
        configure(policy)
        assert forge_process(f"hooks install {host}").code == 0
        return rig.drive(host, repository, Path.home(), **scenario)

    return run


def result_of(done):
    return json.loads(done.out)["result"]


def of(done, agent):
    return [each for each in done.requests if each["agent"] == agent]


@pytest.mark.parametrize(
    ("login", "responses"),
    [
        ({"subscribed": True, "plan": 10}, [9]),
        ({"plan": 10}, [4]),  # An API key, behind a relay that forwards a plan's headers.
        # The third response reports 100%, and its tool's hook may count it before that is known.
        ({"subscribed": True, "plan": 97}, [6, 7]),
    ],
    ids=["subscriber", "key", "extra usage"],
)
def test_the_starters_let_only_a_subscriber_pass_a_hundred_dollars(run, login, responses):
    assert forge("init").code == forge("init --global --no-hooks").code == 0
    done = run("claude", turns=8, output=LARGE, **login)
    assert len(done.requests) in responses
    assert totals("main").tokens == done.tokens
    assert ("BUDGET EXCEEDED" in result_of(done)) == (responses != [9])
    if responses == [9]:
        billing = [each.get("billing") for each in events("budget.record") if each["tokens"]]
        assert set(billing[1:]) == {"plan"}
        assert forge("status --json").json["daily"]["plan_usd"] > 100


@pytest.mark.parametrize("subscribed", [True, False])
def test_codex_is_covered_only_with_a_login(run, subscribed):
    done = run("codex", "[plan]\n[daily]\nmax_usd = 0.02", turns=6, plan=10, subscribed=subscribed)
    billing = [each.get("billing") for each in events("budget.record") if each["tokens"]]
    assert billing == ([None, *["plan"] * 6] if subscribed else [None] * 7)
    assert (done.tools == 6) == subscribed


@pytest.mark.parametrize(("host", "tools"), [("claude", 3), ("codex", 3)])
def test_max_percent_stops_within_two_responses(run, host, tools):
    """The third response says 81%."""
    done = run(host, "[plan]\nmax_percent = 80", turns=8, plan=78, subscribed=True)
    assert done.tools in (tools - 1, tools)
    assert "when the window resets" in done.out + done.err
    assert host == "codex" or len(done.requests) == 3


def test_a_run_may_use_some_more_points(run):
    wrap = ["forge", "budget", "run", "--max-plan-percent", "+2", "--"]
    done = run("claude", turns=8, plan=40, subscribed=True, wrap=wrap)
    assert (done.code, len(done.requests)) == (1, 4)
    assert "plan 5h percent 44/43" in done.err


@pytest.mark.parametrize("background", [False, True])
def test_ten_subagents_end_at_most_two_responses_over(run, background):
    scenario = {"subagents": 10, "subagent": 9, "background": background, "pace": 0.1}
    done = run("claude", "[budget]\nmax_usd = 20", turns=0, output=SMALL, **scenario)
    spent = totals("main")
    assert spent.tokens == done.tokens
    assert 20e9 < spent.usd_nanos <= 20e9 + 2 * spent.usd_nanos / len(done.requests)
    assert len({each["task"] for each in of(done, "subagent")}) == 10


@pytest.mark.parametrize("setting", ["mod", "background", "hooks alone", "codex"])
def test_a_parent_goes_on_after_its_subagent_is_cut_off(run, repository, setting):
    policy, scenario = "[subagent]\nmax_tokens = 3000", {"turns": 4, "subagent": 6}
    if setting == "hooks alone":
        assert forge_process("hooks install claude").code == 0
        (Path.home() / ".claude/skills/forge-budget/hooks/hooks.json").unlink()
        configure(policy)
        done = rig.drive("claude", repository, Path.home(), **scenario)
    else:
        host = "codex" if setting == "codex" else "claude"
        model = {"model": "gpt-6.2-sol"} if host == "codex" else {}
        done = run(host, policy, background=setting == "background", **model, **scenario)
    assert setting == "codex" or len(of(done, "subagent")) == 3
    assert done.tools < 6
    assert len(of(done, "main")) >= 2
    assert of(done, "main")[-1]["told"], done.requests


def test_a_model_at_zero_makes_no_request_and_another_goes_on(run):
    policy = '[models."claude-opus-*".daily]\nmax_usd = 0'
    done = run("claude", policy, turns=0, subagent=3, subagent_model="opus")
    assert [(each["agent"], each["told"]) for each in done.requests] == [
        ("main", False),
        ("main", True),
    ]
    done = run("claude", model="claude-opus-4-5")
    assert (done.requests, "Another model may go on" in result_of(done)) == ([], True)


def test_a_session_starts_only_so_many_subagents(run):
    done = run("claude", "[subagent]\nmax_count = 2", turns=0, subagents=4, subagent=1)
    assert len({each["task"] for each in of(done, "subagent")}) == 2
    assert result_of(done) == "Working."


def test_the_mod_does_nothing_where_there_are_no_hooks(run, repository):
    assert forge_process("hooks install claude").code == 0
    Path(".claude/settings.local.json").unlink()
    configure('[models."*".daily]\nmax_usd = 0')
    assert len(rig.drive("claude", repository, Path.home(), turns=1).requests) == 2


@pytest.mark.parametrize(("on_error", "requests"), [("block", 1), ("allow", 3)])
def test_the_mod_fails_closed_as_on_error_says(repository, on_error, requests):
    """Only the prompt's hook is installed, and it fails from the second request on."""
    configure(f'[settings]\non_error = "{on_error}"')
    assert forge_process("hooks install claude").code == 0
    command = "test ! -s .marks || exit 9; forge hooks run claude"
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": command}]}]}
    Path(".claude/settings.local.json").write_text(json.dumps({"hooks": hooks}))
    done = rig.drive("claude", repository, Path.home(), turns=2)
    assert len(done.requests) == requests
    assert ("could not check the budget" in result_of(done)) == (on_error == "block")
