"""Decides how far to believe what a host's record says about the cost of a response."""

import re
from functools import lru_cache

from forge.core.responses import Response
from forge.usage.counts import nanos_of

#: The names under which hosts know the servers that run a model on the person's own machine.
_LOCAL_PROVIDER = r"ollama(_chat)?|lm[-_ ]?studio|llama[-_.]?(cpp|file|server|swap)|vllm|oss"
#: Ollama passes its cloud's models on, and nobody can download the others.
_REMOTE_MODEL = r"[:-]cloud$|(^|[/.])(claude|gemini|grok|gpt-\d|o\d\b)"


def with_cost(response: Response, dollars: object, *, from_provider: bool = False) -> Response:
    """Return a response with the cost that its host gives for it.

    A host writes 0 for a model that it has no price for, so only a provider's own 0 means free.
    """
    # Sums of floats end in stray digits, which would otherwise be rounded up.
    nanos = nanos_of(round(dollars, 12) if isinstance(dollars, float) else dollars)
    if from_provider and nanos is not None:
        return response._replace(reported_usd_nanos=nanos)
    if response.provider and _is_local_server(response.provider):
        if _is_remote(response.model):  # The server only passes the request on.
            response = response._replace(provider=None)
        elif not nanos:
            return response._replace(reported_usd_nanos=0)
    return response._replace(reported_usd_nanos=nanos, reported_as="guess") if nanos else response


def is_local(provider: str, model: str) -> bool:
    """Return whether a model runs at no charge. A loopback address alone may be a paid gateway."""
    return _is_local_server(provider) and not _is_remote(model)


@lru_cache(maxsize=64)
def _is_local_server(provider: str) -> bool:
    return bool(re.fullmatch(_LOCAL_PROVIDER, provider.lower()))


@lru_cache(maxsize=64)
def _is_remote(model: str) -> bool:
    return bool(re.search(_REMOTE_MODEL, model.lower()))
