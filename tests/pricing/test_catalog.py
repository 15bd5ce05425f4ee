"""What Forge relies on in genai-prices. A release that breaks any of it fails here."""

import math
import random
from datetime import UTC, datetime
from pathlib import Path

import genai_prices
import pytest
from genai_prices.data import providers
from genai_prices.types import StartDateConstraint, TimeOfDateConstraint

from forge.core import clock
from forge.core.responses import MEDIA, Response, Usage
from forge.pricing.catalog import PUBLISHED_PERCENT, look_up
from forge.pricing.pricer import Pricer
from forge.pricing.rates import TOKEN_KINDS, Service
from forge.usage.counts import FAST_MODE, TIERS_BY_NAME

pytestmark = pytest.mark.slow

MODELS = [(provider, model) for provider in providers for model in provider.models]
VARIANTS = {FAST_MODE, *TIERS_BY_NAME.values()}


def dated_prices(model):
    return model.prices if isinstance(model.prices, list) else []


def test_the_sheets_that_forge_names_exist():
    named = {*PUBLISHED_PERCENT, "azure", "cloudflare", "fireworks", "github-copilot", "openrouter"}
    assert named <= {provider.id for provider in providers}


def test_prices_depend_only_on_the_date_and_the_time_of_day():
    conditions = [
        each
        for _, model in MODELS
        for each in [*dated_prices(model), *(model.price_variants or [])]
    ]
    kinds = {type(each.constraint) for each in conditions if each.constraint}
    assert kinds == {StartDateConstraint, TimeOfDateConstraint}


def test_forge_knows_every_token_rate_and_variant_of_the_big_providers():
    keys, variants = set(), set()
    for provider, model in MODELS:
        if provider.id in ("anthropic", "aws", "azure", "google", "openai"):
            for prices in [each.prices for each in dated_prices(model)] or [model.prices]:
                keys |= {key for key in vars(prices) if key.endswith("_mtok")}
            variants |= {tuple(each.when.items()) for each in model.price_variants or []}
    assert keys <= {f"{kind}_mtok" for kind in TOKEN_KINDS}
    assert variants - {(("service_tier", "default"),)} == {(variant,) for variant in VARIANTS}


def test_every_listed_model_can_be_looked_up_and_only_free_ones_are_free():
    for provider, model in MODELS:
        tariff = look_up(Service(model.id, provider=provider.id)).at("2027-01-01T00:00:00Z")
        latest = model.get_prices(datetime(2027, 1, 1, tzinfo=UTC))
        assert tariff.cost_nanos(Usage(1000, 1000)) or not any(vars(latest).values()), model.id


def test_cached_rates_agree_with_the_package():
    rng = random.Random(3)
    special = [
        (provider, model)
        for provider, model in MODELS
        if model.price_variants or dated_prices(model) or model.prices.input_audio_mtok
    ]
    compared = 0
    for provider, model in rng.choices(MODELS, k=300) + rng.choices(special, k=400):
        moment = datetime(rng.choice([2026, 2027]), rng.randint(1, 12), 1, rng.randrange(24))
        moment = moment.replace(tzinfo=UTC)
        active = [
            next(iter(each.when.items()))
            for each in model.price_variants or []
            if not each.constraint or each.constraint.active(moment)
        ]
        variant = rng.choice([None, *(each for each in active if each in VARIANTS)])
        prices = model.get_prices(moment, variant and dict([variant]))
        if provider.find_model(model.id) is not model or not prices.input_mtok:
            continue
        kinds = [rng.choice([0, rng.randrange(1000), rng.randrange(300_000)]) for _ in range(4)]
        # Where the package lacks the rate of a long cache write, Forge adds it.
        usage = Usage(*kinds, rng.randint(0, kinds[3]) if prices.cache_write_1h_mtok else 0)
        medium, cached = rng.choice(MEDIA), usage.cache_read_tokens // 3
        media = {
            f"input_{medium}_tokens": usage.input_tokens // 2 + cached,
            f"cache_{medium}_read_tokens": cached,
            f"output_{medium}_tokens": usage.output_tokens // 2,
        }
        figures = usage._replace(input_tokens=usage.tokens() - usage.output_tokens)._asdict()
        expected = prices.calc_price(genai_prices.Usage(**figures, **media))["total_price"]
        response = Response(f"{provider.id}:{model.id}", usage, variant, (), tuple(media.items()))
        if provider.id.startswith("huggingface") or provider.id == "openai-decisions":
            response = response._replace(model=model.id, provider=provider.id)
        for _ in ("looked up", "read from the cache"):
            price = Pricer({}, Path("rates.json")).price(response, clock.stamp(moment))
            # A few listed rates are endless fractions, which Forge rounds up.
            assert price.usd_nanos - math.ceil(expected * 10**9) in (0, 1), (response, moment)
        compared += 1
    assert compared > 500
