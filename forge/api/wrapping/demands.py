"""Works out the most that a request can cost."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from forge.api.wrapping.endpoints import Endpoint
from forge.api.wrapping.sizing import Size
from forge.budget.workspace import Workspace
from forge.core.amounts import MAX_AMOUNT
from forge.core.responses import Response, Usage, Variant
from forge.core.spend import Spend
from forge.pricing.usage import FLEX, anthropic_variant_and_geo, openai_variant
from forge.usage.fields import items

_LONG_LIFETIMES = (b'"1h"', b'"12h"', b'"24h"')


class Demand(NamedTuple):
    """All that decides the most that a request can cost."""

    endpoint: Endpoint
    size: Size
    #: The models that may each be billed for an attempt, if the first one refuses.
    fallbacks: tuple[str, ...]
    #: The model that answered the last time that this one was asked for, as with an alias.
    served_by: str | None
    variant: Variant | None
    geo: str | None
    can_write_cache: bool
    long_cache: bool

    def worst_case(self, workspace: Workspace) -> Spend:
        """Return the amount to hold in one budget, at that budget's prices."""
        size, model, now = self.size, self.endpoint.model, workspace.context.timestamp()
        names = dict.fromkeys([model, self.served_by or model])
        cost = max(self._cost(workspace, name, now) for name in names)
        cost += sum(self._cost(workspace, name, now) for name in self.fallbacks)
        if size.searches:
            searches = self.as_response(Usage(web_searches=size.searches))
            cost += workspace.pricer.price(searches, now).usd_nanos
        tokens = (size.most_input_tokens + size.most_output_tokens) * (1 + len(self.fallbacks))
        return Spend(min(tokens, MAX_AMOUNT), min(cost, MAX_AMOUNT))

    def as_response(self, usage: Usage) -> Response:
        """Return a response with this usage, served in the way that the request asked for."""
        model, provider = self.endpoint.model, self.endpoint.provider
        return Response(model, usage, self.variant, geo=self.geo, provider=provider)

    def _cost(self, workspace: Workspace, model: str, now: str) -> int:
        return workspace.pricer.worst_case(
            model,
            self.size.most_input_tokens,
            self.size.most_output_tokens,
            now,
            None if self.variant == FLEX else self.variant,  # A discount is not a promise.
            can_write_cache=self.can_write_cache,
            long_cache=self.long_cache,
            media=self.size.has_media,
            geo=self.geo,
            provider=self.endpoint.provider,
        )


def demand_of(
    endpoint: Endpoint, size: Size, body: Mapping[str, Any], content: bytes, served_by: str | None
) -> Demand:
    """Return the demand of a request. `content` is its body as it will be sent."""
    variant, geo = anthropic_variant_and_geo(body)
    tier = body.get("service_tier") or body.get("serviceTier")
    return Demand(
        endpoint,
        size._replace(most_output_tokens=0) if endpoint.api == "embeddings" else size,
        tuple(str(each["model"]) for each in items(body, "fallbacks") if "model" in each),
        served_by,
        variant or openai_variant(tier),
        geo,
        can_write_cache=endpoint.api != "messages" or b'"cache_control"' in content,
        long_cache=any(lifetime in content for lifetime in _LONG_LIFETIMES),
    )
