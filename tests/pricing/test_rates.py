"""Which rates apply: by model id, tier, region, `[prices]` and reported cost."""

import random
from decimal import Decimal
from pathlib import Path

import pytest

from forge.core.responses import Response, Usage, total_usage
from forge.pricing.pricer import Pricer
from forge.usage.counts import BATCH, FAST_MODE, FLEX, PRIORITY, ULTRAFAST, anthropic_response

NOW = "2026-12-26T07:00:00.000000Z"
TYPICAL = Usage(100_000, 10_000)
SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-8"
ADVISED = {
    "input_tokens": 1000,
    "output_tokens": 100,
    "iterations": [
        {"type": "advisor_message", "model": OPUS, "input_tokens": 5000, "output_tokens": 400},
        {"type": "message", "input_tokens": 1000, "output_tokens": 100},
    ],
}


def nanos(dollars):
    return int(Decimal(dollars) * 10**9)


def pricer(model=None, **rates):
    own = {model: {kind: nanos(rate) for kind, rate in rates.items()}} if model else {}
    return Pricer(own, Path("rates.json"))


@pytest.mark.parametrize(
    ("model", "dollars"),
    [
        ("us.anthropic.claude-opus-5-5", "0.66"),
        ("US.Anthropic.Claude-Opus-5-5[1m]", "0.66"),
        ("jp.anthropic.claude-fable-5-2", "1.32"),
        ("global.anthropic.claude-opus-5-5", "0.60"),
        ("bedrock/converse/eu.anthropic.claude-opus-5-5", "0.66"),
        ("bedrock:us.amazon.nova-pro-v1:0", "0.112"),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-opus-5-5", "0.60"),
        ("openai.gpt-6.2-sol", "0.33"),
        ("global.openai.gpt-6.2-sol", "0.30"),
        ("openai.gpt-oss-120b", "0.021"),
        ("qwen/qwen3-coder", "0.04"),
        ("openrouter/qwen/qwen3-coder", "0.04"),
        ("qwen/qwen3-coder:free", "0"),
        ("anthropic/claude-fable-5.1", "1.50"),
        ("anthropic/claude-fable-5.1:batch", "0.75"),
        ("anthropic/claude-fable-5.2", "1.20"),
        ("anthropic/claude-fable-5-1", "1.50"),
        ("claude-fable-5.1", "1.50"),
        ("litellm_proxy/claude-fable-5-1", "1.50"),
        ("vertex_ai/claude-sonnet-4-5@20250929", "0.45"),
        ("projects/p/locations/global/publishers/google/models/gemini-3.5-flash", "0.24"),
        ("gemini/gemini-3.5-flash", "0.24"),
        ("azure/gpt-5.5", "0.80"),
        ("azure/eu/gpt-5.5", "0.88"),
        ("azure_ai/claude-opus-5-5", "0.60"),
        ("groq/llama-3.3-70b-versatile", "0.0669"),
        ("xai/grok-4", "0.45"),
        ("deepseek:deepseek-chat", "0.038"),
    ],
)
def test_a_model_is_priced_by_the_sheet_that_its_id_names(model, dollars):
    price = pricer().price(Response(model, TYPICAL), NOW)
    assert (price.usd_nanos, price.estimated) == (nanos(dollars), False)


@pytest.mark.parametrize(
    "model",
    [
        "acme/acme-1",
        "acme/gemma-3",
        "ollama/gemma-3",
        "ollama/gpt-oss-20b",
        "cerebras/qwen-3-coder-480b",
        "qwen/qwen3-coder-99:free",
        "openrouter/auto",
        "azure/my-deployment",
        "us.acme.model-v1:0",
        "arn:aws:bedrock:us-east-1:1:application-inference-profile/abc",
        "whisper-1",
        "/",
    ],
)
def test_a_model_with_no_token_price_of_its_own_is_an_estimate_and_never_free(model):
    price = pricer().price(Response(model, TYPICAL), NOW)
    assert price.estimated and price.usd_nanos > 0


@pytest.mark.parametrize(("profile", "percent"), [("global", 100), ("eu", 110), ("us-gov", 120)])
def test_an_unlisted_bedrock_model_keeps_the_surcharge_of_its_region(profile, percent):
    direct = pricer().price(Response("claude-opus-99", TYPICAL), NOW)
    price = pricer().price(Response(f"{profile}.anthropic.claude-opus-99", TYPICAL), NOW)
    assert (price.usd_nanos, price.estimated) == (direct.usd_nanos * percent // 100, True)


def test_a_known_provider_decides_the_sheet():
    def cost(model, provider=None):
        return pricer().price(Response(model, TYPICAL, provider=provider), NOW).usd_nanos

    model = "openai/gpt-oss-120b"
    assert cost(model, "groq") == cost(f"groq/{model}") != cost(model) == cost(model, "openai")


@pytest.mark.parametrize(
    ("model", "variant", "geo", "factor"),
    [
        ("gpt-5.5", PRIORITY, None, "2.5"),
        ("openai/gpt-5.5", PRIORITY, None, "2.5"),
        ("azure/gpt-5.5", FLEX, None, "0.5"),
        ("gpt-6.2-sol", ULTRAFAST, None, "3"),
        ("gemini-3.5-flash", PRIORITY, None, "1.8"),
        ("gemini-3.5-flash", FLEX, None, "0.5"),
        ("us.amazon.nova-pro-v1:0", PRIORITY, None, "1.75"),
        (SONNET, PRIORITY, None, "1"),
        (SONNET, BATCH, "us", "0.55"),
        ("claude-opus-5-5", FAST_MODE, "us", "2.2"),
        ("us.anthropic.claude-opus-5-5", None, "us", "1"),
        ("groq/llama-3.3-70b-versatile", FLEX, None, "1"),
        ("my-model", PRIORITY, None, "2"),
    ],
)
@pytest.mark.parametrize("when", [NOW, "2026-09-01T00:00:00.000000Z"])
def test_tiers_and_regions_scale_list_prices_and_own_prices(model, variant, geo, factor, when):
    for each in (pricer(), pricer(model, input=1, output=4)):
        standard = each.price(Response(model, TYPICAL), when)
        price = each.price(Response(model, TYPICAL, variant, geo=geo), when)
        assert price.usd_nanos == standard.usd_nanos * Decimal(factor)
        assert price.estimated == standard.estimated


def test_a_region_does_not_change_the_fee_for_a_search():
    assert pricer().price(Response(OPUS, Usage(web_searches=1), geo="us"), NOW)[0] == nanos("0.01")


@pytest.mark.parametrize(
    ("model", "variant", "dollars"),
    [
        ("gpt-6.2-sol", None, "0.50"),
        ("gpt-6.2-sol", PRIORITY, "1"),
        ("openai.gpt-6.2-sol", None, "0.55"),
        ("anthropic/claude-fable-5.1", None, "2"),
    ],
)
def test_long_cache_writes_have_their_own_rate_on_every_sheet(model, variant, dollars):
    usage = Usage(cache_write_tokens=100_000, cache_write_1h_tokens=100_000)
    assert pricer().price(Response(model, usage, variant), NOW).usd_nanos == nanos(dollars)


@pytest.mark.parametrize("model", ["x", "X-20260101", "x-2026-01-01", "x@20260101", "x[1m]"])
def test_a_table_also_prices_dated_names(model):
    assert pricer("x", input=1, output=4).price(Response(model, TYPICAL), NOW)[0] == nanos("0.14")


def test_own_prices_beat_a_reported_cost_which_beats_the_list():
    response = Response(SONNET, TYPICAL, reported_usd_nanos=7)
    assert pricer().price(response, NOW) == (7, "reported by the provider", False)
    assert pricer().price(response._replace(reported_usd_nanos=0), NOW).usd_nanos == 0
    assert pricer(SONNET, input=1, output=4).price(response, NOW)[0] == nanos("0.14")
    free = pricer(SONNET, input=0, output=0).price(response._replace(variant=PRIORITY), NOW)
    assert free == (0, "forge.toml", False)
    assert not Path("rates.json").exists()  # none of this needed a list price


def test_an_advisor_is_reported_under_its_own_model():
    items = pricer().price_by_model(anthropic_response(SONNET, ADVISED), NOW)
    assert [(model, usage.tokens(), price.usd_nanos) for model, usage, price in items] == [
        (SONNET, 1100, 4_500_000),
        (OPUS, 5400, 35_000_000),
    ]


@pytest.mark.parametrize("reported", [None, 0, 1_000_003])
@pytest.mark.parametrize("usage", [None, Usage(6000, 900, 50), Usage(10, 10)])
@pytest.mark.parametrize("own", [None, SONNET, OPUS])
def test_the_items_add_up_even_after_the_usage_was_corrected(reported, usage, own):
    response = anthropic_response(SONNET, ADVISED)
    response = response._replace(usage=usage or response.usage, reported_usd_nanos=reported)
    each = pricer(own, input=1, output=4)
    models, usages, prices = zip(*each.price_by_model(response, NOW), strict=True)
    assert (models, total_usage(usages)) == ((SONNET, OPUS), response.usage)
    assert min(map(min, usages)) >= 0
    total = sum(price.usd_nanos for price in prices)
    assert total == each.price(response, NOW).usd_nanos
    if own:
        assert prices[models.index(own)].source == "forge.toml"
    elif reported is not None:
        assert total == reported


@pytest.mark.parametrize("model", [SONNET, "gpt-6.2-sol", "deepseek-chat", "gpt-realtime", "acme"])
def test_no_request_costs_more_than_its_worst_case(model):
    rng, each = random.Random(1), pricer()
    for _ in range(300):
        size, output = rng.choice([0, 900, 200_001, 400_000]), rng.randrange(5000)
        variant = rng.choice([None, PRIORITY, FAST_MODE])
        cuts = sorted(rng.choice([0, size, rng.randint(0, size)]) for _ in range(3))
        usage = Usage(cuts[0], output, cuts[1] - cuts[0], cuts[2] - cuts[1])
        usage = usage._replace(cache_write_1h_tokens=rng.choice([0, usage.cache_write_tokens]))
        media = (("input_audio_tokens", cuts[1]), ("output_audio_tokens", output))
        response = Response(model, usage, variant, (), rng.choice([(), media]))
        bound = each.worst_case(
            model,
            size,
            output,
            NOW,
            variant,
            can_write_cache=usage.cache_write_tokens > 0,
            long_cache=usage.cache_write_1h_tokens > 0,
            media=bool(response.media),
        )
        assert each.price(response, f"2026-12-26T{rng.randrange(24):02}:00:00Z")[0] <= bound


def test_the_worst_case_is_tight():
    def bound(size=100_000, **options):
        return pricer().worst_case(SONNET, size, 10_000, NOW, **options)

    assert bound(can_write_cache=False) == nanos("0.45")
    assert bound(can_write_cache=False, geo="us") == nanos("0.495")
    assert bound(long_cache=False) == nanos("0.525")
    assert bound() == nanos("0.75")
    assert bound(200_000, can_write_cache=False) == nanos("0.75")
    assert bound(200_001, can_write_cache=False) == nanos("1.425006")
