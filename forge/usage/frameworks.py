"""Reads what the Claude Agent SDK, pydantic-ai and LangChain return."""

from forge.core.responses import MEDIA, Response, Usage, total_usage
from forge.usage.counts import (
    anthropic_response,
    anthropic_variant_and_geo,
    cache_inside_input,
    count,
    is_free_refusal,
    nanos_of,
    openai_variant,
    reported_cost,
)
from forge.usage.fields import Body, Unreadable, first_count, items, media_shares, part
from forge.usage.hosted import with_hosted_tools
from forge.usage.providers import read_openai, usage_with_cache

#: What pydantic-ai calls a medium's shares of the usage.
_SHARE_NAMES = ("input_{}_tokens", "cache_{}_read_tokens", "output_{}_tokens")

#: On these tiers, langchain-openai puts the tier's name in front of each detail's.
_TIERS = ("priority", "flex")


def is_claude_agent(body: Body) -> bool:
    """Return whether this is the Claude Agent SDK's `ResultMessage`, which `claude -p` prints."""
    return "num_turns" in body or "total_cost_usd" in body


def read_claude_agent(body: Body) -> Response:
    """Return all that the query spent, with one pass for each model.

    The cost is the SDK's, because the totals no longer show the size of each request.
    """
    if by_model(body):
        response = _from_models(by_model(body))
    elif "usage" in body:
        response = anthropic_response("", {**body["usage"], "iterations": None})
        if not any(response.usage):  # A turn such as /clear asks no model.
            response = response._replace(model="none")
    else:
        raise Unreadable("this result holds no usage. Pass model= and the token kinds")
    cost = nanos_of(body.get("total_cost_usd"))
    if not cost and any(response.usage):
        raise Unreadable(
            "this result has tokens but no total_cost_usd, and its totals add up several "
            "requests. Pass model= and the token kinds"
        )
    return response._replace(reported_usd_nanos=cost)


def by_model(result: Body) -> Body:
    """Return a result's figures for each model, which Python and TypeScript name differently."""
    return part(result, "model_usage") or part(result, "modelUsage")


def _from_models(figures: Body) -> Response:
    costs = {model: nanos_of(part(figures, model).get("costUSD")) or None for model in figures}
    models = sorted(figures, key=lambda model: -(costs[model] or 0))
    passes = tuple((model, _model_usage(part(figures, model))) for model in models)
    usage = total_usage(kinds for _, kinds in passes)
    if len(passes) == 1:
        return Response(models[0], usage)
    pass_costs = tuple(costs[model] for model in models)
    return Response(models[0], usage, passes=passes, pass_usd_nanos=pass_costs)


def _model_usage(figures: Body) -> Usage:
    return Usage(
        count(figures, "inputTokens"),
        count(figures, "outputTokens"),
        count(figures, "cacheReadInputTokens"),
        count(figures, "cacheCreationInputTokens"),
        web_searches=count(figures, "webSearchRequests"),
    )


def is_pydantic_ai(body: Body) -> bool:
    """Return whether this is pydantic-ai's `ModelResponse`, or its JSON form."""
    return "parts" in body and "usage" in body


def read_pydantic_ai(body: Body) -> Response:
    """Return the response, with any paid attempts that were rejected before it as passes.

    `usage.cost` is not used, since it is usually pydantic-ai's own reading of the list prices.
    """
    figures, details = part(body, "usage"), part(body, "provider_details")
    _refuse_unless_whole(body, figures)
    model = str(body.get("model_name", ""))
    usage = _pydantic_ai_usage(figures)
    cost = reported_cost({**part(figures, "details"), **details})
    refusal = {"type": details.get("finish_reason"), "category": details.get("refusal_category")}
    free = is_free_refusal(refusal, usage.output_tokens)
    compaction = _compaction(part(figures, "details")).at_most(usage) if cost is None else Usage()
    others = [(model, compaction)]
    for attempt in items(body, "failed_attempts"):
        others.append(
            (str(attempt.get("model_name", model)), _pydantic_ai_usage(part(attempt, "usage")))
        )
    others = [(name, kinds) for name, kinds in others if any(kinds)]
    passes = ((model, usage.minus(compaction)), *others)
    variant, geo = anthropic_variant_and_geo(details)
    names = [name.format(medium) for medium in MEDIA for name in _SHARE_NAMES]
    response = Response(
        model,
        total_usage(kinds for _, kinds in passes),
        variant or openai_variant(details.get("service_tier") or details.get("traffic_type")),
        media=media_shares({name: count(figures, name) for name in names}),
        geo=geo,
        provider=body.get("pricing_provider") or body.get("provider_name"),
    )
    if not others and not free:
        return response._replace(reported_usd_nanos=cost)
    # A reported cost covers this response alone, and not the attempts before it.
    costs = (0 if free else cost, *(None for _ in others))
    return response._replace(passes=passes, pass_usd_nanos=costs)


def _refuse_unless_whole(body: Body, figures: Body) -> None:
    if body.get("state") == "incomplete":
        raise Unreadable("its stream has not ended. Pass the response once it is complete")
    if count(figures, "unmeasured_requests") or not any(_pydantic_ai_usage(figures)):
        raise Unreadable("the provider sent no usage with it. Pass model= and the token kinds")
    if count(part(figures, "details"), "advisor_iterations"):
        raise Unreadable(
            "it used an advisor, and pydantic-ai does not keep which model that was. Pass model= "
            "and the token kinds for each of the two models; usage.details has the advisor's"
        )


def _pydantic_ai_usage(figures: Body) -> Usage:
    """pydantic-ai counts cached tokens within the input, whichever the provider."""
    names = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    usage = cache_inside_input(*(count(figures, f"{name}_tokens") for name in names))
    searches = count(part(figures, "details"), "web_search_requests")
    return usage._replace(web_searches=count(figures, "web_searches") or searches)


def _compaction(details: Body) -> Usage:
    """Compaction is added to the totals, but it is a request of its own for the size thresholds."""
    names = (
        "input_tokens",
        "output_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
        "ephemeral_1h_input_tokens",
    )
    return Usage(*(count(details, f"compaction_{name}") for name in names))


def is_langchain(body: Body) -> bool:
    """Return whether this is LangChain's `AIMessage`, a sum of its chunks, or its JSON form."""
    return "response_metadata" in body or "input_tokens" in part(body, "usage_metadata")


def read_langchain(body: Body) -> Response:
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
        response = read_openai(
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
    usage = usage_with_cache(
        count(figures, "input_tokens"),
        count(figures, "output_tokens"),
        _detail(details, "cache_read"),
        max(_detail(details, "cache_creation"), by_lifetime),
        long,
    )
    results = sum(block.get("type") == "web_search_tool_result" for block in content)
    usage = usage._replace(web_searches=results)
    tier = metadata.get("service_tier") or next((each for each in _TIERS if each in details), None)
    variant, geo = anthropic_variant_and_geo(metadata)
    media = {
        "input_audio_tokens": count(details, "audio"),
        "output_audio_tokens": count(part(figures, "output_token_details"), "audio"),
    }
    variant = variant or openai_variant(tier)
    response = Response(model, usage, variant, (), media_shares(media), geo=geo)
    return with_hosted_tools(response, {**metadata, "output": content})


def _detail(details: Body, name: str) -> int:
    return first_count(details, name, *(f"{tier}_{name}" for tier in _TIERS))
