"""A model response, the kinds of token in it, and its price."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

#: A way of serving a request that has its own prices, such as ("speed", "fast").
Variant = tuple[str, str]
#: The source of a price that the provider gave in the response itself.
REPORTED_SOURCE = "reported by the provider"
#: The kinds of content that may have rates of their own.
MEDIA = ("audio", "image", "video")
#: How many tokens of a usage are of each medium, under the names that genai-prices gives them.
Shares = tuple[tuple[str, int], ...]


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
    its tokens. Old outboxes hold the fields by their order, so new ones go at the end.
    """

    model: str
    usage: Usage
    variant: Variant | None = None
    #: The separately priced (model, usage) passes that add up to `usage`, if there were several.
    passes: tuple[tuple[str, Usage], ...] = ()
    #: The audio, image and video shares of what the response's own model used.
    media: Shares = ()
    #: What the provider says that the whole response cost.
    reported_usd_nanos: int | None = None
    #: The region that the request was confined to, where that costs extra.
    geo: str | None = None
    #: Who served it, such as "groq", where the caller knows and the model id may not say.
    provider: str | None = None
    #: Empty, or what each pass is known to have cost. A pass that is not billed has 0.
    pass_usd_nanos: tuple[int | None, ...] = ()
    #: Empty, or the shares of each pass. Only the pass of an image tool has any.
    pass_media: tuple[Shares, ...] = ()
    file_searches: int = 0
    #: What the reported cost is. A host's "guess" comes from settings that a repository can change,
    #: so it never lowers a list price. One that is known to be "too high" never raises it either.
    reported_as: Literal["bill", "guess", "too high"] = "bill"


class Price(NamedTuple):
    """Says what a response cost, where that figure came from, and whether it is an estimate."""

    usd_nanos: int
    source: str
    estimated: bool = False
