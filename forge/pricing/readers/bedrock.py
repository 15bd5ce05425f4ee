"""Reads the body that Amazon Bedrock's Converse API returns."""

from forge.core.responses import Response, Usage
from forge.pricing.readers.fields import Body, Unreadable, items, part
from forge.pricing.usage import count, openai_variant

_LONG_LIFETIMES = ("1h", "12h")


def recognizes(body: Body) -> bool:
    """Return whether this is a Converse body, or the metadata event that ends its stream."""
    return "inputTokens" in part(body, "usage")


def read(body: Body) -> Response:
    """Return the response. Bedrock's input figure leaves out cached tokens."""
    figures = body["usage"]
    if "cachedInputTokens" in figures or "inputTokenDetails" in figures:
        raise Unreadable(
            "its usage is not Bedrock's, and may count cached tokens another way. "
            "Pass the provider's own response, or model= and the token kinds"
        )
    written = count(figures, "cacheWriteInputTokens")
    long = [each for each in items(figures, "cacheDetails") if each.get("ttl") in _LONG_LIFETIMES]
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
