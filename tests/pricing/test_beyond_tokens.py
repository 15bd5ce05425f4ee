"""Hosted tools, free models, and a provider's own entry for an id."""

from pathlib import Path

import pytest
from genai_prices.data import providers

from forge import Budget
from forge.core.context import Context
from forge.core.entries import Entry, new_id
from forge.core.responses import Response, Usage
from forge.pricing.listings import find_listing
from forge.pricing.pricer import Pricer
from forge.store.local.folder import Folder
from forge.store.outbox import Outbox, PendingWrite, read_pending
from forge.usage.responses import read_response
from tests.support import REPOSITORY, events, forge, totals

NOW = "2026-12-26T07:00:00.000000Z"
#: What gpt-5 charges for the tokens of `response`.
TEXT = 2_250_000
SEARCH, FILES = {"type": "web_search_call"}, {"type": "file_search_call"}
IMAGE = {"type": "image_generation_call", "quality": "high", "size": "1024x1024"}
FIGURES = {
    "input_tokens": 1100,
    "input_tokens_details": {"text_tokens": 100, "image_tokens": 1000},
    "cached_tokens": 400,
    "cached_tokens_details": {"cached_image_tokens": 400, "cached_text_tokens": 0},
    "output_tokens": 4200,
    "output_tokens_details": {"image_tokens": 4000, "text_tokens": 200},
}
DRAWING = {
    "output": [IMAGE],
    "tools": [{"type": "image_generation", "model": "gpt-image-1.5"}],
    "tool_usage": {"image_gen": FIGURES, "web_search": {"num_requests": 0}},
}
DRAWN = 100 * 5000 + 600 * 8000 + 400 * 2000 + 4000 * 32_000 + 200 * 10_000


def response(**fields):
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    return {"object": "response", "model": "gpt-5", "usage": usage, **fields}


def price(model, provider=None, usage=None):
    usage = usage or Usage(1000, 1000)
    return Pricer({}, Path("rates.json")).price(Response(model, usage, provider=provider), NOW)


@pytest.mark.parametrize(
    ("fields", "parts"),
    [
        ({"output": [FILES, FILES, FILES | {"status": "failed"}]}, [TEXT + 5_000_000]),
        ({"output": [SEARCH, SEARCH | {"action": {"type": "open_page"}}]}, [TEXT + 10_000_000]),
        (
            {"output": [SEARCH], "tool_usage": {"web_search": {"num_requests": 3}}},
            [TEXT + 30_000_000],
        ),
        (DRAWING, [TEXT, DRAWN]),
        (DRAWING | {"output": [IMAGE, FILES]}, [TEXT + 2_500_000, DRAWN]),
        (DRAWING | {"service_tier": "flex"}, [TEXT // 2, DRAWN]),
        (DRAWING | {"tool_usage": None}, [TEXT, 4160 * 32_000]),
        ({"output": [IMAGE]}, [TEXT, 4160 * 30_000]),
        ({"output": [IMAGE | {"status": "failed"}]}, [TEXT]),
        (
            DRAWING | {"output": [{**IMAGE, "svg_usage": {"model": "o3", "output_tokens": 1000}}]},
            [TEXT, DRAWN, 8_000_000],
        ),
    ],
)
def test_openais_hosted_tools_are_priced(fields, parts):
    Budget("c").record_usage(response(**fields))
    assert [event["usd_nanos"] for event in events("record")] == parts


def test_hosted_tools_wait_whole_in_an_outbox(tmp_path):
    spent = read_response(response(**DRAWING | {"output": [IMAGE, FILES]}), None)
    write = PendingWrite("c", None, [Entry(new_id(), {}, response=spent)])
    assert (
        read_pending(Outbox(Folder(tmp_path / "spend", Context.of_process())).put(write)).entries
        == write.entries
    )


@pytest.mark.parametrize("model", ["gpt-5.5", "gpt-5.3-codex", "acme-1"])
def test_a_web_search_has_its_fee_whether_or_not_the_list_gives_one(model):
    assert price(model, "openai", Usage(web_searches=2)).usd_nanos == 20_000_000


@pytest.mark.parametrize(
    ("model", "provider", "is_free"),
    [
        ("big-pickle", "opencode", True),
        ("minimax-m3-free", "opencode", True),
        ("opencode/big-pickle", None, True),
        ("opencode:Big-Pickle", None, True),
        ("acme/acme-1:free", "openrouter", True),
        ("openrouter/free", "openrouter", True),
        ("big-pickle", None, False),
        ("big-pickle", "acme", False),
        ("acme-1-free", "acme", False),
        ("acme-1", "opencode", False),
        ("claude-sonnet-4-5", "opencode", False),
        ("acme/acme-1:free:online", "openrouter", False),
    ],
)
def test_only_a_model_that_its_provider_calls_free_costs_nothing(model, provider, is_free):
    cost = price(model, provider)
    assert (cost.usd_nanos == 0 and not cost.estimated) == is_free
    assert is_free or cost.usd_nanos > 0


def test_an_import_charges_only_for_the_paid_model_beside_a_free_one():
    database = REPOSITORY / "tests/data/cases/prices/opencode-free-model.db"
    forge("budget import opencode --change c", database)
    assert totals().only("tokens", "usd_nanos") == (485_100, 4_500_000)


@pytest.mark.parametrize(
    ("model", "provider", "nanos"),
    [
        ("sonar", "perplexity", 14_000_000),
        ("perplexity:sonar", None, 14_000_000),
        ("sonar", None, 14_000_000),
        ("perplexity/sonar", "perplexity", 2_750_000),
        ("perplexity/sonar", "openrouter", 2_000_000),
    ],
)
def test_each_sonar_has_its_own_price(model, provider, nanos):
    assert price(model, provider)[::2] == (nanos, False)


@pytest.mark.slow
def test_no_listed_id_takes_another_entry_of_its_provider():
    wrong = []
    for provider in providers:
        for model in provider.models:
            own, found = provider.find_model(model.id.lower()), find_listing(model.id, provider.id)
            if own and found and not found.estimated and found.model.prices != own.prices:
                wrong.append((provider.id, model.id, found.sheet, found.model.id))
    assert wrong == []
