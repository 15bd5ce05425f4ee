"""Works out, without a tokenizer, how large a request is and the most that it can cost."""

import string
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from forge.budget.budgets import OpenBudget
from forge.core.amounts import MAX_AMOUNT
from forge.core.responses import Response, Usage, Variant
from forge.core.spend import Spend
from forge.metering.endpoints import Endpoint
from forge.metering.server_tools import (
    UNSEEN_TOKENS,
    input_of_all_rounds,
    limit_in,
    searches_of,
    server_tools,
)
from forge.usage.counts import FLEX, anthropic_variant_and_geo, openai_variant
from forge.usage.fields import Body, items, part
from forge.usage.hosted import image_model, image_tokens, image_tool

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
#: What is allowed for an image tool: the text of its prompt, and a multiple of the usual output.
_IMAGE_PROMPT_TOKENS = 2000
_IMAGE_MARGIN = 2
#: Stands in for the model of a stored prompt, until a reply has named it.
_USUAL_MODEL = "gpt-5"

_REFERENCES = frozenset(
    ["file_id", "file_url", "file_uri", "fileUri", "uri", "cachedContent", "conversation"]
)
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
_REPLY_COUNTS = ("n", "best_of", "candidateCount")
#: A thread may have been told to cache by an earlier request.
_CACHING = (b'"cache_control"', b'"caching"', b'"previous_message_id"')
_LONG_LIFETIMES = (b'"1h"', b'"12h"', b'"24h"')


class RequestSize(NamedTuple):
    """The size of a request, as far as its body tells."""

    #: An upper estimate, for the hold.
    most_input_tokens: int
    #: A middle estimate, for a call whose usage never arrives.
    likely_input_tokens: int
    most_output_tokens: int
    #: The number of images, recordings and files in it.
    attachments: int
    has_media: bool
    #: An upper estimate of the prompt alone, before any tool has added to it.
    most_prompt_tokens: int


def likely_tokens(size_bytes: int) -> int:
    """Return about how many tokens some text has."""
    return -(-size_bytes // _BYTES_PER_TOKEN)


def size_of(
    body: Body, endpoint: Endpoint, default_output: int, earlier_tokens: Mapping[str, int]
) -> RequestSize:
    """Return a request's size. `earlier_tokens` has the size of the replies it may go on from."""
    content = _Content(_IMAGE_TOKENS_OF_4O_MINI if "4o-mini" in endpoint.model else _IMAGE_TOKENS)
    content.add(body)
    tools, on_server = items(body, "tools"), server_tools(body)
    built_in = sum("type" in tool and tool["type"] not in ("function", "custom") for tool in tools)
    earlier = [earlier_tokens.get(str(name)) for name in _kept_by_provider(body) if name]
    known = sum(filter(None, earlier))
    unseen = content.references + earlier.count(None)
    added = _FRAMING_TOKENS + _TOOL_PROMPT_TOKENS * bool(tools) + _BUILT_IN_TOOL_TOKENS * built_in
    prompt = content.most_tokens + known + added + unseen * UNSEEN_TOKENS
    settings = {**body, **part(body, "generationConfig"), **part(body, "generation_config")}
    limit = limit_in(settings, *_OUTPUT_LIMITS) or default_output
    replies = (limit_in(settings, *_REPLY_COUNTS) or 1) * _prompts(body)
    return RequestSize(
        input_of_all_rounds(prompt, on_server)
        if endpoint.api == "messages"
        else prompt + len(on_server) * UNSEEN_TOKENS,
        likely_tokens(content.text_bytes) + content.media * _USUAL_IMAGE_TOKENS + known,
        0 if endpoint.api == "embeddings" else limit * replies,
        content.media + unseen,
        bool(content.media or settings.keys() & {"modalities", "responseModalities"}),
        prompt,
    )


def _kept_by_provider(body: Body) -> list[object]:
    """Return the names of any earlier reply or stored prompt that a request goes on from."""
    return [
        body.get("previous_response_id"),
        body.get("previous_interaction_id"),
        part(body, "thread").get("previous_message_id"),
        part(body, "prompt").get("id"),
    ]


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


def _prompts(body: Body) -> int:
    """The oldest API of OpenAI takes a list of prompts, and answers each."""
    prompts = body.get("prompt")
    if not isinstance(prompts, list):
        return 1
    return max(1, sum(isinstance(each, str | list) for each in prompts))


class Run(NamedTuple):
    """The most that one model can be billed for within a request."""

    model: str
    input_tokens: int
    output_tokens: int
    variant: Variant | None = None
    has_media: bool = False
    times: int = 1


class CostEstimate(NamedTuple):
    """All that decides the most that a request can cost."""

    endpoint: Endpoint
    size: RequestSize
    #: The request's own run, by the model that it names and by the one that last answered for it.
    own_runs: tuple[Run, ...]
    #: What may be billed beside that: fallback models, advisors, compaction and images.
    other_runs: tuple[Run, ...]
    web_searches: int
    file_searches: int
    geo: str | None
    can_write_cache: bool
    long_cache: bool

    def worst_case(self, budget: OpenBudget) -> Spend:
        """Return the amount to hold in one budget, at that budget's prices."""
        now = budget.context.timestamp()
        cost = max(self._cost(budget, run, now) for run in self.own_runs)
        cost += sum(self._cost(budget, run, now) for run in self.other_runs)
        if self.web_searches or self.file_searches:
            fees = self.as_response(Usage(web_searches=self.web_searches))
            fees = fees._replace(file_searches=self.file_searches)
            cost += budget.pricer.price(fees, now).usd_nanos
        runs = (self.own_runs[0], *self.other_runs)
        tokens = sum((run.input_tokens + run.output_tokens) * run.times for run in runs)
        return Spend(min(tokens, MAX_AMOUNT), min(cost, MAX_AMOUNT))

    def as_response(self, usage: Usage) -> Response:
        """Return a response with this usage, served in the way that the request asked for."""
        run, provider = self.own_runs[0], self.endpoint.provider
        return Response(run.model, usage, run.variant, geo=self.geo, provider=provider)

    def _cost(self, budget: OpenBudget, run: Run, now: str) -> int:
        return run.times * budget.pricer.worst_case(
            run.model,
            run.input_tokens,
            run.output_tokens,
            now,
            None if run.variant == FLEX else run.variant,  # A discount is not a promise.
            can_write_cache=self.can_write_cache,
            long_cache=self.long_cache,
            media=run.has_media,
            geo=self.geo,
            provider=self.endpoint.provider,
        )


def estimate_of(
    endpoint: Endpoint,
    size: RequestSize,
    body: Body,
    content: bytes,
    served_by: str | None,
    default_output: int,
) -> CostEstimate:
    """Return the estimate for a request. `content` is its body as it will be sent."""
    variant, geo = anthropic_variant_and_geo(body)
    variant = variant or openai_variant(body.get("service_tier") or body.get("serviceTier"))
    models = [*dict.fromkeys(filter(None, (endpoint.model, served_by)))] or [_USUAL_MODEL]
    own = Run(models[0], size.most_input_tokens, size.most_output_tokens, variant, size.has_media)
    return CostEstimate(
        endpoint,
        size,
        tuple(own._replace(model=model) for model in models),
        (*_fallbacks(own, body), *_helpers(own, size, body, default_output)),
        *searches_of(body),
        geo or endpoint.geo,
        can_write_cache=endpoint.api != "messages" or any(sign in content for sign in _CACHING),
        long_cache=any(lifetime in content for lifetime in _LONG_LIFETIMES),
    )


def _fallbacks(own: Run, body: Body) -> list[Run]:
    """Each may be billed for an attempt. Anthropic's default one is taken to be no dearer."""
    return [
        own._replace(
            model=str(each.get("model") or own.model),
            output_tokens=limit_in(each, "max_tokens") or own.output_tokens,
            variant=anthropic_variant_and_geo(each)[0] or own.variant,
        )
        for each in ([{}] if body.get("fallbacks") == "default" else items(body, "fallbacks"))
    ]


def _helpers(own: Run, size: RequestSize, body: Body, default_output: int) -> Iterator[Run]:
    """Yield the runs that tools and compaction can start."""
    tools = server_tools(body)
    conversation = size.most_prompt_tokens + sum(tool.result_tokens for tool in tools)
    for advisor in (tool for tool in tools if tool.kind.startswith("advisor")):
        model = str(advisor.settings.get("model") or own.model)
        output = limit_in(advisor.settings, "max_tokens") or default_output
        yield Run(model, conversation, output, None, size.has_media, advisor.uses)
    edits = items(part(body, "context_management"), "edits")
    if any(str(edit.get("type")).startswith("compact") for edit in edits):
        yield own._replace(input_tokens=conversation)
    if tool := image_tool(body):
        prompt = _IMAGE_PROMPT_TOKENS + size.attachments * _IMAGE_TOKENS
        images = limit_in(body, "max_tool_calls") or 1
        yield Run(image_model(tool), prompt, _IMAGE_MARGIN * image_tokens(tool), None, True, images)
