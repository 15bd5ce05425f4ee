"""The manual's examples that call a model, run as written against a local server.

They are fenced as `py`, because every `python` block is also run where no server stands in.
"""

import os
import re
import subprocess
import sys

import pytest

from tests.support import REPOSITORY, events, record, sdks

pytestmark = pytest.mark.slow

provider = sdks.provider
RECIPES = re.findall(r"(?ms)^```py\n(.*?)^```", (REPOSITORY / "docs/api.md").read_text())
#: The list prices of 12 input and 100 output tokens.
SONNET_NANOS, GPT_5_NANOS = 1_536_000, 1_015_000
#: What tells each recipe from the others, its cost, and lines that record its result by hand.
CASES = {
    "client.messages.create": (SONNET_NANOS, "[reply]", None),
    "pydantic_ai": (SONNET_NANOS, "agent.run_sync('Hi').new_messages()[1:]", None),
    "ChatAnthropic": (SONNET_NANOS, "[model.invoke('Hi')]", None),
    "ChatOpenAI": (GPT_5_NANOS, "[model.invoke('Hi')]", None),
    "from agents": (GPT_5_NANOS, "Runner.run_sync(agent, 'Hi').raw_responses", "gpt-5"),
}


def test_every_recipe_has_a_case():
    assert [[word for word in CASES if word in recipe] for recipe in RECIPES] == [
        [word] for word in CASES
    ]


@pytest.fixture
def run(provider):
    settings = {
        **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "key"),
        "ANTHROPIC_BASE_URL": provider.url,
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }

    def run(program):
        command, environment = [sys.executable, "-c", program], os.environ | settings
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)

    return run


@pytest.mark.parametrize("word", CASES)
def test_a_recipe_is_metered_agrees_with_record_usage_and_stops(provider, run, word):
    (recipe,), (nanos, replies, model) = [each for each in RECIPES if word in each], CASES[word]
    by_hand = f"for each in {replies}: forge.Budget('by-hand').record_usage(each, model={model!r})"
    done = run(f"{recipe}\n{by_hand}")
    assert done.returncode == 0, done.stderr
    assert [(event["change"], event["usd_nanos"]) for event in events("record")] == [
        *[("nightly", nanos)] * len(provider.served),
        ("by-hand", nanos),
    ]
    record("--usd 4.99", "nightly")
    provider.requests.clear()
    done = run(recipe)
    assert "BUDGET EXCEEDED" in done.stdout or "\nforge.api.verdicts.BudgetExceeded" in done.stderr
    assert provider.requests == []


OTHER_WAYS_TO_CALL = """
import asyncio, pydantic
list(model.stream("Hi"))
model.with_structured_output(pydantic.create_model("Answer", answer=int)).invoke("Hi")
on_responses = model.model_copy(update={"use_responses_api": True})
on_responses.invoke("Hi")
async def main():
    await model.ainvoke("Hi")
    [chunk async for chunk in model.astream("Hi")]
    await on_responses.ainvoke("Hi")
asyncio.run(main())
"""


def test_every_way_to_call_chat_openai_is_metered(provider, run):
    done = run(next(each for each in RECIPES if "ChatOpenAI" in each) + OTHER_WAYS_TO_CALL)
    assert done.returncode == 0, done.stderr
    assert [event["usd_nanos"] for event in events("record")] == [GPT_5_NANOS] * 7
    assert len(provider.served) == 7
