"""Reads rates out of genai-prices. That import takes 200 ms, so callers cache what this finds."""

import math
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

import genai_prices
from genai_prices.types import (
    ModelInfo,
    ModelPrice,
    PriceVariant,
    StartDateConstraint,
    TieredPrices,
    TimeOfDateConstraint,
)

from forge.core.amounts import NANOS_PER_USD
from forge.core.responses import Variant
from forge.pricing.listings import Listing, find_listing, is_offered_free, makers_listing
from forge.pricing.rates import (
    FEE_KINDS,
    TOKEN_KINDS,
    Rates,
    Schedule,
    Service,
    Tariff,
    constant_schedule,
    filled_rates,
    flat_tariff,
    sampled_schedule,
)
from forge.usage.counts import (
    BATCH,
    FAST_MODE,
    FAST_TIER,
    FLEX,
    PRIORITY,
    REGIONAL_ADDRESS,
    SURCHARGED_GEO,
    ULTRAFAST,
)

#: The package's key for each rate, and how many of its units make a million.
_PRICE_KEYS = {kind: (f"{kind}_mtok", 1) for kind in TOKEN_KINDS} | {
    kind: (f"{kind}_kcount", 1000) for kind in FEE_KINDS
}
#: A long-lived cache write as a percentage of input, for entries that list only the short one.
_LONG_CACHE_WRITE_PERCENT = {"claude": 200, "gpt-": 250}

#: For each provider, the published percentage of the standard rates that a variant costs.
#: These apply where genai-prices lists no rates for the variant.
PUBLISHED_PERCENT: dict[str, dict[Variant, int]] = {
    "anthropic": {BATCH: 50, PRIORITY: 100},  # its priority tier is paid for by contract
    "aws": {BATCH: 50, FLEX: 50, PRIORITY: 175},
    "google": {BATCH: 50, FLEX: 50, PRIORITY: 180},
    "groq": {BATCH: 50, FLEX: 100},
    "openai": {BATCH: 50, FLEX: 50},
}

#: The usual percentages, which make an estimate where a provider has published none.
USUAL_PERCENT = {FAST_MODE: 200, BATCH: 50, FLEX: 50, PRIORITY: 200, FAST_TIER: 200, ULTRAFAST: 600}
#: What a region costs, on top of any variant.
_GEO_PERCENT = 110
#: The entries that are older than their providers' surcharge for a regional address.
_SAME_IN_EVERY_REGION = re.compile(
    r"(ft:|chat)?gpt-([34]|5(\.[123])?(-|$)|image-(1|latest)|oss|audio(-mini)?$)"
    r"|o\d|codex-mini|computer-use|text-|babbage|davinci"
    r"|claude-(3|4|(opus|sonnet)-4(-[01])?$)|gemini-((live-)?[12]\.|embedding-001)"
)

_CENT = NANOS_PER_USD // 100
#: For a model of no known family. It is dearer than nearly any, so that an estimate errs high.
_UNKNOWN_MODEL = flat_tariff(
    {
        "input": 1500 * _CENT,
        "output": 7500 * _CENT,
        "cache_read": 150 * _CENT,
        "cache_write": 1875 * _CENT,
        "cache_write_1h": 3000 * _CENT,
    },
    "default estimate",
    estimated=True,
)


@lru_cache(maxsize=256)
def look_up(service: Service) -> Schedule:
    """Return the list prices of a service for all dates, or an estimate if it is not listed."""
    if is_offered_free(service.model, service.provider):
        return constant_schedule(flat_tariff({}, "listed as free by the provider"))
    listing = find_listing(service.model, service.provider)
    if listing is None:
        tariff = _UNKNOWN_MODEL
        if service.variant:
            tariff = _at_usual_percent(tariff, service.variant)
        return constant_schedule(_in_region(tariff, service.geo))
    maker = makers_listing(service.model) if service.variant else None
    # A Bedrock id names its region, and its price already allows for that.
    geo = None if listing.sheet == "aws" else service.geo
    if geo == REGIONAL_ADDRESS and _SAME_IN_EVERY_REGION.match(listing.model.id):
        geo = None
    days, times = _turning_points([listing.model, maker.model] if maker else [listing.model])

    def tariff_at(stamp: str) -> Tariff:
        tariff = _tariff(listing, maker, service.variant, datetime.fromisoformat(stamp))
        if listing.percent != 100:
            tariff = _scaled(tariff, Fraction(listing.percent, 100), "the region")
        return _in_region(tariff, geo)

    return sampled_schedule(days, times, tariff_at)


def _turning_points(models: list[ModelInfo]) -> tuple[list[str], list[str]]:
    """Return the dates and the times of day, in UTC, at which a price of these models changes."""
    days, times = [], []
    for model in models:
        dated_prices = model.prices if isinstance(model.prices, list) else []
        constraints = [each.constraint for each in dated_prices]
        constraints += [each.constraint for each in model.price_variants or []]
        for constraint in constraints:
            if isinstance(constraint, StartDateConstraint):
                days.append(constraint.start_date.isoformat())
            elif isinstance(constraint, TimeOfDateConstraint):
                times += [_in_utc(constraint.start_time), _in_utc(constraint.end_time)]
    return days, times


def _in_utc(time_of_day: time) -> str:
    moment = datetime.combine(date(2000, 1, 1), time_of_day, time_of_day.tzinfo or UTC)
    return f"{moment.astimezone(UTC):%H:%M:%S}"


def _tariff(
    listing: Listing, maker: Listing | None, variant: Variant | None, moment: datetime
) -> Tariff:
    """Return the variant's listed rates, else the standard ones times the best known factor."""
    if variant is None or _listed_at(listing.model, variant, moment):
        return _listed_tariff(listing, variant, moment)
    standard = _listed_tariff(listing, None, moment)
    for each in filter(None, (listing, maker)):
        percent = PUBLISHED_PERCENT.get(each.sheet, {}).get(variant)
        factor = Fraction(percent, 100) if percent else _listed_factor(each, variant, moment)
        if factor:
            return _scaled(standard, factor, variant[1])
    if USUAL_PERCENT.get(variant, 100) <= 100:  # this provider may give no discount at all
        return standard
    return _at_usual_percent(standard, variant)


def _variant_entries(model: ModelInfo, variant: Variant) -> list[PriceVariant]:
    return [each for each in model.price_variants or [] if each.when == dict([variant])]


def _listed_at(model: ModelInfo, variant: Variant, moment: datetime) -> bool:
    entries = _variant_entries(model, variant)
    return any(not each.constraint or each.constraint.active(moment) for each in entries)


def _listed_factor(listing: Listing, variant: Variant, moment: datetime) -> Fraction | None:
    """Return how many times the standard input rate a variant costs, if it is ever listed."""
    if not _listed_at(listing.model, variant, moment):
        # The package dates a variant from the day it was added, though the tier is often older.
        constraints = [each.constraint for each in _variant_entries(listing.model, variant)]
        starts = [each.start_date for each in constraints if isinstance(each, StartDateConstraint)]
        if not starts:
            return None
        moment = datetime.combine(min(starts), time(), UTC)
    standard = _listed_tariff(listing, None, moment).tiers[0][1].input
    changed = _listed_tariff(listing, variant, moment).tiers[0][1].input
    return Fraction(changed, standard) if standard else None


def _at_usual_percent(standard: Tariff, variant: Variant) -> Tariff:
    factor = Fraction(USUAL_PERCENT.get(variant, 100), 100)
    return _scaled(standard, factor, variant[1])._replace(estimated=True)


def _in_region(tariff: Tariff, geo: str | None) -> Tariff:
    if geo not in (SURCHARGED_GEO, REGIONAL_ADDRESS):
        return tariff
    reason = f"inference_geo {geo}" if geo == SURCHARGED_GEO else "the region"
    return _scaled(tariff, Fraction(_GEO_PERCENT, 100), reason)


def _scaled(tariff: Tariff, factor: Fraction, reason: str) -> Tariff:
    if factor == 1:
        return tariff
    tiers = tuple(
        (start, rates.scaled(factor.numerator, factor.denominator)) for start, rates in tariff.tiers
    )
    source = f"{tariff.source}, times {float(factor):.3g} for {reason}"
    return Tariff(tiers, source, tariff.estimated)


def _listed_tariff(listing: Listing, variant: Variant | None, moment: datetime) -> Tariff:
    prices = listing.model.get_prices(moment, dict([variant]) if variant else None)
    tiered = [price for price in vars(prices).values() if isinstance(price, TieredPrices)]
    starts = sorted({-1, *(tier.start for price in tiered for tier in price.tiers)})
    tiers = tuple((start, _rates(listing.model.id, prices, start)) for start in starts)
    source = f"genai-prices {genai_prices.__version__}: {listing.model.id}"
    return Tariff(tiers, source, listing.estimated)


def _rates(model_id: str, prices: ModelPrice, above_tokens: int) -> Rates:
    given = {}
    for kind, (key, units) in _PRICE_KEYS.items():
        price = getattr(prices, key, None)
        if price is not None:
            given[kind] = _nanos(price, above_tokens) * units
    for family, percent in _LONG_CACHE_WRITE_PERCENT.items():
        if family in model_id and "cache_write" in given:
            given.setdefault("cache_write_1h", given.get("input", 0) * percent // 100)
    return filled_rates(given)


def _nanos(price: Decimal | TieredPrices, above_tokens: int) -> int:
    if isinstance(price, TieredPrices):
        reached = [tier.price for tier in price.tiers if tier.start <= above_tokens]
        price = reached[-1] if reached else price.base
    return math.ceil(Fraction(price) * NANOS_PER_USD)
