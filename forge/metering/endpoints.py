"""Tells from a request's address whether it costs money, and which API it speaks."""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

from forge.usage.fields import Body

Api = Literal["messages", "chat", "responses", "embeddings", "gemini", "interactions"]

_FREE = re.compile(r"(count[-_]tokens(:rawPredict)?|Tokens|/input_tokens|/moderations|cancel)$")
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
#: These cost money, but their replies do not say how much.
_PAID = re.compile(
    r"/(batches|batchPredictionJobs|cachedContents|containers|decisions|dreams|tuningJobs"
    r"|tunedModels|voices|videos(/\w+)?|images/\w+|audio/(speech|trans\w+)|fine_tuning/jobs"
    r"|sessions|realtime/(calls|client_secrets)|vector_stores|v1/complete)$"
    r"|/(runs?|events|invocations|submit_tool_outputs|remix)$"
    r"|:(predict(LongRunning)?|batchGenerateContent|asyncBatchEmbedContent|importFile"
    r"|uploadToFileSearchStore)$"
)
#: Providers that serve other makers' models at prices of their own, by their domain.
_PROVIDERS = {
    "azure.com": "azure",
    "cerebras.ai": "cerebras",
    "deepseek.com": "deepseek",
    "fireworks.ai": "fireworks",
    "groq.com": "groq",
    "mistral.ai": "mistral",
    "novita.ai": "novita",
    "openrouter.ai": "openrouter",
    "perplexity.ai": "perplexity",
    "together.xyz": "together",
    "x.ai": "x-ai",
}


class Endpoint(NamedTuple):
    """A model call that Forge can meter."""

    api: Api
    #: The model that the request asks for.
    model: str
    streams: bool
    provider: str | None
    #: Whether the request's model id sets the price. On Bedrock only that one names the region.
    priced_as_requested: bool


def metered_endpoint(host: str, path: str, body: Body) -> Endpoint | None:
    """Return what a POST asks for, or None if its reply will not say what it cost."""
    streams = body.get("stream") is True or bool(_STREAMING_PATH.search(path))
    if _FREE.search(path) or (body.get("background") and not streams):
        return None
    for api, pattern in _METERED:
        found = pattern.search(path)
        model = found and (body.get("model") or found.groupdict().get("model"))
        if model and body:
            name, provider = unquote(str(model)), _PROVIDERS.get(".".join(host.split(".")[-2:]))
            on_bedrock = "anthropic." in name and api == "messages"
            return Endpoint(api, name, streams, provider, on_bedrock)
    return None


def unmetered_name(path: str, body: Body) -> str | None:
    """Return what to call a POST that is not metered, or None if it costs nothing."""
    if _FREE.search(path):
        return None
    if not ("model" in body or _PAID.search(path) or any(p.search(path) for _, p in _METERED)):
        return None
    # Ids are left out, so that an endpoint has one name however many objects it is called for.
    name = re.sub(r"/[a-z]+_(?=\w*[A-Z\d])\w+", "/{id}", path)
    return f"POST {name}{' in the background' if body.get('background') else ''}"
