"""Reading what agent frameworks return.

LiteLLM and the Claude Agent SDK are large, so their objects are stood in for by recorded fields.
"""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest

from forge import Budget, InputError
from forge.core.responses import Usage
from forge.pricing.pricer import Pricer
from forge.usage.counts import FAST_MODE, PRIORITY
from forge.usage.responses import read_response

pytestmark = pytest.mark.slow

SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-8"
NOW = "2026-12-26T07:00:00.000000Z"


def by_model(response):
    items = Pricer({}, Path("rates.json")).price_by_model(read_response(response, None), NOW)
    return [(model, usage.tokens(), price.usd_nanos) for model, usage, price in items]


def refused(response, advice):
    with pytest.raises(InputError, match=advice):
        Budget("c").record_usage(response, model=SONNET)


@pytest.fixture
def ai():
    return pytest.importorskip("pydantic_ai")


@pytest.fixture
def messages():
    return pytest.importorskip("langchain_core.messages")


def model_response(ai, usage, model=SONNET, **fields):
    return ai.ModelResponse(
        [ai.TextPart("ok")], usage=ai.RequestUsage(**usage), model_name=model, **fields
    )


def test_pydantic_ai_counts_cached_tokens_inside_the_input(ai):
    usage = {"input_tokens": 12_000, "output_tokens": 400, "cache_read_tokens": 10_000}
    usage |= {"cache_write_tokens": 1000, "cache_write_1h_tokens": 600, "web_searches": 1}
    details = {"speed": "fast", "inference_geo": "us"}
    response = model_response(ai, {**usage, "cost": Decimal(9)}, provider_details=details)
    (as_json,) = ai.ModelMessagesTypeAdapter.dump_python([response], mode="json")
    for each in (response, as_json):
        read = read_response(each, None)
        assert read[:3] == (SONNET, Usage(1000, 400, 10_000, 1000, 600, 1), FAST_MODE)
        assert (read.geo, read.reported_usd_nanos) == ("us", None)


def test_pydantic_ai_keeps_the_provider_and_its_cost(ai):
    usage = {"input_tokens": 1_000_000}
    groq = model_response(ai, usage, "llama-3.3-70b-versatile", provider_name="groq")
    assert by_model(groq)[0][2] == 590_000_000
    details = {"cost": 0.001, "is_byok": True, "upstream_inference_cost": 0.02}
    assert by_model(model_response(ai, usage, provider_details=details))[0][2] == 21_000_000


def test_pydantic_ai_compaction_and_rejected_attempts_are_passes(ai):
    attempt = ai.messages.ModelRequestAttempt(
        model_name=OPUS,
        outcome="rejected",
        timestamp=datetime.now(UTC),
        duration=timedelta(),
        usage=ai.RequestUsage(input_tokens=1000),
    )
    usage = {"input_tokens": 300_000, "details": {"compaction_input_tokens": 150_000}}
    assert by_model(model_response(ai, usage, failed_attempts=[attempt])) == [
        (SONNET, 300_000, 900_000_000),
        (OPUS, 1000, 5_000_000),
    ]


def test_pydantic_ai_objects_that_cannot_be_priced(ai):
    result = ai.Agent("test").run_sync("hello")
    assert read_response(result.response, SONNET).usage.tokens() > 0
    refused(result, "each ModelResponse")
    refused(ai.RunUsage(input_tokens=5), "each ModelResponse")
    refused(result.response.usage, "whole response")
    refused(model_response(ai, {}), "no usage")
    refused(model_response(ai, {"input_tokens": 5}, state="incomplete"), "once it is complete")
    refused(
        model_response(ai, {"input_tokens": 5, "details": {"advisor_iterations": 1}}), "advisor"
    )


def usage_metadata(input_tokens=1000, **details):
    counts = {"input_tokens": input_tokens, "output_tokens": 10, "total_tokens": input_tokens + 10}
    return {**counts, "input_token_details": details}


@pytest.mark.parametrize(
    ("details", "usage", "variant"),
    [
        ({"cache_read": 600, "cache_creation": 300}, (100, 10, 600, 300), None),
        (
            {"cache_creation": 0, "ephemeral_5m_input_tokens": 1, "ephemeral_1h_input_tokens": 2},
            (997, 10, 0, 3, 2),
            None,
        ),
        ({"priority": 400, "priority_cache_read": 600}, (400, 10, 600), PRIORITY),
    ],
)
def test_langchain_usage_metadata(messages, details, usage, variant):
    message = messages.AIMessage(
        "ok", usage_metadata=usage_metadata(**details), response_metadata={"model_name": "m"}
    )
    for each in (message, message.model_dump()):
        assert read_response(each, None)[:3] == ("m", Usage(*usage), variant)


def test_langchain_keeps_the_providers_own_usage(messages):
    def message(**metadata):
        return messages.AIMessage("ok", usage_metadata=usage_metadata(), response_metadata=metadata)

    anthropic = message(model=OPUS, usage={"input_tokens": 1000, "inference_geo": "us"})
    assert by_model(anthropic) == [(OPUS, 1000, 5_500_000)]
    openrouter = message(model_name="a/b", token_usage={"prompt_tokens": 1000, "cost": 0.5})
    assert by_model(openrouter) == [("a/b", 1000, 500_000_000)]


def test_langchain_chunks_count_only_as_a_sum(messages):
    first = messages.AIMessageChunk("o", usage_metadata=usage_metadata())
    last = messages.AIMessageChunk("k", usage_metadata=usage_metadata(0), chunk_position="last")
    assert read_response(first + last, SONNET).usage == Usage(1000, 20)
    refused(first, "Add up all the chunks")
    refused(last, "Add up all the chunks")
    refused(messages.AIMessage("ok"), "stream_usage")
    refused({"messages": [first]}, "each new AIMessage")


def litellm_response(model, hidden, **usage):
    figures = SimpleNamespace(**{"prompt_tokens": 10_000, "completion_tokens": 0, **usage})
    return SimpleNamespace(
        model=model, object="chat.completion", usage=figures, _hidden_params=hidden
    )


def test_litellm_keeps_anthropics_details():
    lifetimes = {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 600}
    details = {"cache_creation_tokens": 1000, "cache_creation_token_details": lifetimes}
    response = litellm_response(OPUS, {}, prompt_tokens_details=details, inference_geo="us")
    assert by_model(response) == [(OPUS, 10_000, 58_850_000)]
    passes = [
        {"input_tokens": 9000},
        {"type": "advisor_message", "model": OPUS, "input_tokens": 1000},
    ]
    assert by_model(litellm_response(SONNET, {}, iterations=passes)) == [
        (SONNET, 9000, 27_000_000),
        (OPUS, 1000, 5_000_000),
    ]


@pytest.mark.parametrize(
    "hidden", [{"custom_llm_provider": "groq"}, {"litellm_model_name": "groq/x"}]
)
def test_litellms_provider_is_used_and_its_own_cost_is_not(hidden):
    assert (
        by_model(litellm_response("llama-3.3-70b-versatile", hidden, cost=0.0))[0][2] == 5_900_000
    )


def test_a_claude_agent_result_has_every_model_at_the_sdks_cost():
    spent = {
        "claude-haiku-4-5": {"inputTokens": 1000, "outputTokens": 0, "costUSD": 0.001},
        SONNET: {"inputTokens": 0, "cacheReadInputTokens": 1_000_000, "costUSD": 0.3},
    }
    fields = {"num_turns": 9, "session_id": "s", "total_cost_usd": 0.301}
    fields["usage"] = {"input_tokens": 0, "cache_read_input_tokens": 900_000}
    printed = {"type": "result", "modelUsage": spent, **fields}
    for result in (SimpleNamespace(model_usage=spent, **fields), printed):
        assert by_model(result) == [
            (SONNET, 1_000_000, 300_000_000),
            ("claude-haiku-4-5", 1000, 1_000_000),
        ]
    refused({**printed, "total_cost_usd": None}, "no total_cost_usd")


def test_the_steps_of_a_claude_agent_query_are_refused():
    usage = {"input_tokens": 10, "output_tokens": 1}
    assistant_message = type("AssistantMessage", (SimpleNamespace,), {})
    refused(assistant_message(content=[], model=SONNET, usage=usage), "ResultMessage")
    refused(SimpleNamespace(session_id="s", event={"usage": usage}), "ResultMessage")
    refused({"type": "assistant", "session_id": "s", "message": {"usage": usage}}, "ResultMessage")
