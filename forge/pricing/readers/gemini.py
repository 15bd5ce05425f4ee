"""Reads Gemini's responses, from the REST API or from the SDK, which renames their fields."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from forge.core.responses import Response
from forge.pricing.rates import MEDIA
from forge.pricing.readers.fields import Body, Unreadable, items, media_shares, part
from forge.pricing.usage import cache_inside_input, count, openai_variant

#: Each list of counts by modality, and the share that it adds to.
_MODALITY_LISTS = {
    "prompt_tokens_details": "input_{}_tokens",
    "tool_use_prompt_tokens_details": "input_{}_tokens",
    "cache_tokens_details": "cache_{}_read_tokens",
    "candidates_tokens_details": "output_{}_tokens",
    "response_tokens_details": "output_{}_tokens",
}
#: The Interactions API's names for the same figures.
_INTERACTION_NAMES = {
    "total_input_tokens": "prompt_token_count",
    "total_tool_use_tokens": "tool_use_prompt_token_count",
    "total_cached_tokens": "cached_content_token_count",
    "total_output_tokens": "candidates_token_count",
    "total_thought_tokens": "thoughts_token_count",
    "input_tokens_by_modality": "prompt_tokens_details",
    "tool_use_tokens_by_modality": "tool_use_prompt_tokens_details",
    "cached_tokens_by_modality": "cache_tokens_details",
    "output_tokens_by_modality": "candidates_tokens_details",
}


def recognizes(body: Body) -> bool:
    """Return whether this is a generated content, a Live message or an interaction."""
    figures = _figures(_snake_case(body))
    return "prompt_token_count" in figures or "candidates_token_count" in figures


def read(body: Body) -> Response:
    """Return the response, with thoughts counted as output and tool results as input."""
    body = _snake_case(body)
    figures = _figures(body)
    candidates = [_snake_case(candidate) for candidate in items(body, "candidates")]
    has_content = any("content" in candidate for candidate in candidates)
    if has_content and not any("finish_reason" in candidate for candidate in candidates):
        raise Unreadable(
            "it has no finish reason, so it is a chunk from the middle of a stream. "
            "Pass the last chunk"
        )
    model = str(body.get("model_version") or body.get("model", ""))
    outputs = ("candidates_token_count", "response_token_count", "thoughts_token_count")
    usage = cache_inside_input(
        count(figures, "prompt_token_count") + count(figures, "tool_use_prompt_token_count"),
        sum(count(figures, name) for name in outputs),
        count(figures, "cached_content_token_count"),
    )
    usage = usage._replace(web_searches=_searches(model, candidates, figures))
    tiers = (
        part(body, "sdk_http_response", "headers").get("x-gemini-service-tier"),
        figures.get("service_tier"),
        figures.get("traffic_type"),
        body.get("service_tier"),
    )
    return Response(
        model, usage, openai_variant(next(filter(None, tiers), None)), (), _media(figures)
    )


def _figures(body: Body) -> Body:
    if "usage_metadata" in body:
        return _snake_case(part(body, "usage_metadata"))
    usage = part(body, "usage")
    return {_INTERACTION_NAMES.get(name, name): value for name, value in usage.items()}


def _searches(model: str, candidates: list[Body], figures: Body) -> int:
    grounding = [_snake_case(part(candidate, "grounding_metadata")) for candidate in candidates]
    queries = sum(len(each.get("web_search_queries", ())) for each in grounding)
    tools = items(figures, "grounding_tool_count")
    queries += sum(count(tool, "count") for tool in tools if tool.get("type") == "google_search")
    # Before Gemini 3, a grounded prompt is billed once however many queries it makes.
    return min(1, queries) if "gemini-2" in model else queries


def _media(figures: Body) -> tuple[tuple[str, int], ...]:
    shares: Counter[str] = Counter()
    for list_name, share_name in _MODALITY_LISTS.items():
        for entry in map(_snake_case, items(figures, list_name)):
            medium = str(entry.get("modality")).lower().replace("document", "image")
            if medium in MEDIA:
                tokens = count(entry, "token_count") or count(entry, "tokens")
                shares[share_name.format(medium)] += tokens
    return media_shares(shares)


def _snake_case(fields: Mapping[str, Any]) -> Body:
    return {re.sub("([A-Z])", r"_\1", str(name)).lower(): fields[name] for name in fields}
