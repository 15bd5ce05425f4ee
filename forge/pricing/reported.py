"""Reads the cost that a provider reports beside its token counts."""

from collections.abc import Mapping
from typing import Any

from forge.core.amounts import MAX_AMOUNT, parse_usd
from forge.core.errors import InputError

_XAI_TICKS_PER_NANO = 10


def reported_cost(figures: Mapping[str, Any]) -> int | None:
    """Return the nano-dollars that a usage object says were charged, or None if it does not say.

    A cost that is no valid amount counts as unsaid, so that the tokens are still priced.
    """
    ticks = figures.get("cost_in_usd_ticks")
    if type(ticks) is int and 0 <= ticks <= MAX_AMOUNT * _XAI_TICKS_PER_NANO:
        return -(-ticks // _XAI_TICKS_PER_NANO)
    cost = figures.get("cost")
    if cost is None:
        return nanos_of(figures.get("estimated_cost"))  # DeepInfra
    if isinstance(cost, Mapping):
        return nanos_of(cost.get("total_cost"))  # Perplexity
    return _openrouter_cost(nanos_of(cost), figures)


def nanos_of(dollars: object) -> int | None:
    """Return dollars as nano-dollars, going by their digits. Anything invalid gives None."""
    if dollars is None:
        return None
    try:
        return parse_usd(dollars, "cost")
    except InputError:
        return None


def _openrouter_cost(charged: int | None, figures: Mapping[str, Any]) -> int | None:
    """With the user's own key, `cost` is only OpenRouter's fee, and the provider bills the rest."""
    if charged is None:
        return None
    details = figures.get("cost_details")
    holder = details if isinstance(details, Mapping) else figures
    upstream = nanos_of(holder.get("upstream_inference_cost"))
    own_key = figures.get("is_byok")
    if own_key is None:  # older responses do not say, but a fee is less than what it is a fee on
        own_key = upstream is not None and upstream > charged
    if not own_key:
        return charged
    return None if upstream is None else charged + upstream
