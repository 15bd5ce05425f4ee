"""Forge decides before each model request, and agents wait for those that are under way."""

import random
from datetime import timedelta

import pytest

from forge import Budget
from forge.core import clock
from tests.support import configure, configure_personal, totals, write
from tests.support.agents import DOLLAR_PRICES, ClaudeSession, is_refused


@pytest.fixture
def session(either_store):
    """A session that has spent $2 of $5, on one response."""
    configure(f"{DOLLAR_PRICES}[budget]\nmax_usd = 5")
    session = ClaudeSession()
    session.respond(2)
    return session


def test_an_agent_waits_only_while_those_in_flight_would_cross(session):
    assert [session.ask(agent) for agent in "abc"] == ["go", "go", "wait"]
    session.respond(0.5, agent="a")
    assert session.ask("c") == "go"
    session.respond(2, agent="b")
    session.respond(2, agent="c")
    assert session.ask("a") == "deny"
    assert "cut off" in session.said["reason"]


def test_an_agent_alone_never_waits_for_itself(session):
    session.respond(3)
    assert [session.ask() for _ in range(3)] == ["go"] * 3


@pytest.mark.parametrize("ending", ["ModelFailure", "SubagentStop", "SessionEnd", "death"])
def test_a_hold_ends_with_its_agent(session, set_clock, ending):
    assert [session.ask(agent) for agent in "abc"] == ["go", "go", "wait"]
    if ending == "death":
        set_clock((clock.now() + timedelta(seconds=181)).isoformat())
    else:
        session.hook(ending, agent_id=None if ending == "SessionEnd" else "a")
    assert session.ask("c") == "go"


def test_sessions_wait_for_each_other_in_the_personal_budget(project, monkeypatch):
    configure_personal(f"{DOLLAR_PRICES}[daily]\nmax_usd = 5")
    first = ClaudeSession()
    first.respond(3)
    monkeypatch.chdir(write("../other/file", "").parent)
    assert (first.ask(), ClaudeSession().ask()) == ("go", "wait")


def test_the_api_sees_an_agents_hold(session):
    session.ask()
    assert Budget("default").remaining().usd == 1


def test_hooks_leave_the_stop_to_the_next_request_while_the_host_asks(session):
    session.ask()
    session.respond(4)
    reply = session.tool()
    assert (is_refused(reply), "continue" in reply) == (True, False)
    assert session.hook("PostToolBatch") == {}
    session.respond(1)  # Nobody asked before this one, so the mod has gone.
    assert session.hook("PostToolBatch")["continue"] is False


@pytest.mark.parametrize(("on_error", "decision"), [("block", "deny"), ("allow", "go")])
def test_a_fault_follows_on_error(on_error, decision):
    configure(f'[settings]\non_error = "{on_error}"\n[budget]\nmax_usd = "x"')
    session = ClaudeSession(start=False)
    assert (session.ask(), session.said["allowsOnError"]) == (decision, on_error == "allow")


@pytest.mark.parametrize("seed", range(3))
def test_any_order_ends_one_response_over_and_stops_nobody_under(seed):
    configure(f"{DOLLAR_PRICES}[budget]\nmax_usd = 20")
    rng, session, spent = random.Random(seed), ClaudeSession(), 0.8
    session.respond(spent)
    asking, in_flight = {f"a{n}" for n in range(10)}, set()
    while asking or in_flight:
        agent = rng.choice(sorted(asking | in_flight))
        if agent in in_flight:
            session.respond(0.8, agent=agent)
            spent += 0.8
            in_flight.remove(agent)
            asking.add(agent)
        elif (decision := session.ask(agent)) != "wait":
            asking.remove(agent)
            in_flight |= {agent} if decision == "go" else set()
            assert decision == "go" or spent > 20.01
    assert totals("default").usd_nanos == 20_800_000_000
