"""Reads each provider's usage figures into token kinds that do not overlap."""

from collections.abc import Mapping
from typing import Any

from forge.core.amounts import MAX_AMOUNT
from forge.core.errors import InputError
from forge.core.responses import Response, Usage, total_usage
from forge.core.text import shown
from forge.pricing.rates import FAST_MODE

_SAMPLING_PASSES = ("message", "fallback_message")


def count(figures: Mapping[str, Any], name: str) -> int:
    value = figures.get(name)
    if type(value) is int and 0 <= value <= MAX_AMOUNT:
        return value
    if value is None:
        return 0
    raise InputError(f"{name} must be a whole number of zero or more, not {shown(value)}")


def cache_inside_input(prompt: int, output: int, cache_read: int, cache_write: int = 0) -> Usage:
    """OpenAI and Gemini count cached tokens within their input figure."""
    return Usage(max(0, prompt - cache_read - cache_write), output, cache_read, cache_write)


def openai_variant(service_tier: object) -> tuple[str, str] | None:
    priced_apart = service_tier in ("flex", "priority", "fast", "ultrafast")
    return ("service_tier", str(service_tier)) if priced_apart else None


def anthropic_response(model: str, figures: Mapping[str, Any]) -> Response:
    usage = _anthropic_usage(figures)
    variant = None
    if figures.get("speed") == "fast":
        variant = FAST_MODE
    elif figures.get("service_tier") == "batch":
        variant = ("processing", "batch")
    if not (iterations := figures.get("iterations")):
        return Response(model, usage, variant)

    # The top-level figures leave out compaction and advisor passes, which may use other models.
    sampling: list[tuple[str, Usage]] = []
    hidden: list[tuple[str, Usage]] = []
    for iteration in iterations:
        group = sampling if iteration.get("type", "message") in _SAMPLING_PASSES else hidden
        group.append((str(iteration.get("model") or model), _anthropic_usage(iteration)))
    sampled = total_usage(kinds for _, kinds in sampling)
    if sampled.tokens() < usage.tokens() or (
        len(sampling) == 1 and sampled.tokens() == usage.tokens()
    ):
        sampling = [(model, usage)]
    elif usage.web_searches > sampled.web_searches:
        sampling.append((model, Usage(web_searches=usage.web_searches - sampled.web_searches)))
    passes = (*sampling, *hidden)
    if len(passes) == 1:
        return Response(model, passes[0][1], variant)
    return Response(model, total_usage(kinds for _, kinds in passes), variant, passes)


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
