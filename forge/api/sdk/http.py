"""Stands in for an httpx or httpx2 client, sends what the budget allows, and meters the replies.

A transport of Forge's own would not do, because it would lose the client's proxies and pools.
"""

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from functools import cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from forge.api.sdk.errors import unretried
from forge.api.sdk.streams import stream_class
from forge.core.errors import InputError
from forge.metering import background
from forge.metering.admission import ClientMeter, MeteredCall
from forge.metering.framing import (
    BedrockEvents,
    Events,
    ServerSentEvents,
    json_object,
    rejects_usage_option,
    with_usage_option,
)
from forge.metering.replies import ReplyReader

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


class Link(NamedTuple):
    """Ties a stand-in to the HTTP client that really sends, and to its meter."""

    original: Any
    meter: ClientMeter
    #: The SDK's client. It is kept alive, because collecting it would close `original`.
    owner: object


class _StandIn:
    __slots__ = ()
    _forge_link: Link
    _forge_httpx: ModuleType

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        """Change a request here, because the SDK may sign it before it is sent."""
        link = self._forge_link
        return _asking_for_usage(link.original.build_request(*arguments, **options), link.meter)

    def _transport_for_url(self, url: Any) -> Any:
        """OpenAI's certificate authentication goes past `send`, and straight to the transport."""
        transport = self._forge_link.original._transport_for_url(url)
        return SimpleNamespace(
            handle_request=lambda request: self._exchange(request).run(transport.handle_request),
            handle_async_request=lambda request: self._exchange(request).run_async(
                transport.handle_async_request
            ),
        )

    def _exchange(self, request: Any) -> "HttpExchange":
        return HttpExchange(self._forge_httpx, request, self._forge_link.meter)

    def __del__(self) -> None:
        """Leave it to the original to close the connections."""


class _SyncStandIn(_StandIn):
    __slots__ = ()

    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        send = partial(self._forge_link.original.send, stream=True, **options)
        response = self._exchange(request).run(send)
        if not stream:
            with closing(response):
                response.read()
        return response


class _AsyncStandIn(_StandIn):
    __slots__ = ()

    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        send = partial(self._forge_link.original.send, stream=True, **options)
        response = await self._exchange(request).run_async(send)
        if not stream:
            async with aclosing(response):
                await response.aread()
        return response


def metered_http_client(link: Link) -> Any:
    """Return the stand-in for `link.original`."""
    stand_in = object.__new__(_stand_in_class(link.original.__class__))
    stand_in.__dict__, stand_in._forge_link = vars(link.original), link
    return stand_in


def link_of(http_client: object) -> Link | None:
    """Return a stand-in's link, or None for any other client."""
    return http_client._forge_link if isinstance(http_client, _StandIn) else None


@cache
def _stand_in_class(original: type) -> type[Any]:
    for httpx in filter(None, map(sys.modules.get, ("httpx2", "httpx"))):
        for kind, behaviour in ((httpx.Client, _SyncStandIn), (httpx.AsyncClient, _AsyncStandIn)):
            if issubclass(original, kind):
                members = {"__slots__": ("_forge_link",), "_forge_httpx": httpx}
                return type(f"Metered{original.__name__}", (behaviour, original), members)
    raise InputError(
        f"wrap cannot meter this client, because it sends with {original.__name__}. "
        "Give it an HTTP client from httpx or httpx2"
    )


class HttpExchange:
    """One request and its reply. Whatever happens to them, their call is finished."""

    def __init__(self, httpx: ModuleType, request: Any, meter: ClientMeter) -> None:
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
                with closing(response):
                    response.read()
            response = self._metered(call, response, is_async=False)
        finally:
            if not self._is_streaming:
                background.wait(call.finish())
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
                async with aclosing(response):
                    await response.aread()
            response = self._metered(call, response, is_async=True)
        except Exception:
            await background.wait_async(call.finish())
            raise
        finally:
            if not self._is_streaming:
                call.finish()  # A cancelled task does not wait for its record.
        if not self._is_streaming:
            await background.wait_async(call.finish())
        return await self._as_asked().run_async(send) if self._is_rejected(response) else response

    def _call(self) -> MeteredCall | None:
        request, url = self._request, self._request.url
        with unretried():
            return self._meter.call_for(request.method, url.host, url.path, _content(request))

    @contextmanager
    def _sending(self, call: MeteredCall) -> Iterator[None]:
        """A request that may have reached the provider counts, even if no reply comes."""
        call.reply = ReplyReader({})
        try:
            yield
        except Exception as error:
            if isinstance(error, tuple(getattr(self._httpx, name) for name in _UNSENT)):
                call.reply = None
            raise

    def _begin_reply(self, call: MeteredCall, response: Any) -> bool:
        """Note that the reply has begun, and return whether its body is left to the caller."""
        call.reply = None
        if response.is_success:
            call.begin_reply(response.headers)
        if call.reply:
            return _is_stream(call, response)
        return not (self._hides_usage and response.status_code in (400, 422))

    def _metered(self, call: MeteredCall, response: Any, *, is_async: bool) -> Any:
        if not (reply := call.reply):
            return response
        if not _is_stream(call, response):
            reply.see_whole(json_object(response.content))
            return response
        events: Events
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

    def _as_asked(self) -> "HttpExchange":
        """Return an exchange for the request as the caller wrote it."""
        self._meter.hosts_without_usage.add(self._request.url.host)
        request = _with_body(self._request, self._request.extensions[_ORIGINAL_BODY], None)
        return HttpExchange(self._httpx, request, self._meter)


def _asking_for_usage(request: Any, meter: ClientMeter) -> Any:
    """Return a request for a chat stream that asks for its usage, and any other as it is."""
    url = request.url
    if not url.path.endswith("/completions") or url.host in meter.hosts_without_usage:
        return request
    original = _content(request)
    changed = with_usage_option(json_object(original)) if b'"stream"' in original else None
    return _with_body(request, changed, original) if changed else request


def _is_stream(call: MeteredCall, response: Any) -> bool:
    return call.endpoint.streams or "text/event-stream" in response.headers.get("content-type", "")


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
