"""Reads LangChain's `AIMessage`."""

from forge.core.responses import Response
from forge.pricing.readers import openai
from forge.pricing.readers.fields import Body, Unreadable, first_count, items, media_shares, part
from forge.pricing.reported import reported_cost
from forge.pricing.usage import anthropic_response, anthropic_variant_and_geo, count, openai_variant

#: On these tiers, langchain-openai puts the tier's name in front of each detail's.
_TIERS = ("priority", "flex")


def recognizes(body: Body) -> bool:
    """Return whether this is an `AIMessage` or a sum of its chunks, or the JSON form of one."""
    return "response_metadata" in body or "input_tokens" in part(body, "usage_metadata")


def read(body: Body) -> Response:
    """Return the response, from the provider's own usage where LangChain has kept that."""
    metadata, figures = part(body, "response_metadata"), part(body, "usage_metadata")
    model = str(metadata.get("model_name") or metadata.get("model") or metadata.get("model_id", ""))
    is_chunk = body.get("type") == "AIMessageChunk"
    if is_chunk and (body.get("chunk_position") != "last" or not count(figures, "input_tokens")):
        raise Unreadable(
            "it is only part of a stream. Add up all the chunks with +, and pass the sum"
        )
    if not is_chunk and "input_tokens" in part(metadata, "usage"):
        stop_details = metadata.get("stop_details")
        response = anthropic_response(model, metadata["usage"], body.get("content"), stop_details)
    elif not is_chunk and "prompt_tokens" in part(metadata, "token_usage"):
        tier = metadata.get("service_tier")
        response = openai.read(
            {"model": model, "usage": metadata["token_usage"], "service_tier": tier}
        )
    elif "input_tokens" in figures:
        response = _from_usage_metadata(model, figures, metadata, items(body, "content"))
    else:
        raise Unreadable(
            "it holds no usage. Pass the AIMessage that the model returned, "
            "and set stream_usage=True if you stream"
        )
    if response.reported_usd_nanos is None:
        response = response._replace(reported_usd_nanos=reported_cost(metadata))
    return response._replace(provider=metadata.get("model_provider"))


def _from_usage_metadata(
    model: str, figures: Body, metadata: Body, content: list[Body]
) -> Response:
    """LangChain counts cached tokens within the input, whichever the provider."""
    details = part(figures, "input_token_details")
    long = count(details, "ephemeral_1h_input_tokens")
    by_lifetime = long + count(details, "ephemeral_5m_input_tokens")
    usage = openai.usage_with_cache(
        count(figures, "input_tokens"),
        count(figures, "output_tokens"),
        _detail(details, "cache_read"),
        max(_detail(details, "cache_creation"), by_lifetime),
        long,
    )
    results = sum(block.get("type") == "web_search_tool_result" for block in content)
    usage = usage._replace(web_searches=results + openai.searches_in(content))
    tier = metadata.get("service_tier") or next((each for each in _TIERS if each in details), None)
    variant, geo = anthropic_variant_and_geo(metadata)
    media = {
        "input_audio_tokens": count(details, "audio"),
        "output_audio_tokens": count(part(figures, "output_token_details"), "audio"),
    }
    return Response(model, usage, variant or openai_variant(tier), (), media_shares(media), geo=geo)


def _detail(details: Body, name: str) -> int:
    return first_count(details, name, *(f"{tier}_{name}" for tier in _TIERS))
