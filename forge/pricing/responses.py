"""Reads what an Anthropic, OpenAI or Gemini SDK returned, without importing any SDK."""

from collections.abc import Mapping
from typing import Any

import genai_prices
from genai_prices.data_snapshot import get_snapshot

from forge.core.entries import MAX_LABEL_BYTES
from forge.core.errors import InputError
from forge.core.responses import Response
from forge.core.text import clip
from forge.pricing.usage import anthropic_response, cache_inside_input, count, openai_variant

_MEDIA = ("audio", "image", "video")


def read_response(response: object, model: str | None) -> Response:
    """`model` names the model where the response does not, or overrides it."""
    try:
        body = _plain(response)
        if not isinstance(body, dict):
            raise ValueError(f"it is a {type(response).__name__}")
        if "usage_metadata" in body:
            body = _camel_case(body)
        name = model or body.get("model") or body.get("modelVersion")
        if not isinstance(body.get("usage") or body.get("usageMetadata"), dict):
            raise ValueError("it holds no usage; of a stream, only the final message does")
        if not name:
            raise ValueError("it names no model, so give model= as well")
        return _by_provider(body, clip(str(name), MAX_LABEL_BYTES))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"record_usage takes an Anthropic, OpenAI or Gemini response, and cannot read this "
            f"one: {error}"
        ) from None


def _by_provider(body: dict[str, Any], model: str) -> Response:
    if "usageMetadata" in body:
        response = _extracted(body, model, "google", "default")
        candidates = body.get("candidates") or []
        grounding = [candidate.get("groundingMetadata", {}) for candidate in candidates]
        queries = sum(len(metadata.get("webSearchQueries", ())) for metadata in grounding)
        # Before Gemini 3, a grounded prompt is billed once however many queries it makes.
        return _with_searches(response, min(1, queries) if "gemini-2" in model else queries)
    figures = body["usage"]
    if "prompt_tokens" in figures:
        flavor = "chat" if "completion_tokens" in figures else "embeddings"
    elif "input_tokens_details" in figures or "total_tokens" in figures:
        flavor = "responses"
    elif "input_tokens" in figures or "output_tokens" in figures:
        return anthropic_response(model, figures)
    else:
        raise ValueError("its usage holds no token counts")
    variant = openai_variant(body.get("service_tier"))
    response = _extracted(body, model, "openai", flavor)._replace(variant=variant)
    searches = sum(item.get("type") == "web_search_call" for item in body.get("output") or [])
    return _with_searches(response, searches)


def _extracted(body: dict[str, Any], model: str, provider_id: str, flavor: str) -> Response:
    provider = get_snapshot().find_provider(None, provider_id, None)
    usage: genai_prices.Usage = provider.extract_usage(body, api_flavor=flavor)[1]
    figures = {name: value for name, value in vars(usage).items() if not name.startswith("_")}
    names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    kinds = cache_inside_input(*(count(figures, name) for name in names))
    media = tuple(
        (name, count(figures, name))
        for name, value in figures.items()
        if value and any(medium in name for medium in _MEDIA)
    )
    return Response(model, kinds, media=media)


def _with_searches(response: Response, searches: int) -> Response:
    return response._replace(usage=response.usage._replace(web_searches=searches))


def _plain(value: Any) -> Any:
    """Dictionaries and lists, without the fields that are None."""
    if hasattr(value, "model_dump"):  # all three SDKs return pydantic models
        value = value.model_dump(warnings=False)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str | bytes | int | float):
        return getattr(value, "value", value)  # an enum member stands for its value
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", None)
    if fields is None:
        return value
    return {name: _plain(field) for name, field in fields.items() if field is not None}


def _camel_case(value: Any) -> Any:
    """Gemini's SDK renames the API's fields; this names them as the API does."""
    if isinstance(value, list):
        return [_camel_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {}
    for name, field in value.items():
        first, *others = str(name).split("_")
        renamed[first + "".join(map(str.title, others))] = _camel_case(field)
    return renamed
