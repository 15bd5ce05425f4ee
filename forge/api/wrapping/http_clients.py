"""Makes a stand-in for an httpx or httpx2 client, which shares its state and meters its requests.

A transport of Forge's own would not do, because it would lose the client's proxies and pools.
"""

import sys
from functools import cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from forge.api.wrapping.exchanges import Exchange, asking_for_usage
from forge.api.wrapping.meter import Meter
from forge.core.errors import InputError


class Link(NamedTuple):
    """Ties a stand-in to the HTTP client that really sends, and to its meter."""

    original: Any
    meter: Meter
    #: The SDK's client. It is kept alive, because collecting it would close `original`.
    owner: object


class _StandIn:
    __slots__ = ()
    _forge_link: Link
    _forge_httpx: ModuleType

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        """Change a request here, because the SDK may sign it before it is sent."""
        link = self._forge_link
        return asking_for_usage(link.original.build_request(*arguments, **options), link.meter)

    def _transport_for_url(self, url: Any) -> Any:
        """OpenAI's certificate authentication goes past `send`, and straight to the transport."""
        transport = self._forge_link.original._transport_for_url(url)
        return SimpleNamespace(
            handle_request=lambda request: self._exchange(request).run(transport.handle_request),
            handle_async_request=lambda request: self._exchange(request).run_async(
                transport.handle_async_request
            ),
        )

    def _exchange(self, request: Any) -> Exchange:
        return Exchange(self._forge_httpx, request, self._forge_link.meter)

    def __del__(self) -> None:
        """Leave it to the original to close the connections."""


class _SyncStandIn(_StandIn):
    __slots__ = ()

    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        send = partial(self._forge_link.original.send, stream=True, **options)
        response = self._exchange(request).run(send)
        if not stream:
            try:
                response.read()
            finally:
                response.close()
        return response


class _AsyncStandIn(_StandIn):
    __slots__ = ()

    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        send = partial(self._forge_link.original.send, stream=True, **options)
        response = await self._exchange(request).run_async(send)
        if not stream:
            try:
                await response.aread()
            finally:
                await response.aclose()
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
