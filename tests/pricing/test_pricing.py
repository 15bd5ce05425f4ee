import json
from decimal import Decimal

import genai_prices
import pytest

from forge import Budget, InputError
from tests.support import REPOSITORY, configure, events, record, totals

SONNET = "claude-sonnet-4-5"


def listed(model, context=None, moment=None, **usage):
    options = {"price_context": context, "genai_request_timestamp": moment}
    return genai_prices.calc_price(genai_prices.Usage(**usage), model, **options).total_price


def cost(response=None, **kinds):
    budget = Budget("c")
    return -budget.check().usd + budget.record_usage(response, **kinds).usd


def anthropic(model=SONNET, **usage):
    return {"model": model, "usage": {"input_tokens": 0, "output_tokens": 0, **usage}}


def test_cache_tiers():
    split = {"ephemeral_5m_input_tokens": 50_000, "ephemeral_1h_input_tokens": 50_000}
    assert cost(anthropic(cache_creation_input_tokens=100_000, cache_creation=split)) == Decimal(
        "0.4875"
    )
    record(f"--model {SONNET} --cache-write-tokens 100k --cache-write-1h-tokens 50k", "flags")
    assert totals("flags").only("tokens", "usd_nanos") == (100_000, 487_500_000)


def test_long_context_is_a_cliff():
    assert cost(model=SONNET, input_tokens=1, cache_read_tokens=199_999) == Decimal("0.0600027")
    assert cost(model=SONNET, input_tokens=2, cache_read_tokens=199_999) == Decimal("0.1200114")


def test_hidden_passes_fast_mode_and_searches_are_all_priced():
    passes = [
        {"type": "compaction", "input_tokens": 150_000, "output_tokens": 1000},
        {"type": "message", "input_tokens": 110_000},
        {"type": "advisor_message", "model": "claude-opus-4-8", "input_tokens": 1000},
        {"type": "message", "input_tokens": 110_000},
    ]
    searches = {"web_search_requests": 2}
    response = anthropic(input_tokens=220_000, iterations=passes, server_tool_use=searches)
    assert cost(response) == Decimal("0.465") + Decimal("0.66") + Decimal("0.005") + Decimal("0.02")
    assert totals().tokens == 372_000
    assert cost(anthropic("claude-opus-5-5", input_tokens=1000, speed="fast")) == Decimal("0.008")
    assert cost(anthropic(input_tokens=1000, speed="fast")) == Decimal("0.006")
    assert [(event["model"], event["price_estimated"]) for event in events()] == [
        ("claude-sonnet-4-5", False),
        ("claude-opus-4-8", False),
        ("claude-opus-5-5", False),
        ("claude-sonnet-4-5", True),
    ]


def test_an_unknown_model_is_charged_marked_and_explained_once():
    first, second = (record("--model acme-1 --input-tokens 1000 --max-usd 0.01") for _ in range(2))
    assert "usd 0.015/0.01" in first.out
    assert ('[prices."acme-1"]' in first.err, second.err) == (True, "")
    assert (events()[0]["price_estimated"], events()[0]["price_source"]) == (
        True,
        "default estimate",
    )


@pytest.mark.parametrize(
    ("model", "family", "estimated"),
    [
        ("claude-opus-99-1-20300101", "claude-opus-", True),
        ("claude-haiku-99[1m]", "claude-haiku-", True),
        ("gpt-99.1-mini", "-mini", True),
        ("gemini-99-flash-preview", "-flash", True),
        ("anthropic/claude-opus-99.1", "claude-opus-", True),
        ("global.anthropic.claude-opus-99-1-v1:0", "claude-opus-", True),
        ("claude-sonnet-4-5@20250929", SONNET, False),
    ],
)
def test_a_new_version_is_priced_as_the_newest_of_its_family(model, family, estimated):
    dollars = cost(model=model, input_tokens=1000)
    (event,) = events()
    stand_in = event["price_source"].rpartition(" ")[2]
    assert (family in stand_in, event["price_estimated"]) == (True, estimated)
    assert dollars == listed(stand_in, input_tokens=1000)


def test_own_prices_win_and_cache_reads_always_cost():
    configure(f'[prices."{SONNET}"]\ninput = 1\noutput = 4\ncache_read = 0.1')
    configure("[settings]\ncount_cache_reads = false")
    kinds = "--input-tokens 1M --output-tokens 1M --cache-read-tokens 1M --cache-write-tokens 1M"
    record(f"--model {SONNET}-20250929 {kinds}")
    assert totals().only("tokens", "usd_nanos") == (3_000_000, 6_100_000_000)
    assert events()[0]["price_source"] == "forge.toml"


@pytest.mark.slow
def test_an_anthropic_sdk_response():
    from anthropic.types import Message

    usage = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 1000}
    message = Message(
        id="m", content=[], model=SONNET, role="assistant", type="message", usage=usage
    )
    assert (cost(message), totals().tokens) == (Decimal("0.00075"), 1110)


@pytest.mark.slow
def test_openai_sdk_responses():
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response as ResponsesResponse

    chat_usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    chat_usage["prompt_tokens_details"] = {"cached_tokens": 80}
    chat = ChatCompletion(
        id="c", choices=[], created=0, model="gpt-5.5", object="chat.completion", usage=chat_usage
    )
    usage = {
        "input_tokens": 100,
        "output_tokens": 10,
        "input_tokens_details": {"cached_tokens": 80},
    }
    response = ResponsesResponse.construct(model="gpt-5.5", usage=usage, service_tier="priority")
    figures = {"input_tokens": 100, "cache_read_tokens": 80, "output_tokens": 10}
    assert cost(chat) == listed("gpt-5.5", **figures)
    assert cost(response) == listed("gpt-5.5", {"service_tier": "priority"}, **figures)
    assert totals().tokens == 220


@pytest.mark.slow
def test_gemini_counts_cache_inside_input_and_thoughts_on_top():
    from google.genai.types import GenerateContentResponse

    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 80, "candidatesTokenCount": 10}
    body = {"modelVersion": "gemini-2.5-pro", "usageMetadata": {**usage, "thoughtsTokenCount": 5}}
    expected = listed("gemini-2.5-pro", input_tokens=100, cache_read_tokens=80, output_tokens=15)
    assert cost(body) == cost(GenerateContentResponse.model_validate(body)) == expected
    assert [(event["tokens"], event["input_tokens"]) for event in events()] == [(115, 20)] * 2


def test_audio_is_priced_at_its_own_rate():
    from google.genai.types import GenerateContentResponse

    usage = {
        "promptTokenCount": 1000,
        "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 900}],
    }
    response = GenerateContentResponse.model_validate(
        {"modelVersion": "gemini-2.0-flash", "usageMetadata": usage}
    )
    expected = listed("gemini-2.0-flash", input_tokens=1000, input_audio_tokens=900)
    assert cost(response) == expected > listed("gemini-2.0-flash", input_tokens=1000)


@pytest.mark.parametrize(
    "response",
    [
        7,
        {},
        {"model": "m", "usage": None},
        {"model": "m", "usage": {"x": 1}},
        {"usage": {"input_tokens": 1}},
        anthropic(input_tokens=-1),
    ],
)
def test_an_unreadable_response_is_refused_and_never_free(response):
    with pytest.raises(InputError):
        Budget("c").record_usage(response)
    assert events() == []


@pytest.mark.parametrize("model", ["text-embedding-3-small", "openai/text-embedding-3-small"])
def test_a_listed_model_is_found_where_its_name_tells_no_provider(model):
    result = record(f"--model {model} --input-tokens 1M")
    assert ("usd=0.02 " in result.out, result.err) == (True, "")


def test_plain_tokens_under_a_dollar_ceiling_are_said_to_be_unpriced():
    assert "never priced" in record("--model gpt-5 --tokens 5 --max-usd 1").err
    assert record("--model gpt-5 --tokens 5 --usd 0.01 --max-usd 1").err == ""


@pytest.mark.parametrize(
    "folder",
    sorted((REPOSITORY / "tests/data/cases/responses").iterdir()),
    ids=lambda path: path.name,
)
def test_recorded_responses(folder):
    want = json.loads((folder / "case.json").read_text())["want"]
    verdict = Budget("c").record_usage(json.loads((folder / "response.json").read_text()))
    assert {name: getattr(verdict, name) for name in want} == want


def test_a_gateway_id_on_the_command_line():
    result = record("--model us.anthropic.claude-opus-5-5 --input-tokens 100k --output-tokens 10k")
    assert ("usd=0.66 " in result.out, result.err) == (True, "")


def test_a_table_of_zeros_is_free_and_no_estimate():
    configure('[prices."qwen3:8b"]\ninput = 0\noutput = 0')
    verdict = Budget("c").record_usage("qwen3:8b", input_tokens="1M", web_searches=3)
    assert (verdict.tokens, verdict.usd, verdict.notes) == (1_000_000, 0, ())
    assert not events()[0]["price_estimated"]
