"""Reads the Claude Agent SDK's `ResultMessage`, which is also what `claude -p` prints as JSON."""

from forge.core.responses import Response, Usage, total_usage
from forge.pricing.readers.fields import Body, Unreadable, part
from forge.pricing.reported import nanos_of
from forge.pricing.usage import anthropic_response, count


def recognizes(body: Body) -> bool:
    """Return whether this is the message that ends a query."""
    return "num_turns" in body or "total_cost_usd" in body


def read(body: Body) -> Response:
    """Return all that the query spent, with one pass for each model.

    The cost is the SDK's, because the totals no longer show the size of each request.
    """
    by_model = part(body, "model_usage") or part(body, "modelUsage")
    if by_model:
        response = _from_models(by_model)
    elif "usage" in body:
        response = anthropic_response("", {**body["usage"], "iterations": None})
    else:
        raise Unreadable("this result holds no usage. Pass model= and the token kinds")
    cost = nanos_of(body.get("total_cost_usd"))
    if not cost and any(response.usage):
        raise Unreadable(
            "this result has tokens but no total_cost_usd, and its totals add up several "
            "requests. Pass model= and the token kinds"
        )
    return response._replace(reported_usd_nanos=cost)


def _from_models(by_model: Body) -> Response:
    costs = {model: nanos_of(part(by_model, model).get("costUSD")) or None for model in by_model}
    models = sorted(by_model, key=lambda model: -(costs[model] or 0))
    passes = tuple((model, _usage(part(by_model, model))) for model in models)
    usage = total_usage(kinds for _, kinds in passes)
    if len(passes) == 1:
        return Response(models[0], usage)
    pass_costs = tuple(costs[model] for model in models)
    return Response(models[0], usage, passes=passes, pass_usd_nanos=pass_costs)


def _usage(figures: Body) -> Usage:
    return Usage(
        count(figures, "inputTokens"),
        count(figures, "outputTokens"),
        count(figures, "cacheReadInputTokens"),
        count(figures, "cacheCreationInputTokens"),
        web_searches=count(figures, "webSearchRequests"),
    )
