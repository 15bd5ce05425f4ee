"""Follows a reply in each API, to learn its usage, or to estimate it if that never arrives."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from forge.core.errors import InputError
from forge.core.responses import Response, Usage
from forge.metering.endpoints import Api, Endpoint
from forge.metering.estimates import CostEstimate, likely_tokens
from forge.usage.fields import Body, items, part
from forge.usage.hosted import with_hosted_tools
from forge.usage.responses import read_response

#: The fields of a streamed piece that are not the model's output.
_NOT_OUTPUT = frozenset(
    ["type", "role", "id", "signature", "thoughtSignature", "inlineData", "data", "result"]
)
#: How the type of a block or an item ends if it calls a tool, whoever is to run that.
_CALL_ENDINGS = ("tool_use", "_call")
_OF_PROMPT = re.compile("input|prompt|cache", re.IGNORECASE)


class ReplyReader:
    """What has been seen of one reply. This class itself follows replies that are not streamed."""

    def __init__(
        self, headers: Mapping[str, str], on_tool_calls: Callable[[int], object] | None = None
    ) -> None:
        """`on_tool_calls` is told of new calls at once, since a caller may act on half a stream."""
        #: The fields that decide the price, in the form that a whole reply has.
        self.fields: dict[str, Any] = {}
        #: Whether the usage in `fields` is the provider's last word.
        self.is_final = False
        #: Whether the stream has said that nothing more will come.
        self.is_over = False
        self.has_error = False
        self.output_bytes = 0
        self._headers, self._on_tool_calls = headers, on_tool_calls
        self._calls: set[Hashable] = set()

    @property
    def tool_calls(self) -> int:
        """The number of tool calls that the reply has made so far."""
        return len(self._calls)

    def see_whole(self, body: Body) -> None:
        """Take a reply that was not streamed."""
        self.fields, self.is_final, self.has_error = dict(body), True, bool(body.get("error"))
        output = [body.get(name) for name in ("content", "choices", "output", "candidates")]
        self.output_bytes = _text_bytes(output)
        self._see_lists(body)

    def see(self, event: Body) -> None:
        """Take one event of a stream."""
        self.has_error |= bool(event.get("error")) or event.get("type") == "error"

    @property
    def is_running(self) -> bool:
        """Whether the provider was still at work on the reply when it last said."""
        return self.fields.get("status") in ("queued", "in_progress")

    def spend(
        self, endpoint: Endpoint, estimate: CostEstimate | None
    ) -> tuple[Response, bool] | None:
        """Return what to record and whether it is exact, or None if there is nothing to record."""
        fields = {"tools": [endpoint.image_tool], **self.fields}
        if estimate and not endpoint.model:
            endpoint = endpoint._replace(model="unknown")
        known = self._read(endpoint, fields)
        # No request has an empty prompt, so that only means that it was not given.
        has_prompt = bool(known and known.usage.tokens() > known.usage.output_tokens)
        if known and self.is_final and not self.is_running and (has_prompt or not estimate):
            return known, True
        if not estimate or (self.has_error and not self.output_bytes):
            return None
        seen = min(likely_tokens(self.output_bytes), estimate.size.most_output_tokens)
        least = Usage(0 if has_prompt else estimate.size.likely_input_tokens, seen)
        if known:
            usage = known.usage.at_least(least)
            return known._replace(usage=usage, passes=(), pass_usd_nanos=()), False
        response = estimate.as_response(least)
        with suppress(InputError):
            response = with_hosted_tools(response, fields)
        return response, False

    def _see_calls(self, places: Iterable[Hashable]) -> None:
        """Count calls by their places in the reply, because a stream names each many times."""
        before = self.tool_calls
        self._calls.update(places)
        if self._on_tool_calls:
            self._on_tool_calls(self.tool_calls - before)

    def _see_items(self, placed: Iterable[tuple[Any, Body]]) -> None:
        self._see_calls(
            str(place) for place, item in placed if str(item.get("type")).endswith(_CALL_ENDINGS)
        )

    def _see_lists(self, body: Body) -> None:
        for name in ("content", "output", "steps", "outputs"):
            self._see_items(enumerate(items(body, name)))

    def _read(self, endpoint: Endpoint, fields: dict[str, Any]) -> Response | None:
        if tier := self._headers.get("x-gemini-service-tier"):
            fields["sdk_http_response"] = {"headers": {"x-gemini-service-tier": tier}}
        is_named = fields.get("model") or fields.get("modelVersion")
        model = None if is_named and not endpoint.priced_as_requested else endpoint.model
        with suppress(InputError):
            response = read_response(fields, model)
            if any(response.usage):  # Some gateways send zeros when they do not know.
                provider, geo = response.provider or endpoint.provider, response.geo or endpoint.geo
                return response._replace(provider=provider, geo=geo)
        return None

    def _see_usage(self, field: str, later: Body) -> None:
        """Take later figures. If they say nothing new of the prompt, their zeros are only gaps."""
        earlier = {k: v for k, v in part(self.fields, field).items() if _OF_PROMPT.search(k)}
        counts = {k: v for k, v in later.items() if type(v) is int and v and _OF_PROMPT.search(k)}
        is_news = any(earlier.get(name) != tokens for name, tokens in counts.items())
        self.fields[field] = {**later, **({} if is_news else earlier)}


class _OtherReader(ReplyReader):
    def see(self, event: Body) -> None:
        if event.get("usage"):
            self.fields, self.is_final = dict(event), True


class _MessagesReader(ReplyReader):
    def see(self, event: Body) -> None:
        super().see(event)
        kind = event.get("type")
        self._see_items([(event.get("index"), part(event, "content_block"))])
        if kind == "message_start":
            self.fields = {**part(event, "message"), "content": []}
            self._see_lists(part(event, "message"))
        elif kind == "content_block_delta":
            self.output_bytes += _text_bytes(event.get("delta"))
        elif part(event, "content_block").get("type") == "fallback":
            self.fields.setdefault("content", []).append(event["content_block"])
        elif kind == "message_delta":
            later = {k: v for k, v in part(event, "usage").items() if v is not None}
            self.fields |= part(event, "delta")
            self._see_usage("usage", {**part(self.fields, "usage"), **later})
            self.is_final = bool(later.get("output_tokens") if self.output_bytes else later)
        self.is_over = kind == "message_stop"


class _ChatReader(ReplyReader):
    _has_finished = False

    def see_whole(self, body: Body) -> None:
        super().see_whole(body)
        self._see_choices(items(body, "choices"), "message")

    def see(self, event: Body) -> None:
        super().see(event)
        choices = items(event, "choices")
        self._see_choices(choices, "delta")
        self.output_bytes += _text_bytes([(c.get("delta"), c.get("text")) for c in choices])
        self._has_finished |= any(choice.get("finish_reason") for choice in choices)
        self.fields |= {name: event[name] for name in ("model", "service_tier") if event.get(name)}
        usage = part(event, "usage") or part(event, "x_groq", "usage")
        # Some servers put the running totals on every chunk, or zeros on the last.
        if any(type(tokens) is int and tokens for tokens in usage.values()):
            self._see_usage("usage", usage)
            self.is_final = self._has_finished or not choices

    def _see_choices(self, choices: list[Body], field: str) -> None:
        """A call's first piece names its tool. Some gateways give all calls one index or one id."""
        for choice in choices:
            message = part(choice, field)
            calls = [*items(message, "tool_calls"), {"function": message.get("function_call")}]
            self._see_calls(
                repr((choice.get("index"), call.get("index", place), call.get("id")))
                for place, call in enumerate(calls)
                if part(call, "function").get("name") or part(call, "custom").get("name")
            )


class _ResponsesReader(ReplyReader):
    def see(self, event: Body) -> None:
        super().see(event)
        kind = event.get("type")
        self._see_items([(event.get("output_index"), part(event, "item"))])
        if isinstance(event.get("delta"), str):
            self.output_bytes += _text_bytes(event["delta"])
        if kind == "response.output_item.done":
            self.fields["output"] = [*items(self.fields, "output"), part(event, "item")]
        self.fields |= part(event, "response")
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self.fields, self.is_final, self.is_over = dict(part(event, "response")), True, True
            self.has_error |= kind == "response.failed"
            self._see_lists(self.fields)


class _GeminiReader(ReplyReader):
    def see_whole(self, body: Body) -> None:
        self.see(body)
        self.is_final = True

    def see(self, event: Body) -> None:
        super().see(event)
        candidates = items(event, "candidates")
        self.output_bytes += _text_bytes([each.get("content") for each in candidates])
        parts = [each for one in candidates for each in items(part(one, "content"), "parts")]
        # Only the first piece of a streamed call has its name.
        calls = sum("name" in part(each, "functionCall") or "toolCall" in each for each in parts)
        self._see_calls(range(self.tool_calls, self.tool_calls + calls))
        if event.get("modelVersion"):
            self.fields["modelVersion"] = event["modelVersion"]
        if usage := part(event, "usageMetadata"):
            self._see_usage("usageMetadata", usage)
        grounded = [
            each["groundingMetadata"] for each in candidates if each.get("groundingMetadata")
        ]
        if grounded:
            self.fields["candidates"] = [{"groundingMetadata": each} for each in grounded]
        is_blocked = "blockReason" in part(event, "promptFeedback")
        self.is_final |= is_blocked or any(each.get("finishReason") for each in candidates)


class _InteractionsReader(ReplyReader):
    def see(self, event: Body) -> None:
        super().see(event)
        self.output_bytes += _text_bytes(event.get("delta"))
        self._see_items((event.get("index"), part(event, name)) for name in ("step", "content"))
        self.fields |= part(event, "interaction")
        if event.get("event_type") in ("interaction.completed", "interaction.complete"):
            self.fields["status"] = part(event, "interaction").get("status")
            self.is_final = self.is_over = True


_READERS: dict[Api, type[ReplyReader]] = {
    "messages": _MessagesReader,
    "chat": _ChatReader,
    "responses": _ResponsesReader,
    "embeddings": ReplyReader,
    "gemini": _GeminiReader,
    "interactions": _InteractionsReader,
    "other": _OtherReader,
}


def reply_reader(
    api: Api, headers: Mapping[str, str], on_tool_calls: Callable[[int], object] | None = None
) -> ReplyReader:
    """Return what follows a reply in one API."""
    return _READERS[api](headers, on_tool_calls)


def _text_bytes(value: object) -> int:
    if isinstance(value, str):
        return len(value.encode(errors="replace"))
    if isinstance(value, dict):
        value = [each for name, each in value.items() if name not in _NOT_OUTPUT]
    return sum(map(_text_bytes, value)) if isinstance(value, list | tuple) else 0
