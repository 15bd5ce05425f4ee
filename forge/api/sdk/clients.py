"""Makes a metered copy of each SDK's client. The copy shares the original's connections."""

import copy
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from operator import attrgetter
from typing import Any, TypeVar, cast

from forge.api.sdk.errors import receiving_errors, warn_unmetered
from forge.api.sdk.http import Link, link_of, metered_http_client
from forge.core.errors import InputError
from forge.core.text import shown
from forge.metering.admission import ClientMeter

Client = TypeVar("Client")

#: The resources whose `connect` opens a WebSocket, which never passes the HTTP client.
_OPENAI_SOCKETS = ("realtime", "realtime.translations", "responses", "live")
_GOOGLE_SOCKETS = ("live", "live.music")


def metered_copy(client: Client, meter: ClientMeter) -> Client:
    """Return a client of the same type, whose requests pass through `meter`."""
    packages = {each.__module__.partition("._")[0] for each in type(client).__mro__}
    sdk = next((name for name in ("anthropic", "openai") if name in packages), None)
    if sdk and not isinstance(client, type) and hasattr(client, "with_options"):
        return cast(Client, _with_http_client(client, sdk, meter))
    if "google.genai.client" in packages:
        return cast(Client, _google_copy(client, meter))
    given = f"the class {client.__name__}" if isinstance(client, type) else type(client).__name__
    raise InputError(
        f"wrap takes a client object from the anthropic, openai or google-genai package, not "
        f"{given}. With a framework, wrap such a client and give that to the framework. "
        "For any other paid call, use reserve"
    )


def _with_http_client(client: Any, sdk: str, meter: ClientMeter) -> Any:
    """Copy an Anthropic or OpenAI client, including those for Bedrock, Vertex AI and Azure."""
    link = Link(_unmetered(client._client, meter), meter, client)
    twin = type(client).copy(client, http_client=metered_http_client(link))
    return _kept_metered(twin, sdk, link)


def _kept_metered(client: Any, sdk: str, link: Link) -> Any:
    """See to it that copies stay metered, even if they are given another HTTP client."""

    @wraps(type(client).copy)
    def with_options(**options: Any) -> Any:
        if given := options.get("http_client"):
            other = link._replace(original=_unmetered(given, link.meter))
            options["http_client"] = metered_http_client(other)
        return _kept_metered(type(client).copy(client, **options), sdk, link)

    client.copy = client.with_options = with_options
    client.request = receiving_errors(client.request)
    if sdk == "openai":
        _watch_sockets(client, _OPENAI_SOCKETS)
    return client


def _google_copy(client: Any, meter: ClientMeter) -> Any:
    """Copy a google-genai `Client`, or its `aio` half. That SDK cannot copy a client itself."""
    api = client._api_client
    _refuse_other_transports(api)
    plain, asynchronous = (
        metered_http_client(Link(_unmetered(each, meter), meter, client))
        for each in (api._httpx_client, api._async_httpx_client)
    )
    api = copy.copy(api)
    # The SDK closes a client when it is collected, and these connections are the original's.
    api.close, api.aclose = lambda: None, _stay_open
    # It prefers clients that it was given to aiohttp.
    given = {"httpx_client": plain, "httpx_async_client": asynchronous}
    api._http_options = api._http_options.model_copy(update=given)
    api._httpx_client, api._async_httpx_client = plain, asynchronous
    api._aiohttp_sessions, api._authorized_session = {}, None
    module, twin = sys.modules["google.genai.client"], copy.copy(client)
    if isinstance(client, module.Client):
        twin._get_api_client = lambda **_: api
        module.Client.__init__(twin, debug_config=client._debug_config)
        _watch_sockets(twin.aio, _GOOGLE_SOCKETS)
    else:
        module.AsyncClient.__init__(twin, api)
        _watch_sockets(twin, _GOOGLE_SOCKETS)
    return twin


async def _stay_open() -> None:
    """Stand in for `aclose`."""


def _refuse_other_transports(api: Any) -> None:
    """Refuse a client whose requests would miss the meter, or lose their settings on the way."""
    options = api._http_options
    has_own_aiohttp = api._use_aiohttp() and (
        getattr(options, "aiohttp_client", None)
        or (options.async_client_args or {}).keys() - api._async_httpx_client_args.keys()
    )
    has_certificate = getattr(api, "_use_google_auth_sync", bool)() or not api._async_httpx_client
    if has_own_aiohttp or has_certificate:
        reason = "settings for aiohttp" if has_own_aiohttp else "a client certificate"
        raise InputError(
            f"wrap meters google-genai through httpx, and this client has {reason}. Give it "
            "httpx_client and httpx_async_client in its http_options instead"
        )


def _unmetered(http_client: Any, meter: ClientMeter) -> Any:
    """Return the HTTP client beneath any earlier wrapping, so that nothing counts twice."""
    link = link_of(http_client)
    if not link:
        return http_client
    earlier, now = link.meter.account, meter.account
    if (earlier.project.root, earlier.change) != (now.project.root, now.change):
        raise InputError(
            f"this client already spends from {shown(earlier.change)} in {earlier.project.root}, "
            "and a call can count for only one change. Wrap the original client instead"
        )
    return link.original


def _watch_sockets(client: Any, resources: tuple[str, ...]) -> None:
    for name in resources:
        with suppress(AttributeError):  # Older SDKs have fewer of them.
            resource = attrgetter(name)(client)
            resource.connect = _with_warning(resource.connect, f"{name}.connect")


def _with_warning(connect: Callable[..., Any], name: str) -> Callable[..., Any]:
    @wraps(connect)
    def warn_and_connect(*arguments: Any, **options: Any) -> Any:
        warn_unmetered(f"the WebSocket of {name}")
        return connect(*arguments, **options)

    return warn_and_connect
