"""Sends one request with httpx or httpx2, if the budget allows it, and meters the reply."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from forge.api import clerk
from forge.api.wrapping.calls import Call
from forge.api.wrapping.errors import unretried
from forge.api.wrapping.framing import BedrockEvents, ServerSentEvents, json_object
from forge.api.wrapping.meter import Meter
from forge.api.wrapping.replies import Reply, new_reply
from forge.api.wrapping.streams import stream_class
from forge.api.wrapping.usage_option import rejects_usage_option, with_usage_option

#: The extension in which a request that Forge has changed keeps its original body.
_ORIGINAL_BODY = "forge_original_body"
#: After one of these, the provider has not seen the request.
_UNSENT = (
    "ConnectError",
    "ConnectTimeout",
    "LocalProtocolError",
    "PoolTimeout",
    "ProxyError",
    "UnsupportedProtocol",
)


def asking_for_usage(request: Any, meter: Meter) -> Any:
    """Return a request for a chat stream that asks for its usage, and any other as it is."""
    url = request.url
    if not url.path.endswith("/completions") or url.host in meter.hosts_without_usage:
        return request
    original = _content(request)
    changed = with_usage_option(json_object(original)) if b'"stream"' in original else None
    return _with_body(request, changed, original) if changed else request


class Exchange:
    """One request and its reply. Whatever happens to them, their call is finished."""

    def __init__(self, httpx: ModuleType, request: Any, meter: Meter) -> None:
        self._httpx, self._request, self._meter = httpx, request, meter
        self._hides_usage = request.extensions.get(_ORIGINAL_BODY) is not None
        self._is_streaming = False

    def run(self, send: Callable[[Any], Any]) -> Any:
        """Return the response. `send` sends a request, and leaves the reply's body unread."""
        if not (call := self._call()):
            return send(self._request)
        try:
            with unretried():
                call.admit()
            with self._sending(call):
                response = send(self._request)
            if not self._begin_reply(call, response):
                try:
                    response.read()
                finally:
                    response.close()
            response = self._metered(call, response, is_async=False)
        finally:
            if not self._is_streaming:
                clerk.wait(call.finish())
        return self._as_asked().run(send) if self._is_rejected(response) else response

    async def run_async(self, send: Callable[[Any], Awaitable[Any]]) -> Any:
        """Do the same as `run` on an event loop."""
        if not (call := self._call()):
            return await send(self._request)
        try:
            with unretried():
                await call.admit_async()
            with self._sending(call):
                response = await send(self._request)
            if not self._begin_reply(call, response):
                try:
                    await response.aread()
                finally:
                    await response.aclose()
            response = self._metered(call, response, is_async=True)
        except Exception:
            await clerk.wait_async(call.finish())
            raise
        finally:
            if not self._is_streaming:
                call.finish()  # A cancelled task does not wait for its record.
        if not self._is_streaming:
            await clerk.wait_async(call.finish())
        return await self._as_asked().run_async(send) if self._is_rejected(response) else response

    def _call(self) -> Call | None:
        request = self._request
        if request.method != "POST":
            return None
        with unretried():
            return self._meter.call_for(request.url.host, request.url.path, _content(request))

    @contextmanager
    def _sending(self, call: Call) -> Iterator[None]:
        """A request that may have reached the provider counts, even if no reply comes."""
        call.reply = Reply({})
        try:
            yield
        except Exception as error:
            if self._is_unsent(error):
                call.reply = None
            raise

    def _is_unsent(self, error: Exception) -> bool:
        return isinstance(error, tuple(getattr(self._httpx, name) for name in _UNSENT))

    def _begin_reply(self, call: Call, response: Any) -> bool:
        """Note that the reply has begun, and return whether its body is left to the caller."""
        call.reply = None
        if call.demand and response.is_success:
            call.reply = new_reply(call.demand.endpoint.api, response.headers)
            return _is_stream(call, response)
        return not (self._hides_usage and response.status_code in (400, 422))

    def _metered(self, call: Call, response: Any, *, is_async: bool) -> Any:
        if not (reply := call.reply):
            return response
        if not _is_stream(call, response):
            reply.see_whole(json_object(response.content))
            return response
        events: ServerSentEvents | BedrockEvents
        if "amazon.eventstream" in response.headers.get("content-type", ""):
            events = BedrockEvents(reply)
        else:
            events = ServerSentEvents(reply, hides_usage=self._hides_usage)
        if response.is_closed:  # One of the caller's event hooks has read the whole stream.
            response._content = events.feed(response.content) + events.flush()
        else:
            stream = stream_class(self._httpx, is_async=is_async)
            response.stream, self._is_streaming = stream(response, call, reply, events), True
        return response

    def _is_rejected(self, response: Any) -> bool:
        is_read = self._hides_usage and response.is_closed
        return is_read and rejects_usage_option(response.status_code, response.content)

    def _as_asked(self) -> "Exchange":
        """Return an exchange for the request as the caller wrote it."""
        self._meter.hosts_without_usage.add(self._request.url.host)
        request = _with_body(self._request, self._request.extensions[_ORIGINAL_BODY], None)
        return Exchange(self._httpx, request, self._meter)


def _is_stream(call: Call, response: Any) -> bool:
    was_asked = bool(call.demand and call.demand.endpoint.streams)
    return was_asked or "text/event-stream" in response.headers.get("content-type", "")


def _content(request: Any) -> bytes:
    with suppress(RuntimeError):  # An upload is a stream, and only the sender may read it.
        return bytes(request.content)
    return b""


def _with_body(request: Any, content: bytes, original: bytes | None) -> Any:
    headers = request.headers.copy()
    headers["content-length"] = str(len(content))
    extensions = {**request.extensions, _ORIGINAL_BODY: original}
    return type(request)(
        request.method, request.url, headers=headers, content=content, extensions=extensions
    )
