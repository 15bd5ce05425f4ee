"""Reads a provider's usage figures: token kinds that do not overlap, the tier and the cost."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from forge.core.amounts import MAX_AMOUNT, parse_usd
from forge.core.entries import MAX_LABEL_BYTES
from forge.core.errors import InputError
from forge.core.responses import Response, Usage, Variant, total_usage
from forge.core.text import clip, shown

MEDIA = ("audio", "image", "video")

# The ways of serving a request that change its price.
FAST_MODE: Variant = ("speed", "fast")
BATCH: Variant = ("processing", "batch")
FLEX: Variant = ("service_tier", "flex")
PRIORITY: Variant = ("service_tier", "priority")
FAST_TIER: Variant = ("service_tier", "fast")
ULTRAFAST: Variant = ("service_tier", "ultrafast")

#: What responses call each service tier. Any other tier costs the standard rates.
TIERS_BY_NAME = {
    "batch": BATCH,
    "flex": FLEX,
    "on_demand_flex": FLEX,
    "service_tier_flex": FLEX,
    "priority": PRIORITY,
    "on_demand_priority": PRIORITY,
    "service_tier_priority": PRIORITY,
    "fast": FAST_TIER,
    "ultrafast": ULTRAFAST,
}

#: The one value of Anthropic's `inference_geo` that costs extra.
SURCHARGED_GEO = "us"
#: The `geo` of a request that went to a provider's regional address.
REGIONAL_ADDRESS = "regional"

_SAMPLING_PASSES = ("message", "fallback_message")
#: Anthropic bills a refusal that comes before any output only in these categories.
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")

_Pass = tuple[str, Usage]

_XAI_TICKS_PER_NANO = 10


def count(figures: Mapping[str, Any], name: str) -> int:
    """Return one token count, or 0 if it is absent. Raise InputError if it is not a count."""
    value = figures.get(name)
    if type(value) is int and 0 <= value <= MAX_AMOUNT:
        return value
    if value is None:
        return 0
    raise InputError(f"{name} must be a whole number of zero or more, not {shown(value)}")


def cache_inside_input(
    prompt: int, output: int, cache_read: int, cache_write: int = 0, long_cache_write: int = 0
) -> Usage:
    """Return the usage of a provider that counts cached tokens within its input, as OpenAI does."""
    fresh = max(0, prompt - cache_read - cache_write)
    return Usage(fresh, output, cache_read, cache_write, min(long_cache_write, cache_write))


def openai_variant(service_tier: object) -> Variant | None:
    """Return the price variant of a service tier, as OpenAI, Gemini or Bedrock names it."""
    return TIERS_BY_NAME.get(service_tier.lower()) if isinstance(service_tier, str) else None


def anthropic_response(
    model: str, figures: Mapping[str, Any], content: object = None, stop_details: object = None
) -> Response:
    """Return the response that an Anthropic usage object describes.

    Only the message's `content` blocks and `stop_details` tell which refused attempts were not
    billed. Without them, every attempt is priced.
    """
    usage = _anthropic_usage(figures)
    variant, geo = anthropic_variant_and_geo(figures)
    response = Response(model, usage, variant, (), (), reported_cost(figures), geo)
    iterations = figures.get("iterations")
    if not stop_details and (not iterations or _only_repeats(iterations, usage)):
        return response
    sampling, hidden = _passes(model, usage, iterations or ())
    costs = _sampling_costs(sampling, content, stop_details)
    passes = (*sampling, *hidden)
    response = response._replace(usage=total_usage(kinds for _, kinds in passes))
    if 0 in costs:
        return response._replace(passes=passes, pass_usd_nanos=(*costs, *(None for _ in hidden)))
    return response._replace(passes=passes) if len(passes) > 1 else response


def anthropic_variant_and_geo(figures: Mapping[str, Any]) -> tuple[Variant | None, str | None]:
    """Return the price variant and the surcharged region that Anthropic's usage fields name."""
    variant = None
    if figures.get("speed") == "fast":
        variant = FAST_MODE
    elif figures.get("service_tier") == "batch":
        variant = BATCH
    return variant, SURCHARGED_GEO if figures.get("inference_geo") == SURCHARGED_GEO else None


def is_free_refusal(refusal: object, output_tokens: int) -> bool:
    """Return whether Anthropic waives an attempt, given its `stop_details` or fallback trigger."""
    if output_tokens or not isinstance(refusal, Mapping) or refusal.get("type") != "refusal":
        return False
    return refusal.get("category") not in _BILLED_REFUSALS


def _only_repeats(iterations: Any, usage: Usage) -> bool:
    """Nearly every log row lists one pass that adds nothing, so that case is kept quick."""
    if len(iterations) > 1 or iterations[0].get("type", "message") not in _SAMPLING_PASSES:
        return False
    return _anthropic_usage(iterations[0]).tokens() <= usage.tokens()


def _passes(model: str, usage: Usage, iterations: Any) -> tuple[list[_Pass], list[_Pass]]:
    """Return the passes that wrote the answer or tried to, and the compaction and advisor ones."""
    sampling: list[_Pass] = []
    hidden: list[_Pass] = []  # the top-level figures leave these out
    for iteration in iterations:
        group = sampling if iteration.get("type", "message") in _SAMPLING_PASSES else hidden
        named = iteration.get("model")
        name = clip(str(named), MAX_LABEL_BYTES) if named else model
        group.append((name, _anthropic_usage(iteration)))
    sampled = total_usage(kinds for _, kinds in sampling)
    if sampled.tokens() < usage.tokens() or not sampling:
        return [(model, usage)], hidden
    if len(sampling) == 1 and sampled.tokens() == usage.tokens():
        return [(model, usage)], hidden
    if len({name for name, _ in sampling}) == 1:  # the message's spelling may name a gateway
        sampling = [(model, kinds) for _, kinds in sampling]
    # Searches are only counted at the top level.
    name, last = sampling[-1]
    searches = last.web_searches + max(0, usage.web_searches - sampled.web_searches)
    return [*sampling[:-1], (name, last._replace(web_searches=searches))], hidden


def _sampling_costs(
    sampling: list[_Pass], content: object, stop_details: object
) -> list[int | None]:
    """Return 0 for each pass of an attempt that is not billed, and None for the others."""
    attempts = [[kinds for _, kinds in run] for _, run in groupby(sampling, lambda each: each[0])]
    # A fallback block follows each attempt but the last, and says why it was given up.
    triggers = [
        block.get("trigger")
        for block in (content if isinstance(content, list) else ())
        if isinstance(block, Mapping) and block.get("type") == "fallback"
    ]
    if len(triggers) != len(attempts) - 1:
        triggers = [None] * (len(attempts) - 1)
    costs: list[int | None] = []
    for attempt, refusal in zip(attempts, [*triggers, stop_details], strict=True):
        free = is_free_refusal(refusal, total_usage(attempt).output_tokens)
        costs += [0 if free else None] * len(attempt)
    return costs


def _anthropic_usage(figures: Mapping[str, Any]) -> Usage:
    cache_write = count(figures, "cache_creation_input_tokens")
    one_hour = searches = 0
    if split := figures.get("cache_creation"):
        one_hour = count(split, "ephemeral_1h_input_tokens")
        if figures.get("cache_creation_input_tokens") is None:
            cache_write = one_hour + count(split, "ephemeral_5m_input_tokens")
    if server_tools := figures.get("server_tool_use"):
        searches = count(server_tools, "web_search_requests")
    return Usage(
        count(figures, "input_tokens"),
        count(figures, "output_tokens"),
        count(figures, "cache_read_input_tokens"),
        cache_write,
        min(one_hour, cache_write),  # a forked log zeroes the total and keeps the split
        searches,
    )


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
