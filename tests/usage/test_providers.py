"""Reading the usage in providers' and gateways' responses."""

from decimal import Decimal
from pathlib import Path

import pytest

from forge import InputError
from forge.core.responses import Usage
from forge.pricing.pricer import Pricer
from forge.usage.counts import FLEX, PRIORITY, anthropic_response
from forge.usage.responses import read_response

FABLE, OPUS = "claude-fable-5", "claude-opus-4-8"


def dollars(response):
    price = Pricer({}, Path("rates.json")).price(response, "2026-12-26T07:00:00.000000Z")
    return Decimal(price.usd_nanos) / 10**9


def chat(model="m", **usage):
    return {"model": model, "usage": {"prompt_tokens": 1000, "completion_tokens": 100, **usage}}


@pytest.mark.parametrize(
    ("figures", "usage"),
    [
        (
            {"total_tokens": 1100, "completion_tokens_details": {"reasoning_tokens": 90}},
            (1000, 100),
        ),
        (
            {"total_tokens": 1190, "completion_tokens_details": {"reasoning_tokens": 90}},
            (1000, 190),
        ),
        ({"completion_tokens_details": {"reasoning_tokens": 900}}, (1000, 1000)),
        ({"total_tokens": 1500}, (1000, 500)),
        ({"prompt_cache_hit_tokens": 800, "prompt_cache_miss_tokens": 200}, (200, 100, 800)),
        ({"cached_tokens": 800}, (200, 100, 800)),
        ({"prompt_tokens_details": {"cache_write_tokens": 700}}, (300, 100, 0, 700)),
        ({"cache_creation_input_tokens": 700, "total_tokens": 1100}, (300, 100, 0, 700)),
        ({"cache_creation_input_tokens": 700, "total_tokens": 1800}, (1000, 100, 0, 700)),
        ({"cache_creation_input_tokens": 5000, "cached_tokens": 400}, (600, 100, 400, 5000)),
        ({"cache_read_input_tokens": 5000}, (1000, 100, 5000)),
    ],
)
def test_gateways_put_reasoning_and_cached_tokens_in_different_places(figures, usage):
    assert read_response(chat(**figures), None).usage == Usage(*usage)


@pytest.mark.parametrize(
    ("figures", "nanos"),
    [
        ({"cost": 0.000123}, 123_000),
        ({"cost": 1.1e-10}, 1),
        ({"cost": 0}, 0),
        ({"cost": 0.07, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.08}}, 7e7),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 3e8),
        ({"cost": 0, "cost_details": {"upstream_inference_cost": 0.2}}, 2e8),
        ({"cost": 0.2, "cost_details": {"upstream_inference_cost": 0.2}}, 2e8),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost_in_usd_ticks": 37_756_001}, 3_775_601),
        ({"cost": {"total_cost": 0.006}}, 6e6),
        ({"estimated_cost": 0.006}, 6e6),
        *(({"cost": bad}, None) for bad in (-1, float("nan"), 1e99, True, "free", [])),
    ],
)
def test_reported_costs_in_responses_and_in_transcripts(figures, nanos):
    assert read_response(chat(**figures), None).reported_usd_nanos == nanos
    assert anthropic_response("m", {"input_tokens": 1, **figures}).reported_usd_nanos == nanos


def fallback(category):
    return {"type": "fallback", "trigger": {"type": "refusal", "category": category}}


def attempts(*models, declined_output=0):
    answer = {"input_tokens": 2000, "output_tokens": 300}
    declined = [
        {"model": m, "input_tokens": 2000, "output_tokens": declined_output} for m in models
    ]
    return {**answer, "iterations": [*declined, {"type": "fallback_message", **answer}]}


@pytest.mark.parametrize(
    ("figures", "content", "cost"),
    [
        (attempts(FABLE), [fallback("cyber")], "0.0175"),
        (attempts(FABLE), [fallback(None)], "0.0175"),
        (attempts(FABLE), [fallback("bio")], "0.0375"),
        (attempts(FABLE), None, "0.0375"),
        (attempts(FABLE, declined_output=10), [fallback("cyber")], "0.038"),
        (attempts(FABLE, "claude-opus-5"), [fallback("cyber"), fallback("bio")], "0.0275"),
    ],
)
def test_a_declined_attempt_is_billed_as_anthropic_bills_it(figures, content, cost):
    response = anthropic_response(OPUS, figures, content)
    assert dollars(response) == Decimal(cost)
    assert response.usage == anthropic_response(OPUS, figures).usage  # its tokens always count


@pytest.mark.parametrize(
    ("category", "output", "cost"), [("cyber", 0, "0"), ("bio", 0, "0.02"), ("cyber", 2, "0.0201")]
)
def test_a_refusal_with_no_fallback(category, output, cost):
    usage = {"input_tokens": 2000, "output_tokens": output}
    body = {"model": FABLE, "usage": usage, "stop_details": fallback(category)["trigger"]}
    assert dollars(read_response(body, None)) == Decimal(cost)


def test_a_given_model_also_prices_the_passes_that_name_the_plain_one():
    turn = {"type": "message", "model": OPUS, "input_tokens": 1000}
    body = {"model": OPUS, "usage": {"input_tokens": 2000, "iterations": [turn, turn]}}
    assert dollars(read_response(body, f"us.anthropic.{OPUS}")) == Decimal("0.011")


def test_anthropic_usage_with_a_total_added_by_a_gateway():
    usage = {"input_tokens": 10, "cache_read_input_tokens": 5, "total_tokens": 10}
    assert read_response({"model": OPUS, "usage": usage}, None).usage == Usage(10, 0, 5)


def test_twelve_hour_cache_writes_and_searches_in_the_last_event_of_a_stream():
    from openai.types.responses import ResponseCompletedEvent

    lifetimes = {"ttl_12h_tokens": 6000, "ttl_30m_tokens": 2000}
    details = {"cache_write_tokens": 8000, "cache_write_tokens_details": lifetimes}
    calls = [{"type": "web_search_call", "action": {"type": t}} for t in ("search", "open_page")]
    usage = {"input_tokens": 10_000, "output_tokens": 0, "input_tokens_details": details}
    event = ResponseCompletedEvent.construct(
        type="response.completed",
        response={"model": "gpt-6.2-sol", "usage": usage, "output": calls},
    )
    assert dollars(read_response(event, None)) == sum(
        map(Decimal, ["0.004", "0.005", "0.03", "0.01"])
    )


def test_realtime_audio():
    from openai.types.realtime import ResponseDoneEvent

    cached = {"cached_tokens": 300, "cached_tokens_details": {"audio_tokens": 200}}
    usage = {
        "input_tokens": 1000,
        "output_tokens": 500,
        "total_tokens": 1500,
        "input_token_details": {"audio_tokens": 800, "text_tokens": 200, **cached},
        "output_token_details": {"audio_tokens": 400, "text_tokens": 100},
    }
    event = ResponseDoneEvent(event_id="e", type="response.done", response={"usage": usage})
    expected = Decimal(600 * 32 + 100 * 4 + 120 + 400 * 64 + 100 * 16) / 10**6
    for each in (event, event.response):
        assert dollars(read_response(each, "gpt-realtime")) == expected


@pytest.mark.parametrize(
    ("figures", "header", "variant"),
    [
        ({"serviceTier": "priority"}, {}, PRIORITY),
        ({"trafficType": "ON_DEMAND_FLEX"}, {}, FLEX),
        ({"trafficType": "ON_DEMAND"}, {}, None),
        ({}, {"x-gemini-service-tier": "priority"}, PRIORITY),
    ],
)
def test_geminis_service_tier(figures, header, variant):
    from google.genai.types import GenerateContentResponse

    body = {"modelVersion": "gemini-3.5-flash", "sdkHttpResponse": {"headers": header}}
    body["usageMetadata"] = {"promptTokenCount": 1000, **figures}
    assert read_response(body, None).variant == variant
    if "serviceTier" not in figures:  # the SDK only keeps that one as a header
        assert read_response(GenerateContentResponse.model_validate(body), None).variant == variant


def test_a_gemini_interaction():
    usage = {"total_input_tokens": 100, "total_cached_tokens": 80, "total_output_tokens": 10}
    usage |= {"total_thought_tokens": 5, "total_tokens": 115}
    usage["grounding_tool_count"] = [{"type": "google_search", "count": 2}]
    body = {"model": "gemini-3.5-flash", "service_tier": "flex", "usage": usage}
    assert read_response(body, None)[1:3] == (Usage(20, 15, 80, web_searches=2), FLEX)


CONVERSE = {
    "stopReason": "end_turn",
    "usage": {
        "inputTokens": 1000,
        "outputTokens": 100,
        "totalTokens": 9100,
        "cacheReadInputTokens": 5000,
        "cacheWriteInputTokens": 3000,
        "cacheDetails": [{"ttl": "1h", "inputTokens": 2000}, {"ttl": "5m", "inputTokens": 1000}],
    },
}


@pytest.mark.parametrize("body", [CONVERSE, {"metadata": CONVERSE}])
def test_bedrock_converse(body):
    response = read_response(body, "us.anthropic.claude-opus-5-5")
    assert (response.usage, dollars(response)) == (
        Usage(1000, 100, 5000, 3000, 2000),
        Decimal("0.0308"),
    )
    with pytest.raises(InputError, match="give model="):
        read_response(body, None)


COUNTS = {"input_tokens": 10, "output_tokens": 5}
TEXT = [{"delta": {"content": "a"}}]


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ({"type": "message_delta", "usage": COUNTS}, "get_final_message"),
        ({"type": "message_start", "message": {"usage": COUNTS}}, "get_final_message"),
        ({"type": "response.in_progress", "response": {"usage": COUNTS}}, "response.completed"),
        ({"object": "response", "status": "in_progress", "usage": COUNTS}, "finished response"),
        ({**chat(), "object": "chat.completion.chunk", "choices": TEXT}, "last chunk"),
        ({"usageMetadata": {"promptTokenCount": 1}, "candidates": [{"content": {}}]}, "last chunk"),
        ({"usage": {**COUNTS, "cache_read_tokens": 8}}, "token kinds"),
        ({"usage": {"inputTokens": 10, "cachedInputTokens": 8}}, "token kinds"),
        ({"usage": {**COUNTS, "total_tokens": 15, "requests": 2}}, "each response"),
        ({"usage": {"type": "duration", "seconds": 3}}, "token kinds"),
        ({"usage": {**COUNTS, "iterations": [7]}}, "unchanged"),
        (chat(prompt_tokens=1.5), "whole number"),
        (COUNTS, "whole response"),
    ],
)
def test_what_cannot_be_priced_is_refused_with_advice(body, advice):
    with pytest.raises(InputError, match=advice):
        read_response(body, "m")


def test_the_last_chunk_of_a_chat_stream_holds_the_whole_usage():
    chunk = {**chat(), "object": "chat.completion.chunk", "choices": []}
    assert read_response(chunk, None).usage == Usage(1000, 100)
