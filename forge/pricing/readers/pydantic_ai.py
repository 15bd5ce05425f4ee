"""Reads pydantic-ai's `ModelResponse`."""

from forge.core.responses import Response, Usage, total_usage
from forge.pricing.rates import MEDIA
from forge.pricing.readers.fields import Body, Unreadable, items, media_shares, part
from forge.pricing.reported import reported_cost
from forge.pricing.usage import (
    anthropic_variant_and_geo,
    cache_inside_input,
    count,
    is_free_refusal,
    openai_variant,
)

_SHARE_NAMES = ("input_{}_tokens", "cache_{}_read_tokens", "output_{}_tokens")


def recognizes(body: Body) -> bool:
    """Return whether this is a `ModelResponse`, or its JSON form."""
    return "parts" in body and "usage" in body


def read(body: Body) -> Response:
    """Return the response, with any paid attempts that were rejected before it as passes.

    `usage.cost` is not used, since it is usually pydantic-ai's own reading of the list prices.
    """
    figures, details = part(body, "usage"), part(body, "provider_details")
    _refuse_unless_whole(body, figures)
    model = str(body.get("model_name", ""))
    usage = _usage(figures)
    cost = reported_cost({**part(figures, "details"), **details})
    refusal = {"type": details.get("finish_reason"), "category": details.get("refusal_category")}
    free = is_free_refusal(refusal, usage.output_tokens)
    compaction = _compaction(part(figures, "details")).at_most(usage) if cost is None else Usage()
    others = [(model, compaction)]
    for attempt in items(body, "failed_attempts"):
        others.append((str(attempt.get("model_name", model)), _usage(part(attempt, "usage"))))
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
    if count(figures, "unmeasured_requests") or not any(_usage(figures)):
        raise Unreadable("the provider sent no usage with it. Pass model= and the token kinds")
    if count(part(figures, "details"), "advisor_iterations"):
        raise Unreadable(
            "it used an advisor, and pydantic-ai does not keep which model that was. Pass model= "
            "and the token kinds for each of the two models; usage.details has the advisor's"
        )


def _usage(figures: Body) -> Usage:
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
