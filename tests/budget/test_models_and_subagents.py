"""A crossed model or subagent stops only the agents that it is about."""

import shlex

import pytest

from forge import Budget, BudgetExceeded
from tests.support import (
    check,
    commit_policy,
    configure,
    events,
    forge,
    printed_command,
    record,
    write,
)
from tests.support.agents import (
    DOLLAR_PRICES,
    ClaudeSession,
    CodexSession,
    GeminiSession,
    is_refused,
)

OPUS, SONNET = "claude-opus-4-5", "claude-sonnet-4-5"
CUT_OFF = "cut off by the budget, and its work is unfinished"


def told(reply):
    return reply.get("hookSpecificOutput", {}).get("additionalContext", "")


@pytest.mark.parametrize("period", ["daily", "weekly", "monthly"])
def test_matching_models_count_together_and_stop_only_themselves(either_store, period):
    configure(f'[models."Claude-Opus-*".{period}]\nmax_usd = 5')
    names = ("claude-opus-4-1", "anthropic/claude-opus-4-5", "us.anthropic.claude-opus-5[1m]")
    assert record(f"--usd 50 --model {SONNET}").code == 0
    results = [record(f"--usd 2 --model {name}", change=name[:2]) for name in names]
    assert [each.code for each in results] == [0, 0, 1]
    assert f"model claude-opus-* {period} usd 6.00/5.00" in results[-1].out
    assert [check(flag).code for flag in (f"--model {OPUS}", f"--model {SONNET}", "")] == [1, 0, 0]
    (row,) = forge("status --json").json["models"]
    assert (row["model"], row["scope"], row["usd"]) == ("claude-opus-*", period, 6)
    assert [each["scope"] for each in events("budget.exceeded")] == [f"model_{period}"]
    command = printed_command(results[-1].err, "forge grant")
    assert forge("", *shlex.split(command)[1:]).code == 0
    assert check(f"--model {OPUS}").code == 0


def test_an_agent_goes_on_with_another_model(either_store):
    configure(f'{DOLLAR_PRICES}[models."*opus*".daily]\nmax_usd = 5')
    session = ClaudeSession()
    session.respond(6, model=OPUS)
    assert "Another model may go on" in session.tool(model=OPUS)["stopReason"]
    assert session.hook("UserPromptSubmit") == {}
    assert (session.ask(model=OPUS), session.ask(model=SONNET)) == ("deny", "go")
    assert forge("grant --usd 2").code == 0
    assert session.ask(model=OPUS) == "go"


def test_a_host_that_names_no_model_is_judged_by_its_last_response():
    configure(f'{DOLLAR_PRICES}[models."*opus*".daily]\nmax_usd = 5')
    session = ClaudeSession()
    session.respond(6, model=OPUS)
    assert is_refused(session.tool())
    session.respond(1, model=SONNET)
    assert not is_refused(session.tool())


def test_zero_refuses_a_model_before_its_first_request():
    configure('[models."*-pro".daily]\nmax_usd = 0\n[plan]')
    gemini, codex = GeminiSession(), CodexSession(start=False)
    replies = [
        gemini.hook("BeforeModel", llm_request={"model": "gemini-2.5-pro"}),
        codex.hook("UserPromptSubmit", model="gpt-5-pro"),
        gemini.hook("BeforeModel", llm_request={"model": "gemini-2.5-flash"}),
    ]
    assert ["stopReason" in each for each in replies] == [True, True, False]


def test_the_api_judges_the_model_that_it_records():
    configure('[models."gpt-*".daily]\nmax_tokens = 10')
    budget = Budget("c")
    assert budget.record(tokens=11, model="other").ok
    assert [x.scope for x in budget.record(tokens=11, model="gpt-5").exceeded] == ["model_daily"]
    with pytest.raises(BudgetExceeded):
        budget._account.using("gpt-4.1").require()


def test_a_crossed_subagent_ends_alone_and_its_parent_is_told_once(either_store):
    configure(f"{DOLLAR_PRICES}[subagent]\nmax_usd = 3")
    session = ClaudeSession()
    session.respond(50)
    session.respond(3, agent="a1")
    session.respond(4, agent="a2")
    assert not is_refused(session.tool(agent_id="a1"))
    stop = session.tool(agent_id="a2")["stopReason"]
    assert ("subagent a2: $4.00 of $3.00" in stop, CUT_OFF in stop) == (True, True)
    assert told(session.tool(agent_id="a1")) == ""
    first, second = session.tool(), session.tool()
    assert (is_refused(first), told(second)) == (False, "")
    assert told(first) == f"Subagent a2 was {CUT_OFF}."
    rows = forge("status --json").json["subagents"]
    assert [(row["agent"], row["status"]) for row in rows] == [("a2", "exceeded"), ("a1", "ok")]
    assert forge("grant --usd 1 --agent a2").code == 0
    assert not is_refused(session.tool(agent_id="a2"))


def test_a_parent_hears_of_a_subagent_that_the_breaker_ended():
    configure("[breaker]\nmax_repeats = 1")
    session = ClaudeSession()
    assert [is_refused(session.tool(agent_id="a1")) for _ in range(2)] == [False, True]
    assert CUT_OFF in told(session.tool("pwd"))


@pytest.mark.parametrize(
    ("kind", "tool"),
    [
        (ClaudeSession, "Agent"),
        (CodexSession, "collaborationspawn_agent"),
        (GeminiSession, "invoke_agent"),
    ],
)
def test_one_subagent_too_many_is_refused_and_the_parent_goes_on(either_store, kind, tool):
    configure("[subagent]\nmax_count = 2")
    session = kind()

    def spawns(times, session=session):
        replies = [session.tool(str(n), tool_name=tool) for n in range(times)]
        assert not any("stopReason" in each for each in replies)
        return [not is_refused(each) for each in replies]

    assert spawns(4) == [True, True, False, False]
    assert not is_refused(session.tool())
    assert forge("grant --count 1").code == 0
    assert spawns(2) == [True, False]
    assert spawns(1, kind()) == [True]


def test_a_host_that_names_no_subagent_says_so():
    configure("[subagent]\nmax_usd = 2")
    session = GeminiSession(start=False)
    assert "only max_count applies" in session.hook("BeforeAgent")["systemMessage"]


def test_an_actor_has_a_week_too(either_store):
    configure('[actors."a*".weekly]\nmax_usd = 1')
    assert [record(f"--usd 2 --actor {name}").code for name in ("ann", "bob")] == [1, 0]
    assert forge("grant --usd 1 --actor ann --scope weekly").code == 0
    assert check("--actor ann").code == 0


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[models."".daily]\nmax_usd = 1', '[models.""]'),
        ('[models."^claude.*$".daily]\nmax_usd = 1', "^claude.*$"),
        ('[models.".*opus.*".daily]\nmax_usd = 1', ".*opus.*"),
        ('[models."claude-[opus".daily]\nmax_usd = 1', "claude-[opus"),
        ("[models.opus.daily]\nmax_usd = 1", '"*opus*"'),
        ('[models."gpt-*"]\nmax_usd = 1', '[models."gpt-*".daily]'),
        ('[models."gpt-*".hourly]\nmax_usd = 1', "hourly"),
        ('[models."a*".daily]\n[models."A*".daily]', "twice"),
        ("[subagent]\nmax_count = 1.5", "max_count"),
        ("[session]\nmax_count = 1", "max_count"),
        *((f"[plan]\nmax_percent = {each}", "max_percent") for each in (101, -1, 0.8, '"x"')),
        ("[plan]\nmax_usd = 5", "only ceiling is max_percent"),
        ("[plan.weekly]\nmax_percent = 5", "[plan.weekly]"),
        ('[plan."0h"]\nmax_percent = 5', "0h"),
        ('[plan."7d"]\n[plan."1w"]', "twice"),
    ],
)
def test_a_bad_percent_window_or_pattern_is_named(text, named):
    configure(text)
    result = check()
    assert (result.code, named in result.err) == (2, True), result.err


ALL_TABLES = """
[weekly]
max_usd = {0}
[subagent]
max_usd = {0}
max_count = {0}
[models."gpt-5.5*".weekly]
max_usd = {0}
[actors."*".weekly]
max_usd = {0}
[plan]
max_percent = "{0}%"
[plan."1w"]
max_percent = {0}
"""


def test_the_new_tables_are_shown_and_compared(repository):
    commit_policy(ALL_TABLES.format(50))
    shown = forge("policy show --json").json
    assert shown["models"]["gpt-5.5*"]["weekly"]["max_usd"]["value"] == 50
    assert shown["plan"]["7d"]["max_percent"]["value"] == 50
    assert shown["subagent"]["max_count"]["value"] == 50
    write("forge.toml", forge("policy show --toml").out)
    assert forge("policy diff main --strict --json").json == []
    write("forge.toml", ALL_TABLES.format(60))
    compared = forge("policy diff main --strict --json")
    assert compared.code == 2
    assert [each["effect"] for each in compared.json] == ["raised"] * 7


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        ("[daily]\nmax_usd = 1", "[daily]\nmax_usd = 1\n[plan]", 2),
        ("[plan]\nmax_percent = 80", '[plan]\nmax_percent = 80\n[plan."5h"]\nmax_percent = 90', 2),
        ('[plan."5h"]\nmax_percent = 80', "[plan]", 2),
        ("[plan]\nmax_percent = 80", "[daily]\nmax_usd = 1", 2),
        ("[plan]", '[plan."5h"]\nmax_percent = 80', 0),
    ],
)
def test_a_review_sees_a_looser_plan(repository, before, after, code):
    commit_policy(before)
    write("forge.toml", after)
    assert forge("policy diff main --strict").code == code
