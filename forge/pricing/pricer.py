"""Chooses each response's rates, and caches them so that a warm hook never loads the catalog."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from forge import files
from forge.core.responses import Price, Response
from forge.pricing.rates import FAST_MODE, Rates, Tariff, filled_rates

_MAX_CACHED_TARIFFS = 100
_MAX_CACHE_BYTES = 1024 * 1024

_Variant = tuple[str, str] | None


class Pricer:
    def __init__(self, own_prices: Mapping[str, Mapping[str, int]], cache_path: Path) -> None:
        """`own_prices` is `[prices]`."""
        self._own_prices = {model.lower(): rates for model, rates in own_prices.items()}
        self._cache_path = cache_path
        self._cached: dict[str, Tariff] | None = None
        self._tariffs: dict[tuple[str, _Variant, str], Tariff] = {}
        self._unsaved = False

    def price(self, response: Response, spent_at: str) -> Price:
        model, usage, variant, passes, media = response
        tariff = self._tariff(model, variant, spent_at)
        if passes:
            priced = [(self._tariff(name, variant, spent_at), kinds) for name, kinds in passes]
            cost = sum(each.cost_nanos(kinds) for each, kinds in priced)
            return Price(cost, tariff.source, any(each.estimated for each, _ in priced))
        if media and not self.own_price_for(model):
            from forge.pricing.catalog import cost_with_media_nanos

            if exact := cost_with_media_nanos(response, datetime.fromisoformat(spent_at)):
                return Price(exact, tariff.source)
        return Price(tariff.cost_nanos(usage), tariff.source, tariff.estimated)

    def prepare(self, response: Response, spent_at: str) -> None:
        """Do the slow part of pricing now, so that it is not done while holding a lock."""
        self._tariff(response.model, response.variant, spent_at)
        if response.passes or response.media:
            self.price(response, spent_at)

    def own_price_for(self, model: str) -> Mapping[str, int] | None:
        """Its `[prices]` table. A dated name such as `x-20260101` also takes the one of `x`."""
        stem, _, ending = (name := model.lower()).rpartition("-")
        dated = len(ending) == 8 and ending.isdecimal()
        return self._own_prices.get(name) or (self._own_prices.get(stem) if dated else None)

    def save(self) -> None:
        if self._unsaved and self._cached:
            newest = dict(list(self._cached.items())[-_MAX_CACHED_TARIFFS:])
            content = json.dumps({"catalog": _catalog_identity(), "tariffs": newest})
            with suppress(OSError):  # without the cache, Forge is only slower
                files.replace(self._cache_path, content.encode(), sync=False)
            self._unsaved = False

    def _tariff(self, model: str, variant: _Variant, spent_at: str) -> Tariff:
        key = (model, variant, spent_at[:10])  # listed prices change at midnight UTC
        if tariff := self._tariffs.get(key):
            return tariff
        if own := self.own_price_for(model):
            tariff = Tariff(((0, filled_rates(dict(own))),), "forge.toml")
            return self._tariffs.setdefault(
                key, tariff.for_fast_mode() if variant == FAST_MODE else tariff
            )
        if self._cached is None:
            self._cached = self._load_cache()
        if not (tariff := self._cached.get(name := json.dumps(key))):
            from forge.pricing.catalog import look_up

            tariff, holds_all_day = look_up(model, variant, datetime.fromisoformat(spent_at))
            if not holds_all_day:
                return tariff
            self._cached[name], self._unsaved = tariff, True
        return self._tariffs.setdefault(key, tariff)

    def _load_cache(self) -> dict[str, Tariff]:
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
            stored = json.loads(files.read_bytes(self._cache_path, _MAX_CACHE_BYTES) or b"")
            if stored["catalog"] == _catalog_identity():
                return {
                    name: Tariff(
                        tuple((int(start), Rates(*map(int, rates))) for start, rates in tiers),
                        str(source),
                        bool(estimated),
                    )
                    for name, (tiers, source, estimated) in stored["tariffs"].items()
                    if tiers
                }
        return {}


@cache
def _catalog_identity() -> str:
    """Changes when genai-prices is upgraded, and is found without importing it."""
    spec = find_spec("genai_prices")
    data = os.stat(os.path.join(os.path.dirname(spec.origin or "") if spec else "", "data.py"))
    return f"{data.st_size}-{data.st_mtime_ns}"
