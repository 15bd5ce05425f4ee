"""Makes the same small request through each real SDK and API, plainly or as a stream."""

import asyncio
from importlib import import_module

import pytest

from tests.support import configure
from tests.support.providers import OUTPUT_TOKENS, PRICES, Provider, server_sent

APIS = ["messages", "chat", "responses", "gemini", "interactions"]
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def provider():
    with Provider.running() as server:
        yield server


@pytest.fixture
def priced(request):
    """Give "m" its price, after the choice of a store has written forge.toml."""
    if "either_store" in request.fixturenames:
        request.getfixturevalue("either_store")
    configure(PRICES)


def new_client(api, url, is_async=False, retries=0, **options):
    if api in ("gemini", "interactions"):
        retry = {"attempts": retries + 1, "initial_delay": 0.001, "max_delay": 0.001}
        settings = {"base_url": url, "retry_options": retry, **options}
        return import_module("google.genai").Client(api_key="key", http_options=settings)
    sdk, name = ("anthropic", "Anthropic") if api == "messages" else ("openai", "OpenAI")
    kind = getattr(import_module(sdk), f"Async{name}" if is_async else name)
    url += "" if api == "messages" else "/v1"
    return kind(api_key="key", base_url=url, max_retries=retries, **options)


def canned(*replies, package="httpx2"):
    """An HTTP client with no socket. It gives a dictionary as JSON, and a list as a stream."""
    httpx, waiting = import_module(package), list(replies)

    def respond(request):
        reply = waiting.pop(0)
        if isinstance(reply, dict):
            return httpx.Response(200, json=reply)
        headers = {"content-type": "text/event-stream"}
        return httpx.Response(200, headers=headers, content=map(server_sent, reply))

    return httpx.Client(transport=httpx.MockTransport(respond))


def canned_client(api, *replies, url="http://127.0.0.1"):
    """The SDK's client, whose requests get these replies in turn."""
    if api in ("gemini", "interactions"):
        return new_client(api, url, httpx_client=canned(*replies, package="httpx"))
    return new_client(api, url, http_client=canned(*replies))


def ask(api, client, is_async=False, stream=False, limit=OUTPUT_TOKENS, model="m", **options):
    """Returns what the SDK does, which is an awaitable if it is asynchronous."""
    options |= {"model": model} | ({"stream": True} if stream and api != "gemini" else {})
    if api == "messages":
        return client.messages.create(messages=HI, max_tokens=limit, **options)
    if api == "chat":
        return client.chat.completions.create(messages=HI, max_completion_tokens=limit, **options)
    if api == "responses":
        return client.responses.create(input="Hi", max_output_tokens=limit, **options)
    client, config = client.aio if is_async else client, {"max_output_tokens": limit}
    if api == "interactions":
        return client.interactions.create(input="Hi", generation_config=config, **options)
    generate = client.models.generate_content_stream if stream else client.models.generate_content
    return generate(contents="Hi", config=config, **options)


def answer(api, client, is_async=False, stream=False, **options):
    """Return the reply, or all of its chunks, as the fields that the caller can see."""

    async def collect():
        reply = await ask(api, client, is_async, stream, **options)
        replies = [chunk async for chunk in reply] if stream else [reply]
        # Connections must not outlive their event loop.
        await (client.aio.aclose() if hasattr(client, "aio") else client.close())
        return replies

    if is_async:
        replies = asyncio.run(collect())
    else:
        reply = ask(api, client, is_async, stream, **options)
        replies = list(reply) if stream else [reply]
    return [each.model_dump(exclude_unset=True, exclude={"sdk_http_response"}) for each in replies]
