"""A model response, the kinds of token in it, and its price."""

from collections.abc import Iterable
from typing import Any, NamedTuple

#: A way of serving a request that has its own prices, such as ("speed", "fast").
Variant = tuple[str, str]
#: The source of a price that the provider gave in the response itself.
REPORTED_SOURCE = "reported by the provider"


class Usage(NamedTuple):
    """Counts the tokens of each kind, under the names that events use.

    Only `cache_write_1h_tokens` is part of another kind. It is the part of the cache writes with
    the long lifetime, which is one hour at Anthropic and 12 hours at OpenAI.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0

    def tokens(self, count_cache_reads: bool = True) -> int:
        """Return the total that a token ceiling is compared with."""
        cache_reads = self.cache_read_tokens if count_cache_reads else 0
        return self.input_tokens + self.output_tokens + self.cache_write_tokens + cache_reads

    def at_least(self, other: "Usage") -> "Usage":
        """Return the larger count of each kind, since a later log row may know more."""
        return self if self == other else Usage(*map(max, self, other))

    def at_most(self, other: "Usage") -> "Usage":
        """Return the smaller count of each kind."""
        return Usage(*map(min, self, other))

    def minus(self, other: "Usage") -> "Usage":
        """Return what this usage adds to `other`, kind by kind."""
        return Usage(*map(int.__sub__, self, other))


def total_usage(usages: Iterable[Usage]) -> Usage:
    """Return the sum of several usages, kind by kind."""
    return Usage(*map(sum, zip(*usages, strict=True)))


class Response(NamedTuple):
    """Holds all that decides the price of one model response.

    A response is priced as a whole, because passing a size threshold changes the rate for all of
    its tokens. The order of the fields is a stored format, so new ones go at the end.
    """

    model: str
    usage: Usage
    variant: Variant | None = None
    #: The separately priced (model, usage) passes that add up to `usage`, if there were several.
    passes: tuple[tuple[str, Usage], ...] = ()
    #: Audio, image and video shares of `usage`, under the names that genai-prices gives them.
    media: tuple[tuple[str, int], ...] = ()
    #: What the provider says that the whole response cost.
    reported_usd_nanos: int | None = None
    #: The region that the request was confined to, where that costs extra.
    geo: str | None = None
    #: Who served it, such as "groq", where the caller knows and the model id may not say.
    provider: str | None = None
    #: Empty, or what each pass is known to have cost. A pass that is not billed has 0.
    pass_usd_nanos: tuple[int | None, ...] = ()


class Price(NamedTuple):
    """Says what a response cost, where that figure came from, and whether it is an estimate."""

    usd_nanos: int
    source: str
    estimated: bool = False


_ALWAYS_STORED = 5


def response_to_json(response: Response) -> list[Any]:
    """Return a response as the outbox stores it.

    Unused values after the fifth are left out, so that older versions can still deliver it.
    """
    fields: list[Any] = list(response)
    while len(fields) > _ALWAYS_STORED and fields[-1] in (None, ()):
        fields.pop()
    return fields


def response_from_json(fields: list[Any]) -> Response:
    """Return the response that `response_to_json` stored, in this version or an older one."""
    model, usage, variant, passes, media, *later = fields
    response = Response(
        model,
        Usage(*usage),
        (variant[0], variant[1]) if variant else None,
        tuple((name, Usage(*kinds)) for name, kinds in passes),
        tuple((name, count) for name, count in media),
        *later,
    )
    return response._replace(pass_usd_nanos=tuple(response.pass_usd_nanos))
