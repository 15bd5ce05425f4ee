"""A model response, the kinds of token in it, and its price."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class Usage(NamedTuple):
    """Token kinds, named as in events. Only `cache_write_1h_tokens` is part of another."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0

    def tokens(self, count_cache_reads: bool = True) -> int:
        return self[0] + self[1] + self[3] + (self[2] if count_cache_reads else 0)

    def at_least(self, other: "Usage") -> "Usage":
        return self if self == other else Usage(*map(max, self, other))

    def minus(self, other: "Usage") -> "Usage":
        return Usage(*map(int.__sub__, self, other))


def total_usage(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))


class Response(NamedTuple):
    """One model response, which is priced whole because price tiers are cliffs."""

    model: str
    usage: Usage
    #: What selects a price variant, as a pair such as ("speed", "fast").
    variant: tuple[str, str] | None = None
    #: The separately priced (model, usage) passes that add up to `usage`, if there were several.
    passes: tuple[tuple[str, Usage], ...] = ()
    #: Audio, image and video shares of `usage`, under the names that genai-prices gives them.
    media: tuple[tuple[str, int], ...] = ()


class Price(NamedTuple):
    usd_nanos: int
    source: str
    estimated: bool = False


def response_to_json(response: Response) -> list[Any]:
    """Return a response as the outbox stores it. The order of the values is a stored format."""
    return [response.model, response.usage, response.variant, response.passes, response.media]


def response_from_json(fields: list[Any]) -> Response:
    """Read back what `response_to_json` returned."""
    model, usage, variant, passes, media = fields
    return Response(
        model,
        Usage(*usage),
        (variant[0], variant[1]) if variant else None,
        tuple((name, Usage(*kinds)) for name, kinds in passes),
        tuple((name, count) for name, count in media),
    )
