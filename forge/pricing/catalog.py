"""Reads rates out of genai-prices. That import takes 200 ms, so callers cache what this finds."""

import math
import re
from datetime import datetime
from decimal import Decimal
from itertools import product
from typing import NamedTuple

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices, TimeOfDateConstraint

from forge.core.amounts import NANOS_PER_USD
from forge.core.responses import Response
from forge.pricing.rates import FAST_MODE, UNKNOWN_MODEL, Rates, Tariff, filled_rates

_PRICE_KEYS = {kind: f"{kind}_mtok" for kind in Rates._fields} | {
    "web_search": "web_searches_kcount"
}
# How gateways and clouds dress a name: vendor/, us.anthropic., -v1:0, @date and [1m].
_DRESSING = re.compile(r"^.*/|^(\w+\.)?anthropic\.|-v\d+:\d+$|@.*|\[.*")
_DATE = re.compile(r"-(20\d{6}|20\d\d-\d\d-\d\d|\d\d-20\d\d|\d\d-\d\d(?=$))")


class Listing(NamedTuple):
    tariff: Tariff
    #: False where the price depends on the time of day.
    holds_all_day: bool = True


def look_up(model: str, variant: tuple[str, str] | None, moment: datetime) -> Listing:
    exact = _find(model)
    listed = exact or _newest_of_family(model)
    if not listed:
        return Listing(UNKNOWN_MODEL)
    prices = listed.get_prices(moment, dict([variant]) if variant else None)
    source = f"genai-prices {genai_prices.__version__}: {listed.id}"
    tariff = Tariff(_tiers(prices), source, estimated=not exact)
    variants = listed.price_variants or []
    if variant == FAST_MODE and not any(known.when == dict([FAST_MODE]) for known in variants):
        tariff = tariff.for_fast_mode()._replace(estimated=True)
    conditions = [*variants, *(listed.prices if isinstance(listed.prices, list) else [])]
    timed = any(isinstance(getattr(c, "constraint", 0), TimeOfDateConstraint) for c in conditions)
    return Listing(tariff, not timed)


def cost_with_media_nanos(response: Response, moment: datetime) -> int | None:
    """Audio, images and video have rates of their own, which only the package can apply."""
    if not (listed := _find(response.model)):
        return None
    kinds = response.usage
    usage = genai_prices.Usage(
        input_tokens=kinds.input_tokens + kinds.cache_read_tokens + kinds.cache_write_tokens,
        output_tokens=kinds.output_tokens,
        cache_read_tokens=kinds.cache_read_tokens,
        cache_write_tokens=kinds.cache_write_tokens,
        web_searches=kinds.web_searches,
        **dict(response.media),
    )
    prices = listed.get_prices(moment, dict([response.variant]) if response.variant else None)
    try:
        return math.ceil(prices.calc_price(usage)["total_price"] * NANOS_PER_USD)
    except ValueError:  # the shares contradict each other, so the text rates have to do
        return None


def _find(model: str) -> ModelInfo | None:
    # The package cannot tell the provider from every name that it lists, such as an embedding's.
    names = model, _DRESSING.sub("", model.lower())
    for provider, name in product((None, "openai", "google"), names):
        try:
            return get_snapshot().find_provider_model(name, None, provider, None)[1]
        except LookupError:
            continue
    return None


def _newest_of_family(model: str) -> ModelInfo | None:
    name = _DRESSING.sub("", model.lower())
    try:
        provider = get_snapshot().find_provider(name, None, None)
    except LookupError:
        return None
    family = _family_and_version(name)[0]
    members = [known for known in provider.models if _family_and_version(known.id)[0] == family]
    return max(members, key=lambda known: _family_and_version(known.id)[1], default=None)


def _family_and_version(name: str) -> tuple[list[str], list[int]]:
    """`claude-opus-5-6` is version 5.6 of (claude, opus)."""
    parts = re.split(r"[-.]", _DATE.sub("", name))
    words = [part for part in parts if not part.isdecimal() and part not in ("latest", "preview")]
    return words, [int(part) for part in parts if part.isdecimal()]


def _tiers(prices: ModelPrice) -> tuple[tuple[int, Rates], ...]:
    listed = {kind: getattr(prices, key) for kind, key in _PRICE_KEYS.items()}
    tiered = [price for price in listed.values() if isinstance(price, TieredPrices)]
    starts = sorted({-1, *(tier.start for price in tiered for tier in price.tiers)})
    tiers = []
    for start in starts:
        given = {kind: _nanos(price, start) for kind, price in listed.items() if price is not None}
        if "web_search" in given:
            given["web_search"] *= 1000  # listed by the thousand
        tiers.append((start, filled_rates(given)))
    return tuple(tiers)


def _nanos(price: Decimal | TieredPrices, above_tokens: int) -> int:
    if isinstance(price, TieredPrices):
        reached = [tier.price for tier in price.tiers if tier.start <= above_tokens]
        price = reached[-1] if reached else price.base
    return math.ceil(price * NANOS_PER_USD)
