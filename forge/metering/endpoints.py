"""Tells from a request's address whether it costs money, and which API it speaks."""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

from forge.usage.counts import REGIONAL_ADDRESS
from forge.usage.fields import Body, part
from forge.usage.hosted import image_tool

Api = Literal["messages", "chat", "responses", "embeddings", "gemini", "interactions", "other"]

_FREE = re.compile(
    r"(count[-_]tokens(:rawPredict)?|Tokens|/input_tokens|/moderations|cancel|/token|Operation"
    r"|/chat/completions/[^/]+)$"
)
#: Gateways and clouds put their own prefixes first, so only the end of a path is matched.
_METERED: tuple[tuple[Api, re.Pattern[str]], ...] = (
    ("messages", re.compile(r"/v1/messages$")),
    ("messages", re.compile(r"/anthropic/models/(?P<model>[^/]+):(streamR|r)awPredict$")),
    ("messages", re.compile(r"/model/(?P<model>.+)/invoke(-with-response-stream)?$")),
    ("chat", re.compile(r"(/deployments/(?P<model>[^/]+))?(/chat)?/completions$")),
    ("responses", re.compile(r"/responses(/compact)?$")),
    ("embeddings", re.compile(r"(/deployments/(?P<model>[^/]+))?/embeddings$")),
    ("embeddings", re.compile(r"/(?P<model>[^/]+):(embedContent|batchEmbedContents)$")),
    ("gemini", re.compile(r"/(?P<model>[^/]+):(streamG|g)enerateContent$")),
    ("interactions", re.compile(r"/interactions$")),
)
_STREAMING_PATH = re.compile(r"(:stream\w+|-stream)$")
_FETCH = re.compile(r"/(?P<api>responses|interactions)/(?P<id>[^/]+)(?P<cancel>/cancel)?$")
#: These keep files and settings, which costs nothing until something is run.
_UPKEEP = re.compile(
    r"/(agents|assistants|auth_tokens|conversations|credentials|environments|evals|files"
    r"|fileSearchStores|memory_stores|organizations?|skills|threads|tunnels|uploads|user_profiles"
    r"|vaults|webhooks|webhook_endpoints)([/:]|$)|/(archive|hangup|pause|reject)$"
)
_RUN = re.compile(
    r"/(runs?|events|invocations|sessions|submit_tool_outputs)$|:(importFile|uploadTo\w+)$"
)
_REGIONAL_HOST = re.compile(r"[a-z]{2}\.api\.openai\.com|us\.api\.x\.ai|api\.(eu|us)\.mistral\.ai")
#: On Vertex AI, only these makers' models are known to cost more in a region.
_REGIONAL_PATH = re.compile(r"/locations/(?!global/)[^/]+/publishers/\w+/models/(claude|gemini)")
#: Providers that serve other makers' models at prices of their own, by their domain.
_PROVIDERS = {
    "azure.com": "azure",
    "cerebras.ai": "cerebras",
    "deepseek.com": "deepseek",
    "fireworks.ai": "fireworks",
    "groq.com": "groq",
    "mistral.ai": "mistral",
    "novita.ai": "novita",
    "opencode.ai": "opencode",
    "openrouter.ai": "openrouter",
    "perplexity.ai": "perplexity",
    "together.xyz": "together",
    "x.ai": "x-ai",
}


class Endpoint(NamedTuple):
    """What a request calls, as far as that decides how its reply is read and priced."""

    #: With "other", Forge cannot tell beforehand what the request may cost.
    api: Api
    #: The model that the request asks for. A stored prompt need not name one.
    model: str
    #: That model, or else the id of the stored prompt.
    asked_for: str
    streams: bool
    provider: str | None
    geo: str | None
    #: Whether the request's model id sets the price. On Bedrock only that one names the region.
    priced_as_requested: bool
    #: Whether the provider goes on with the reply after the connection has closed.
    in_background: bool
    image_tool: Body
    #: The id of the earlier reply that the request only fetches or cancels.
    fetches: str | None = None


def endpoint_of(method: str, host: str, path: str, body: Body) -> Endpoint | None:
    """Return what a request calls, or None if it neither costs anything nor tells of a cost."""
    fetch = _FETCH.search(path)
    if fetch and method == ("POST" if fetch["cancel"] else "GET"):
        api: Api = "responses" if fetch["api"] == "responses" else "interactions"
        return _endpoint(api, "", host, path, body)._replace(fetches=unquote(fetch["id"]))
    if method != "POST" or _FREE.search(path):
        return None
    is_hosted_agent = "agent" in body and "model" not in body
    for api, pattern in _METERED:
        if (found := pattern.search(path)) and body and not is_hosted_agent:
            model = body.get("model") or found.groupdict().get("model")
            return _endpoint(api, model, host, path, body)
    if _UPKEEP.search(path) and not _RUN.search(path):
        return None
    return _endpoint("other", body.get("model"), host, path, body)


def _endpoint(api: Api, model: object, host: str, path: str, body: Body) -> Endpoint:
    name = unquote(str(model or ""))
    return Endpoint(
        api,
        name,
        name or str(part(body, "prompt").get("id")),
        body.get("stream") is True or bool(_STREAMING_PATH.search(path)),
        _PROVIDERS.get(".".join(host.split(".")[-2:])),
        REGIONAL_ADDRESS if _REGIONAL_HOST.fullmatch(host) or _REGIONAL_PATH.search(path) else None,
        priced_as_requested="anthropic." in name and api == "messages",
        in_background=body.get("background") is True,
        image_tool=image_tool(body),
    )


def name_of(path: str) -> str:
    """Return what to call a POST. Ids are left out, so that an endpoint has only one name."""
    return "POST " + re.sub(r"/[a-z]+_(?=\w*[A-Z\d])\w+", "/{id}", path)
