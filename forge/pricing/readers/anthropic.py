"""Reads an Anthropic message."""

from forge.core.responses import Response
from forge.pricing.readers.fields import Body, Unreadable, part
from forge.pricing.usage import anthropic_response

_CACHE_FIELDS = ("cache_creation", "cache_creation_input_tokens", "cache_read_input_tokens")
_OPENAI_FIELDS = ("prompt_tokens", "input_tokens_details", "input_token_details")


def recognizes(body: Body) -> bool:
    """Return whether this has Anthropic's usage, whose input leaves out cached tokens."""
    figures = part(body, "usage")
    if "input_tokens" not in figures or any(name in figures for name in _OPENAI_FIELDS):
        return False
    if body.get("type") == "message" or any(name in figures for name in _CACHE_FIELDS):
        return True
    return "total_tokens" not in figures and body.get("object") != "response"


def read(body: Body) -> Response:
    """Return the response that a message describes."""
    figures = body["usage"]
    if body.get("type") != "message":
        for name in figures:
            if "cache" in name and name not in _CACHE_FIELDS and figures[name]:
                raise Unreadable(
                    f"its usage has {name}, and does not say whether input_tokens includes that. "
                    "Pass the provider's own response, or model= and the token kinds"
                )
    model = str(body.get("model", ""))
    return anthropic_response(model, figures, body.get("content"), body.get("stop_details"))
