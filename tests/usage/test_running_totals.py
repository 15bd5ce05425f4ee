"""Each result of the Claude Agent SDK gives all that its session has spent so far."""

import random
from collections import Counter

from forge import Budget
from tests.support import configure_personal, events, forge, totals

SONNET, HAIKU = "claude-sonnet-4-5", "claude-haiku-4-5"


def result(sonnet, haiku=0, session="s"):
    """A result at which each model has cost so many dollars, at 1,000 tokens to the dollar."""
    by_model = {
        model: {"inputTokens": 900 * dollars, "outputTokens": 100 * dollars, "costUSD": dollars}
        for model, dollars in ((SONNET, sonnet), (HAIKU, haiku))
        if dollars
    }
    return {"session_id": session, "total_cost_usd": sonnet + haiku, "modelUsage": by_model}


def dollars_after(*results, **options):
    return [Budget("c").record_usage(each, **options).usd for each in results]


def test_each_result_adds_only_its_growth_in_both_budgets(either_store):
    configure_personal("[daily]\nmax_usd = 50")
    assert dollars_after(result(1), result(2), result(3), result(3), result(1)) == [1, 2, 3, 3, 3]
    assert dollars_after(result(1, session="other")) == [4]
    assert totals().tokens == 4000
    assert sum(row["usd"] for row in forge("budget report --global --json").json) == 4


def test_a_total_that_falls_has_started_again():
    assert dollars_after(result(3), result(1), result(2), result(5)) == [3, 4, 5, 8]


def test_a_turn_that_asked_no_model_adds_nothing():
    cleared = result(0) | {"usage": {"input_tokens": 0, "output_tokens": 0}}
    assert dollars_after(result(1), cleared, result(2)) == [1, 1, 2]


def test_a_session_that_goes_on_in_another_change_brings_no_old_spend():
    dollars_after(result(2))
    assert Budget("next").record_usage(result(3)).usd == 1


def test_the_callers_ids_and_tool_calls_go_with_each_turn():
    for turn in (1, 2, 2):
        Budget("c").record_usage(result(turn), id=f"turn-{turn}", tool_calls=2)
    assert totals()[:3] == (2000, 2 * 10**9, 4)


def test_an_old_result_has_the_tokens_of_one_turn_and_the_cost_of_all():
    usage = {"input_tokens": 900, "output_tokens": 100}
    results = [{"session_id": "s", "total_cost_usd": usd, "usage": usage} for usd in (1, 2, 3, 3)]
    assert (dollars_after(*results, model=SONNET), totals().tokens) == ([1, 2, 3, 3], 3000)


def test_each_model_is_billed_its_own_total_whatever_is_repeated():
    rng, spent, history = random.Random(7), Counter({SONNET: 1}), []
    for _ in range(12):
        spent[rng.choice([SONNET, HAIKU])] += rng.randint(1, 3)
        history.append(result(spent[SONNET], spent[HAIKU]))
        dollars_after(history[-1], rng.choice(history))
    billed = Counter()
    for event in events("record"):
        billed[event["model"]] += event["usd"]
    assert billed == spent
