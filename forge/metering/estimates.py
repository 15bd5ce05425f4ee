"""Works out, without a tokenizer, how large a request is and the most that it can cost."""

import string
from collections.abc import Mapping
from typing import Any, NamedTuple

from forge.budget.budgets import OpenBudget
from forge.core.amounts import MAX_AMOUNT
from forge.core.responses import Response, Usage, Variant
from forge.core.spend import Spend
from forge.metering.endpoints import Endpoint
from forge.usage.counts import FLEX, anthropic_variant_and_geo, openai_variant
from forge.usage.fields import Body, items, part

#: Prose takes about four of these to a token, and the bound allows two. Any other byte may be one.
_CHEAP_BYTES = (string.ascii_lowercase + " ").encode()
_BYTES_PER_TOKEN = 4
_FRAMING_TOKENS = 20
#: Providers add instructions for tool use, and more for each tool that they define themselves.
_TOOL_PROMPT_TOKENS = 600
_BUILT_IN_TOOL_TOKENS = 2000
_IMAGE_TOKENS = 6000
_USUAL_IMAGE_TOKENS = 1500
#: This model charges an image as many cheap tokens.
_IMAGE_TOKENS_OF_4O_MINI = 50_000
_BASE64_CHARACTERS_PER_TOKEN = 8
#: What is allowed for input that the request only refers to, such as a file or a search result.
_UNSEEN_TOKENS = 50_000
_USUAL_SEARCHES = 5

_REFERENCES = frozenset(
    ["file_id", "file_url", "file_uri", "fileUri", "uri", "cachedContent", "conversation"]
)
_EARLIER_REPLIES = ("previous_response_id", "previous_interaction_id")
_SERVER_TOOLS = (
    "web_search",
    "web_fetch",
    "file_search",
    "code_execution",
    "code_interpreter",
    "mcp",
    "google_search",
    "googleSearch",
    "url_context",
    "urlContext",
    "codeExecution",
    "fileSearch",
    "advisor",
)
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
_REPLY_COUNTS = ("n", "best_of", "candidateCount")
_LONG_LIFETIMES = (b'"1h"', b'"12h"', b'"24h"')


class RequestSize(NamedTuple):
    """The size of a request, as far as its body tells."""

    #: An upper estimate, for the hold.
    most_input_tokens: int
    #: A middle estimate, for a call whose usage never arrives.
    likely_input_tokens: int
    most_output_tokens: int
    searches: int
    has_media: bool


def likely_tokens(size_bytes: int) -> int:
    """Return about how many tokens some text has."""
    return -(-size_bytes // _BYTES_PER_TOKEN)


def size_of(
    body: Body, model: str, default_output: int, earlier_tokens: Mapping[str, int]
) -> RequestSize:
    """Return a request's size. `earlier_tokens` has the size of the replies it may go on from."""
    content = _Content(_IMAGE_TOKENS_OF_4O_MINI if "4o-mini" in model else _IMAGE_TOKENS)
    content.add(body)
    tools = items(body, "tools")
    on_server = [tool for tool in tools if _kind(tool).startswith(_SERVER_TOOLS)]
    built_in = sum("type" in tool and tool["type"] not in ("function", "custom") for tool in tools)
    searches = sum(
        _count(tool.get("max_uses")) or _USUAL_SEARCHES
        for tool in on_server
        if _kind(tool).startswith(("web_search", "google"))
    ) + ("web_search_options" in body)
    earlier = [earlier_tokens.get(str(body[name])) for name in _EARLIER_REPLIES if body.get(name)]
    known = sum(filter(None, earlier))
    unseen = content.references + len(on_server) + earlier.count(None)
    added = _FRAMING_TOKENS + _TOOL_PROMPT_TOKENS * bool(tools) + _BUILT_IN_TOOL_TOKENS * built_in
    settings = {**body, **part(body, "generationConfig"), **part(body, "generation_config")}
    limit = max(_count(settings.get(name)) for name in _OUTPUT_LIMITS) or default_output
    replies = max(1, *(_count(settings.get(name)) for name in _REPLY_COUNTS))
    return RequestSize(
        content.most_tokens + known + added + unseen * _UNSEEN_TOKENS,
        likely_tokens(content.text_bytes) + content.media * _USUAL_IMAGE_TOKENS + known,
        limit * replies * _prompts(body),
        searches,
        bool(content.media or settings.keys() & {"modalities", "responseModalities"}),
    )


class _Content:
    """Adds up the text and the media in a JSON value."""

    def __init__(self, image_tokens: int) -> None:
        self._image_tokens = image_tokens
        self.most_tokens = self.text_bytes = self.media = self.references = 0

    def add(self, value: object) -> None:
        if isinstance(value, dict):
            self._add_object(value)
        elif isinstance(value, list):
            for item in value:
                self.add(item)
        elif isinstance(value, str):
            text = value.encode(errors="replace")
            self.text_bytes += len(text)
            self.most_tokens += (len(text) + len(text.translate(None, _CHEAP_BYTES))) // 2 + 1
        else:
            self.text_bytes += _BYTES_PER_TOKEN
            self.most_tokens += 1

    def _add_object(self, fields: dict[str, Any]) -> None:
        kind = str(fields.get("mimeType") or fields.get("mime_type") or fields.get("type"))
        data = fields.get("data") or fields.get("file_data")
        is_encoded = kind == "base64" or "/" in kind or "format" in fields or "file_data" in fields
        if kind.startswith(("image/", "input_image")) or _is_image_part(kind, fields):
            self.media += 1
            self.most_tokens += self._image_tokens
        elif isinstance(data, str) and (is_encoded or kind in ("audio", "video", "document")):
            self.media += 1
            self.most_tokens += self._image_tokens + len(data) // _BASE64_CHARACTERS_PER_TOKEN
        else:
            is_link = kind == "url" or any(isinstance(fields.get(k), str) for k in _REFERENCES)
            self.references += is_link
            for name, value in fields.items():
                self.add(name)
                self.add(value)


def _is_image_part(kind: str, fields: Body) -> bool:
    return kind in ("image", "image_url", "computer_screenshot") and len(fields) > 1


def _kind(tool: Body) -> str:
    """Gemini names a tool's kind by its one key."""
    return str(tool.get("type") or next(iter(tool), ""))


def _prompts(body: Body) -> int:
    """The oldest API of OpenAI takes a list of prompts, and answers each."""
    prompts = body.get("prompt")
    if not isinstance(prompts, list):
        return 1
    return max(1, sum(isinstance(each, str | list) for each in prompts))


def _count(value: object) -> int:
    return value if type(value) is int and value > 0 else 0


class CostEstimate(NamedTuple):
    """All that decides the most that a request can cost."""

    endpoint: Endpoint
    size: RequestSize
    #: The models that may each be billed for an attempt, if the first one refuses.
    fallbacks: tuple[str, ...]
    #: The model that answered the last time that this one was asked for, as with an alias.
    served_by: str | None
    variant: Variant | None
    geo: str | None
    can_write_cache: bool
    long_cache: bool

    def worst_case(self, budget: OpenBudget) -> Spend:
        """Return the amount to hold in one budget, at that budget's prices."""
        size, model, now = self.size, self.endpoint.model, budget.context.timestamp()
        names = dict.fromkeys([model, self.served_by or model])
        cost = max(self._cost(budget, name, now) for name in names)
        cost += sum(self._cost(budget, name, now) for name in self.fallbacks)
        if size.searches:
            searches = self.as_response(Usage(web_searches=size.searches))
            cost += budget.pricer.price(searches, now).usd_nanos
        tokens = (size.most_input_tokens + size.most_output_tokens) * (1 + len(self.fallbacks))
        return Spend(min(tokens, MAX_AMOUNT), min(cost, MAX_AMOUNT))

    def as_response(self, usage: Usage) -> Response:
        """Return a response with this usage, served in the way that the request asked for."""
        model, provider = self.endpoint.model, self.endpoint.provider
        return Response(model, usage, self.variant, geo=self.geo, provider=provider)

    def _cost(self, budget: OpenBudget, model: str, now: str) -> int:
        return budget.pricer.worst_case(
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


def estimate_of(
    endpoint: Endpoint, size: RequestSize, body: Body, content: bytes, served_by: str | None
) -> CostEstimate:
    """Return the estimate for a request. `content` is its body as it will be sent."""
    variant, geo = anthropic_variant_and_geo(body)
    tier = body.get("service_tier") or body.get("serviceTier")
    return CostEstimate(
        endpoint,
        size._replace(most_output_tokens=0) if endpoint.api == "embeddings" else size,
        tuple(str(each["model"]) for each in items(body, "fallbacks") if "model" in each),
        served_by,
        variant or openai_variant(tier),
        geo,
        can_write_cache=endpoint.api != "messages" or b'"cache_control"' in content,
        long_cache=any(lifetime in content for lifetime in _LONG_LIFETIMES),
    )
