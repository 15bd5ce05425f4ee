"""Reads OpenAI's responses, and those of the gateways that copy their shape, such as LiteLLM."""

from forge.core.responses import Response, Usage
from forge.pricing.rates import MEDIA
from forge.pricing.readers.fields import Body, Unreadable, first_count, items, media_shares, part
from forge.pricing.reported import reported_cost
from forge.pricing.usage import (
    anthropic_response,
    anthropic_variant_and_geo,
    cache_inside_input,
    count,
    openai_variant,
)

# The APIs for chat, responses and Realtime each have their own name for the same details.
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


def recognizes(body: Body) -> bool:
    """Return whether this has OpenAI's usage, whose input includes cached tokens."""
    figures = part(body, "usage")
    return "prompt_tokens" in figures or "input_tokens" in figures


def read(body: Body) -> Response:
    """Return the response that a completion, response, embedding or image result describes."""
    _refuse_unless_whole(body)
    figures = dict(body["usage"])
    figures["in"] = next(filter(None, (part(figures, name) for name in _INPUT_DETAILS)), {})
    figures["out"] = next(filter(None, (part(figures, name) for name in _OUTPUT_DETAILS)), {})
    searches = searches_in(items(body, "output")) or first_count(figures, *_SEARCHES)
    usage = _usage(figures)._replace(web_searches=searches)
    model = str(body.get("model", ""))
    response = Response(model, usage, media=_media(body, figures, usage))
    if items(figures, "iterations"):  # LiteLLM adds up Anthropic's passes, and keeps their list
        listed = {name: figures.get(name) for name in ("iterations", "server_tool_use")}
        response = anthropic_response(model, listed)
    variant, geo = anthropic_variant_and_geo(figures)
    tier = body.get("service_tier") or figures.get("service_tier")
    return response._replace(
        variant=variant or openai_variant(tier),
        reported_usd_nanos=_cost(body, figures),
        geo=geo,
        provider=_litellm_provider(body),
    )


def searches_in(output: list[Body]) -> int:
    """Return the number of billed searches among output items. Opening a page is not one."""
    calls = [item for item in output if item.get("type") == "web_search_call"]
    return sum(part(call, "action").get("type", "search") == "search" for call in calls)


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


def _cost(body: Body, figures: Body) -> int | None:
    """LiteLLM fills in `cost` from its own price list, unless OpenRouter has already done so."""
    from_openrouter = "is_byok" in figures or "cost_details" in figures
    if _litellm_provider(body) not in (None, "openrouter") and not from_openrouter:
        return reported_cost({**figures, "cost": None})
    return reported_cost(figures)


def _usage(figures: Body) -> Usage:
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


def _media(body: Body, figures: Body, usage: Usage) -> tuple[tuple[str, int], ...]:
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
