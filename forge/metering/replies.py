"""Follows a reply in each API, to learn its usage, or to estimate it if that never arrives."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from forge.core.errors import InputError
from forge.core.responses import Response, Usage
from forge.metering.endpoints import Api
from forge.metering.estimates import CostEstimate, likely_tokens
from forge.usage.fields import Body, items, part
from forge.usage.responses import read_response

#: The fields of a streamed piece that are not the model's output.
_NOT_OUTPUT = frozenset(
    ["type", "role", "id", "signature", "thoughtSignature", "inlineData", "data"]
)


class ReplyReader:
    """What has been seen of one reply. This class itself follows replies that are not streamed."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        #: The fields that decide the price, in the form that a whole reply has.
        self.fields: dict[str, Any] = {}
        #: Whether the usage in `fields` is the provider's last word.
        self.is_final = False
        #: Whether the stream has said that nothing more will come.
        self.is_over = False
        self.has_error = False
        self.output_bytes = 0
        self._headers = headers

    def see_whole(self, body: Body) -> None:
        """Take a reply that was not streamed."""
        self.fields, self.is_final, self.has_error = dict(body), True, bool(body.get("error"))
        output = [body.get(name) for name in ("content", "choices", "output", "candidates")]
        self.output_bytes = _text_bytes(output)

    def see(self, event: Body) -> None:
        """Take one event of a stream."""
        self.has_error |= bool(event.get("error")) or event.get("type") == "error"

    def spend(self, estimate: CostEstimate) -> tuple[Response, bool] | None:
        """Return what to record and whether it is exact, or None if the provider refused."""
        known = self._read(estimate)
        if known and self.is_final:
            return known, True
        if self.has_error and not self.output_bytes:
            return None
        response = known or estimate.as_response(Usage(estimate.size.likely_input_tokens))
        seen = min(likely_tokens(self.output_bytes), estimate.size.most_output_tokens)
        usage = response.usage.at_least(Usage(output_tokens=seen))
        return response._replace(usage=usage, passes=(), pass_usd_nanos=()), False

    def _read(self, estimate: CostEstimate) -> Response | None:
        endpoint, fields = estimate.endpoint, dict(self.fields)
        if tier := self._headers.get("x-gemini-service-tier"):
            fields["sdk_http_response"] = {"headers": {"x-gemini-service-tier": tier}}
        is_named = fields.get("model") or fields.get("modelVersion")
        model = None if is_named and not endpoint.priced_as_requested else endpoint.model
        with suppress(InputError):
            response = read_response(fields, model)
            if any(response.usage):  # Some gateways send zeros when they do not know.
                return response._replace(provider=response.provider or endpoint.provider)
        return None


class _MessagesReader(ReplyReader):
    def see(self, event: Body) -> None:
        super().see(event)
        kind = event.get("type")
        if kind == "message_start":
            self.fields = {**part(event, "message"), "content": []}
        elif kind == "content_block_delta":
            self.output_bytes += _text_bytes(event.get("delta"))
        elif part(event, "content_block").get("type") == "fallback":
            self.fields.setdefault("content", []).append(event["content_block"])
        elif kind == "message_delta":
            later = {k: v for k, v in part(event, "usage").items() if v is not None}
            self.fields |= {
                **part(event, "delta"),
                "usage": {**part(self.fields, "usage"), **later},
            }
            self.is_final = bool(later)
        self.is_over = kind == "message_stop"


class _ChatReader(ReplyReader):
    def __init__(self, headers: Mapping[str, str]) -> None:
        super().__init__(headers)
        self._has_finished = False

    def see(self, event: Body) -> None:
        super().see(event)
        choices = items(event, "choices")
        self.output_bytes += _text_bytes([(c.get("delta"), c.get("text")) for c in choices])
        self._has_finished |= any(choice.get("finish_reason") for choice in choices)
        self.fields |= {name: event[name] for name in ("model", "service_tier") if event.get(name)}
        if usage := event.get("usage") or part(event, "x_groq").get("usage"):
            # Some servers put the running totals on every chunk.
            self.fields["usage"], self.is_final = usage, self._has_finished or not choices


class _ResponsesReader(ReplyReader):
    def see(self, event: Body) -> None:
        super().see(event)
        kind = event.get("type")
        if isinstance(event.get("delta"), str):
            self.output_bytes += _text_bytes(event["delta"])
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self.fields, self.is_final, self.is_over = dict(part(event, "response")), True, True
            self.has_error |= kind == "response.failed"


class _GeminiReader(ReplyReader):
    def see_whole(self, body: Body) -> None:
        self.see(body)
        self.is_final = True

    def see(self, event: Body) -> None:
        super().see(event)
        candidates = items(event, "candidates")
        self.output_bytes += _text_bytes([each.get("content") for each in candidates])
        self.fields |= {k: event[k] for k in ("modelVersion", "usageMetadata") if event.get(k)}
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
        self.fields |= part(event, "interaction")
        if event.get("event_type") in ("interaction.completed", "interaction.complete"):
            self.is_final = self.is_over = True


_READERS: dict[Api, type[ReplyReader]] = {
    "messages": _MessagesReader,
    "chat": _ChatReader,
    "responses": _ResponsesReader,
    "embeddings": ReplyReader,
    "gemini": _GeminiReader,
    "interactions": _InteractionsReader,
}


def reply_reader(api: Api, headers: Mapping[str, str]) -> ReplyReader:
    """Return what follows a reply in one API."""
    return _READERS[api](headers)


def _text_bytes(value: object) -> int:
    if isinstance(value, str):
        return len(value.encode(errors="replace"))
    if isinstance(value, dict):
        value = [each for name, each in value.items() if name not in _NOT_OUTPUT]
    return sum(map(_text_bytes, value)) if isinstance(value, list | tuple) else 0
