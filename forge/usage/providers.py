"""Reads the responses of Anthropic, Bedrock, Gemini, OpenAI and the gateways that copy OpenAI."""

import re
from collections import Counter

from forge.core.responses import MEDIA, Response, Shares, Usage
from forge.usage.counts import (
    anthropic_response,
    anthropic_variant_and_geo,
    cache_inside_input,
    count,
    openai_variant,
    reported_cost,
)
from forge.usage.fields import Body, Unreadable, first_count, items, media_shares, part
from forge.usage.hosted import with_hosted_tools

_ANTHROPIC_CACHE_FIELDS = (
    "cache_creation",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
)
_OPENAI_FIELDS = ("prompt_tokens", "input_tokens_details", "input_token_details")

# OpenAI's APIs for chat, responses and Realtime each have their own name for the same details.
_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details", "output_token_details")

# Where each gateway puts a figure. "in" is the input details, and "out" the output details.
_CACHE_READS = (
    "in.cached_tokens",
    "cache_read_input_tokens",
    "prompt_cache_hit_tokens",
    "cached_tokens",
    "cached_prompt_text_tokens",
    "num_cached_tokens",
)
_CACHE_WRITES = (
    "in.cache_write_tokens",
    "in.cache_creation_tokens",
    "in.cache_creation_input_tokens",
    "cache_creation_input_tokens",
)
_LONG_CACHE_WRITES = (
    "in.cache_write_tokens_details.ttl_12h_tokens",
    "in.cache_creation_token_details.ephemeral_1h_input_tokens",
    "in.cache_creation_token_details.ephemeral_12h_input_tokens",
    "cache_creation.ephemeral_1h_input_tokens",
)
_REASONING = ("out.reasoning_tokens", "reasoning_tokens")
_SEARCHES = ("server_tool_use.web_search_requests", "in.web_search_requests")

#: Each of Gemini's lists of counts by modality, and the share that it adds to.
_MODALITY_LISTS = {
    "prompt_tokens_details": "input_{}_tokens",
    "tool_use_prompt_tokens_details": "input_{}_tokens",
    "cache_tokens_details": "cache_{}_read_tokens",
    "candidates_tokens_details": "output_{}_tokens",
    "response_tokens_details": "output_{}_tokens",
}
#: Gemini's Interactions API has its own names for the same figures.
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


def is_anthropic(body: Body) -> bool:
    """Return whether this has Anthropic's usage, whose input leaves out cached tokens."""
    figures = part(body, "usage")
    if "input_tokens" not in figures or any(name in figures for name in _OPENAI_FIELDS):
        return False
    if body.get("type") == "message" or any(name in figures for name in _ANTHROPIC_CACHE_FIELDS):
        return True
    return "total_tokens" not in figures and body.get("object") != "response"


def read_anthropic(body: Body) -> Response:
    """Return the response that a message describes."""
    figures = body["usage"]
    if body.get("type") != "message":
        for name in figures:
            if "cache" in name and name not in _ANTHROPIC_CACHE_FIELDS and figures[name]:
                raise Unreadable(
                    f"its usage has {name}, and does not say whether input_tokens includes that. "
                    "Pass the provider's own response, or model= and the token kinds"
                )
    model = str(body.get("model", ""))
    return anthropic_response(model, figures, body.get("content"), body.get("stop_details"))


def is_bedrock(body: Body) -> bool:
    """Return whether this is a Converse body, or the metadata event that ends its stream."""
    return "inputTokens" in part(body, "usage")


def read_bedrock(body: Body) -> Response:
    """Return the response. Bedrock's input figure leaves out cached tokens."""
    figures = body["usage"]
    if "cachedInputTokens" in figures or "inputTokenDetails" in figures:
        raise Unreadable(
            "its usage is not Bedrock's, and may count cached tokens another way. "
            "Pass the provider's own response, or model= and the token kinds"
        )
    written = count(figures, "cacheWriteInputTokens")
    long = [each for each in items(figures, "cacheDetails") if each.get("ttl") in ("1h", "12h")]
    usage = Usage(
        count(figures, "inputTokens"),
        count(figures, "outputTokens"),
        count(figures, "cacheReadInputTokens"),
        written,
        min(written, sum(count(each, "inputTokens") for each in long)),
    )
    # Only a prompt router's answer names its model.
    model = str(part(body, "trace", "promptRouter").get("invokedModelId", ""))
    variant = openai_variant(part(body, "serviceTier").get("type"))
    return Response(model, usage, variant, provider="bedrock")


def is_openai(body: Body) -> bool:
    """Return whether this has OpenAI's usage, whose input includes cached tokens."""
    figures = part(body, "usage")
    return "prompt_tokens" in figures or "input_tokens" in figures


def read_openai(body: Body) -> Response:
    """Return the response that a completion, response, embedding or image result describes."""
    _refuse_unless_whole(body)
    figures = dict(body["usage"])
    figures["in"] = next(filter(None, (part(figures, name) for name in _INPUT_DETAILS)), {})
    figures["out"] = next(filter(None, (part(figures, name) for name in _OUTPUT_DETAILS)), {})
    usage = _openai_usage(figures)._replace(web_searches=first_count(figures, *_SEARCHES))
    model = str(body.get("model", ""))
    response = Response(model, usage, media=_openai_media(body, figures, usage))
    response = with_hosted_tools(response, body)
    if items(figures, "iterations"):  # LiteLLM adds up Anthropic's passes, and keeps their list
        listed = {name: figures.get(name) for name in ("iterations", "server_tool_use")}
        response = anthropic_response(model, listed)
    variant, geo = anthropic_variant_and_geo(figures)
    tier = body.get("service_tier") or figures.get("service_tier")
    return response._replace(
        variant=variant or openai_variant(tier),
        reported_usd_nanos=_gateway_cost(body, figures),
        geo=geo,
        provider=_litellm_provider(body),
    )


def usage_with_cache(prompt: int, output: int, read: int, written: int, long: int) -> Usage:
    """Return the usage for an input figure that includes cached tokens, unless they cannot fit.

    Some gateways pass on Anthropic's input figure, which leaves them out.
    """
    if read > prompt:
        prompt += read + written
    elif read + written > prompt:
        prompt += written
    return cache_inside_input(prompt, output, read, written, long)


def _refuse_unless_whole(body: Body) -> None:
    if body.get("status") in ("queued", "in_progress"):
        raise Unreadable("it is still in progress. Pass the finished response")
    choices = items(body, "choices")
    unfinished = choices and not any("finish_reason" in choice for choice in choices)
    # The last chunk may repeat a choice, but then that carries no text.
    has_text = any(part(choice, "delta").get("content") for choice in choices)
    if body.get("object") == "chat.completion.chunk" and unfinished and has_text:
        raise Unreadable("it is a chunk from the middle of a stream. Pass the last chunk")
    if count(body["usage"], "requests") > 1:
        raise Unreadable("its usage adds up several requests. Pass each response by itself")


def _litellm_provider(body: Body) -> str | None:
    """LiteLLM takes the provider off the model's name, and keeps it in one of two other places."""
    hidden = part(body, "_hidden_params")
    prefix, slash, _ = str(hidden.get("litellm_model_name")).partition("/")
    return hidden.get("custom_llm_provider") or (prefix if slash else None)


def _gateway_cost(body: Body, figures: Body) -> int | None:
    """LiteLLM fills in `cost` from its own price list, unless OpenRouter has already done so."""
    from_openrouter = "is_byok" in figures or "cost_details" in figures
    if _litellm_provider(body) not in (None, "openrouter") and not from_openrouter:
        return reported_cost({**figures, "cost": None})
    return reported_cost(figures)


def _openai_usage(figures: Body) -> Usage:
    prompt = first_count(figures, "prompt_tokens", "input_tokens")
    output = first_count(figures, "completion_tokens", "output_tokens")
    read, written = first_count(figures, *_CACHE_READS), first_count(figures, *_CACHE_WRITES)
    reasoning = first_count(figures, *_REASONING)
    # The total tells what a provider counts beside its input and output rather than inside.
    beside = count(figures, "total_tokens") - prompt - output
    if beside > 0 and beside != reasoning and beside in (written, read + written):
        prompt += beside
    elif beside > 0:
        output += beside  # reasoning, which xAI names and Gemini does not
    elif reasoning > output and "total_tokens" not in figures:
        output += reasoning
    long = first_count(figures, *_LONG_CACHE_WRITES)
    return usage_with_cache(prompt, output, read, written, long)


def _openai_media(body: Body, figures: Body, usage: Usage) -> Shares:
    shares = {}
    for medium in MEDIA:
        name = f"{medium}_tokens"
        shares[f"input_{name}"] = count(figures["in"], name)
        cached = count(part(figures["in"], "cached_tokens_details"), name)
        shares[f"cache_{medium}_read_tokens"] = cached
        shares[f"output_{name}"] = count(figures["out"], name)
    if "data" in body and not figures["out"]:  # the Images API may not itemize its output
        shares["output_image_tokens"] = usage.output_tokens
    return media_shares(shares)


def is_gemini(body: Body) -> bool:
    """Return whether this is a generated content, a Live message or an interaction."""
    figures = _gemini_figures(_snake_case(body))
    return "prompt_token_count" in figures or "candidates_token_count" in figures


def read_gemini(body: Body) -> Response:
    """Return the response, with thoughts counted as output and tool results as input."""
    body = _snake_case(body)
    figures = _gemini_figures(body)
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
    usage = usage._replace(web_searches=_gemini_searches(model, candidates, figures))
    tiers = (
        part(body, "sdk_http_response", "headers").get("x-gemini-service-tier"),
        figures.get("service_tier"),
        figures.get("traffic_type"),
        body.get("service_tier"),
    )
    return Response(
        model, usage, openai_variant(next(filter(None, tiers), None)), (), _gemini_media(figures)
    )


def _gemini_figures(body: Body) -> Body:
    if "usage_metadata" in body:
        return _snake_case(part(body, "usage_metadata"))
    usage = part(body, "usage")
    return {_INTERACTION_NAMES.get(name, name): value for name, value in usage.items()}


def _gemini_searches(model: str, candidates: list[Body], figures: Body) -> int:
    grounding = [_snake_case(part(candidate, "grounding_metadata")) for candidate in candidates]
    queries = sum(len(each.get("web_search_queries", ())) for each in grounding)
    tools = items(figures, "grounding_tool_count")
    queries += sum(count(tool, "count") for tool in tools if tool.get("type") == "google_search")
    # Before Gemini 3, a grounded prompt is billed once however many queries it makes.
    return min(1, queries) if "gemini-2" in model else queries


def _gemini_media(figures: Body) -> Shares:
    shares: Counter[str] = Counter()
    for list_name, share_name in _MODALITY_LISTS.items():
        for entry in map(_snake_case, items(figures, list_name)):
            medium = str(entry.get("modality")).lower().replace("document", "image")
            if medium in MEDIA:
                tokens = count(entry, "token_count") or count(entry, "tokens")
                shares[share_name.format(medium)] += tokens
    return media_shares(shares)


def _snake_case(fields: Body) -> Body:
    """The REST API writes its names in camel case, and the SDK renames them."""
    return {re.sub("([A-Z])", r"_\1", str(name)).lower(): fields[name] for name in fields}
